//! The types in which long sums are kept.

use wavegate_wave::Dtype;
use wavegate_wave::arithmetic::Number;
use wavegate_wave::program::Combine;

/// An `f32` sum of ones stops growing at 2²⁴, so its total is an `f64`. The others are their own.
pub trait Totalled: Number {
    type Total: Number;

    fn to_total(self) -> Self::Total;
    fn from_total(total: Self::Total) -> Self;
}

pub fn total_dtype(op: Combine, dtype: Dtype) -> Dtype {
    if (op, dtype) == (Combine::Add, Dtype::F32) { Dtype::F64 } else { dtype }
}

macro_rules! totalled {
    ($($number:ty => $total:ty),+) => {$(
        impl Totalled for $number {
            type Total = $total;

            #[inline(always)]
            fn to_total(self) -> $total {
                self.into()
            }

            #[inline(always)]
            fn from_total(total: $total) -> Self {
                total as Self
            }
        }
    )+};
}

totalled!(u8 => u8, u16 => u16, u32 => u32, u64 => u64, f32 => f64);
totalled!(i8 => i8, i16 => i16, i32 => i32, i64 => i64, f64 => f64);
