//! The Rust types that hold elements, and the operations that every one of them has.

use super::{Visitor, single};
use crate::program::Op;

/// A type that arithmetic is done in. A `bool` is held as a `u8`, and a 16-bit float, which is
/// only ever moved or widened, as a `u16`.
pub trait Number: bytemuck::Pod + PartialOrd + Send + Sync {
    /// Takes as many low bits as the type has.
    fn from_word(word: u64) -> Self;
    fn to_word(self) -> u64;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn is_nan(self) -> bool;

    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        if (self > other) | self.is_nan() { self } else { other }
    }

    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        if (self < other) | self.is_nan() { self } else { other }
    }

    /// Visits one of the operations whose meaning depends on the kind of number.
    fn visit<V: Visitor>(op: Op, visitor: V) -> V::Output;
}

/// Evaluates an expression with `$name` standing for the [`Number`] that holds a dtype.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_number!(@match $dtype, $name, $body,
            Bool | U8 => u8, U16 | F16 | Bf16 => u16, U32 => u32, U64 => u64,
            I8 => i8, I16 => i16, I32 => i32, I64 => i64, F32 => f32, F64 => f64)
    };
    (@match $dtype:expr, $name:ident, $body:expr, $($($variant:ident)|+ => $number:ty),+) => {
        match $dtype {
            $($($crate::Dtype::$variant)|+ => {
                type $name = $number;
                $body
            })+
        }
    };
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Number for $integer {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                word as Self
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self as u64
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                false
            }

            fn visit<V: Visitor>(op: Op, visitor: V) -> V::Output {
                let fits = |shift: Self| (shift as u64) < u64::from(Self::BITS);
                match op {
                    Op::Neg => visitor.unary(Self::wrapping_neg),
                    Op::Abs => visitor.unary(|a: Self| a.abs_diff(0) as Self),
                    Op::Not => visitor.unary(|a: Self| !a),
                    Op::Sub => visitor.binary(Self::wrapping_sub),
                    Op::Div => visitor.binary(|a: Self, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                    Op::Rem => visitor.binary(|a: Self, b| if b == 0 { 0 } else { a.wrapping_rem(b) }),
                    Op::Pow => visitor.binary(|a: Self, b| power(a.into(), b.into()) as Self),
                    Op::And => visitor.binary(|a: Self, b| a & b),
                    Op::Or => visitor.binary(|a: Self, b| a | b),
                    Op::Xor => visitor.binary(|a: Self, b| a ^ b),
                    Op::ShiftLeft => visitor.binary(move |a: Self, b| if fits(b) { a << b } else { 0 }),
                    Op::ShiftRight => visitor.binary(move |a: Self, b| if fits(b) { a >> b } else { 0 }),
                    _ => unreachable!("{op:?} is not defined on integers"),
                }
            }
        }
    )+};
}

integers!(u8, u16, u32, u64, i8, i16, i32, i64);

/// The low 64 bits of a power. A negative exponent gives the reciprocal, rounded toward zero.
fn power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut bits) = (1u64, base as u64, exponent.unsigned_abs());
    while bits != 0 {
        result = if bits & 1 == 1 { result.wrapping_mul(square) } else { result };
        square = square.wrapping_mul(square);
        bits >>= 1;
    }
    result
}

macro_rules! float {
    ($float:ty, $bits:ty, $module:ident) => {
        impl Number for $float {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self::from_bits(word as $bits)
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$float>::is_nan(self)
            }

            fn visit<V: Visitor>(op: Op, visitor: V) -> V::Output {
                type Library = libm::Libm<$float>;
                match op {
                    Op::Neg => visitor.unary(|a: Self| -a),
                    Op::Abs => visitor.unary(Self::abs),
                    Op::Floor => visitor.unary(Self::floor),
                    Op::Ceil => visitor.unary(Self::ceil),
                    Op::Round => visitor.unary(Self::round_ties_even),
                    Op::Sqrt => visitor.unary(Self::sqrt),
                    Op::Exp => visitor.unary($module::exp),
                    Op::Expm1 => visitor.unary($module::expm1),
                    Op::Log => visitor.unary($module::log),
                    Op::Log1p => visitor.unary($module::log1p),
                    Op::Erf => visitor.unary($module::erf),
                    Op::Tanh => visitor.unary($module::tanh),
                    Op::Sin => visitor.unary($module::sin),
                    Op::Cos => visitor.unary($module::cos),
                    Op::Tan => visitor.unary(Library::tan),
                    Op::Asin => visitor.unary(Library::asin),
                    Op::Acos => visitor.unary(Library::acos),
                    Op::Atan => visitor.unary(Library::atan),
                    Op::Sinh => visitor.unary(Library::sinh),
                    Op::Cosh => visitor.unary(Library::cosh),
                    Op::Sub => visitor.binary(|a: Self, b| a - b),
                    Op::Div => visitor.binary(|a: Self, b| a / b),
                    Op::Rem => visitor.binary(Library::fmod),
                    Op::Pow => visitor.binary($module::pow),
                    _ => unreachable!("{op:?} is not defined on floats"),
                }
            }
        }
    };
}

float!(f32, u32, single);
float!(f64, u64, libm);
