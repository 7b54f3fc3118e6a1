use serde::{Deserialize, Serialize};

/// The type of a tensor's elements. Each is stored little-endian; a `bool` is one byte, 0 or 1.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Dtype {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Dtype {
    pub const ALL: &[Dtype] = <Self as strum::VariantArray>::VARIANTS;

    pub const fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is one of the 16-bit floats, which are stored but never computed in.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub const fn is_unsigned_integer(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub const fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    /// The dtype that arithmetic on this one is done in.
    pub const fn widened(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The values of an integer dtype, or 0 and 1 for `bool`.
    pub const fn integer_range(self) -> Option<std::ops::RangeInclusive<i128>> {
        let bits = self.bytes() * 8;
        match self {
            Self::Bool => Some(0..=1),
            _ if self.is_signed_integer() => Some(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
            _ if self.is_unsigned_integer() => Some(0..=(1 << bits) - 1),
            _ => None,
        }
    }
}
