//! Conversions between `f32` and the bits of the 16-bit floats, with no branch. Narrowing rounds
//! to the nearest, and ties to even. A NaN comes out quiet, with as much of its payload as fits.

const SIGN: u16 = 0x8000;
/// The fraction bits that `f32` has and `f16` lacks.
const EXTRA_BITS: u32 = 13;
/// The difference between the two formats' exponent biases, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
const F16_MIN_NORMAL: f32 = 1.0 / 16384.0;

#[inline(always)]
pub fn widen_f16(bits: u16) -> f32 {
    let size = u32::from(bits & !SIGN);
    let normal = (size << EXTRA_BITS) + REBIAS;
    let subnormal = (size as i32 as f32 * (F16_MIN_NORMAL / 1024.0)).to_bits();
    let finite = if size < 0x0400 { subnormal } else { normal };
    let wide = if size >= 0x7c00 { normal + REBIAS } else { finite };
    let quiet = if size > 0x7c00 { 0x0040_0000 } else { 0 };
    f32::from_bits(wide | quiet | u32::from(bits & SIGN) << 16)
}

#[inline(always)]
pub fn narrow_f16(value: f32) -> u16 {
    let size = value.abs();
    let normal = round_off(size.to_bits().wrapping_sub(REBIAS), EXTRA_BITS).min(0x7c00);
    // The spacing of `f32` at one half is that of the subnormals, so the addition rounds.
    let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = if size < F16_MIN_NORMAL { subnormal } else { normal };
    let quiet = size.to_bits() >> EXTRA_BITS & 0x01ff | 0x7e00;
    let narrow = if value.is_nan() { quiet } else { number };
    narrow as u16 | (value.to_bits() >> 16) as u16 & SIGN
}

#[inline(always)]
pub fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

#[inline(always)]
pub fn narrow_bf16(value: f32) -> u16 {
    let quiet = value.to_bits() >> 16 | 0x0040;
    (if value.is_nan() { quiet } else { round_off(value.to_bits(), 16) }) as u16
}

/// Shifts out the low `dropped` bits, rounding.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    let odd = bits >> dropped & 1;
    bits.wrapping_add((1 << (dropped - 1)) - 1 + odd) >> dropped
}
