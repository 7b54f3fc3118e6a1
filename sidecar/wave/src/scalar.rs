use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::Dtype;

/// One element of any dtype. Scalars are equal when their bits are, so a NaN equals itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    dtype: Dtype,
    bits: u64,
}

impl Scalar {
    /// Takes as many low bits as the dtype has.
    #[inline]
    pub fn from_bits(dtype: Dtype, bits: u64) -> Self {
        let bits = match dtype {
            Dtype::Bool => u64::from(bits as u8 != 0),
            _ => bits & (u64::MAX >> (64 - 8 * dtype.bytes())),
        };
        Self { dtype, bits }
    }

    /// Reads the element at the start of `bytes`.
    #[inline]
    pub fn from_le_bytes(dtype: Dtype, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..dtype.bytes()].copy_from_slice(&bytes[..dtype.bytes()]);
        Self::from_bits(dtype, u64::from_le_bytes(word))
    }

    /// The nearest float, or the integer toward zero, saturating, with NaN as 0.
    #[inline]
    pub fn from_f64(dtype: Dtype, value: f64) -> Self {
        let bits = match dtype {
            Dtype::Bool => u64::from(value != 0.0),
            Dtype::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            Dtype::Bf16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            Dtype::F32 => (value as f32).to_bits().into(),
            Dtype::F64 => value.to_bits(),
            _ => {
                let range = dtype.integer_range().expect("the floats are matched above");
                (value as i128).clamp(*range.start(), *range.end()) as u64
            }
        };
        Self::from_bits(dtype, bits)
    }

    /// The nearest float, or the integer with the same low bits.
    #[inline]
    pub fn from_i128(dtype: Dtype, value: i128) -> Self {
        match dtype {
            Dtype::Bool => Self::from_bits(dtype, u64::from(value != 0)),
            Dtype::F32 => Self::from_bits(dtype, (value as f32).to_bits().into()),
            _ if dtype.is_float() => Self::from_f64(dtype, value as f64),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    pub fn dtype(self) -> Dtype {
        self.dtype
    }

    /// The element's bits, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            Dtype::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Dtype::Bf16 => bf16::from_bits(self.bits as u16).to_f64(),
            Dtype::F32 => f32::from_bits(self.bits as u32).into(),
            Dtype::F64 => f64::from_bits(self.bits),
            _ => self.to_i128() as f64,
        }
    }

    /// An integer exactly; a float toward zero.
    #[inline]
    pub fn to_i128(self) -> i128 {
        let unused = 64 - 8 * self.dtype.bytes();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed_integer() => ((self.bits << unused) as i64 >> unused).into(),
            _ => self.bits.into(),
        }
    }

    /// Writes the element at the start of `bytes`.
    #[inline]
    pub fn write_le_bytes(self, bytes: &mut [u8]) {
        let width = self.dtype.bytes();
        bytes[..width].copy_from_slice(&self.bits.to_le_bytes()[..width]);
    }
}

/// Narrows to `f32` with the last bit set when inexact, so that rounding the result again to a
/// 16-bit float gives what rounding `value` once would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}
