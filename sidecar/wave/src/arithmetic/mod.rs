//! The CPU's arithmetic, which is also the meaning of every [`Op`].
//!
//! [`visit`] hands a [`Visitor`] the function on single elements. The visitor is compiled once
//! for each such function, so it may call it once, as [`apply`] does, or inline it in a loop that
//! vectorises. Both give the same bits.

pub mod halves;
mod number;
mod single;

pub use number::Number;
pub use single::exp;

use crate::program::Op;
use crate::{Dtype, Scalar, with_number};

/// Receives an operation as a function on the [`Number`]s that hold its dtypes.
pub trait Visitor {
    type Output;

    fn unary<A: Number, R: Number>(
        self,
        function: impl Fn(A) -> R + Copy + Send + Sync + 'static,
    ) -> Self::Output;

    fn binary<A: Number, R: Number>(
        self,
        function: impl Fn(A, A) -> R + Copy + Send + Sync + 'static,
    ) -> Self::Output;

    /// [`Op::Select`] between two of `A`.
    fn select<A: Number>(self) -> Self::Output;
}

/// Visits `op`, whose last argument has the dtype `argument`.
///
/// # Panics
/// If `op` is not defined on these dtypes.
pub fn visit<V: Visitor>(op: Op, argument: Dtype, result: Dtype, visitor: V) -> V::Output {
    match op {
        Op::Cast => visit_cast(argument, result, visitor),
        Op::Select => with_number!(result, A => visitor.select::<A>()),
        Op::Not if argument == Dtype::Bool => visitor.unary(|a: u8| a ^ 1),
        _ if argument.is_half() => unreachable!("{op:?} is not defined on {argument}"),
        _ => with_number!(argument, A => visit_number::<A, V>(op, visitor)),
    }
}

fn visit_number<A: Number, V: Visitor>(op: Op, visitor: V) -> V::Output {
    match op {
        Op::Add => visitor.binary(A::plus),
        Op::Mul => visitor.binary(A::times),
        Op::Max => visitor.binary(A::maximum),
        Op::Min => visitor.binary(A::minimum),
        Op::Equal => visitor.binary(|a: A, b| u8::from(a == b)),
        Op::Less => visitor.binary(|a: A, b| u8::from(a < b)),
        Op::LessOrEqual => visitor.binary(|a: A, b| u8::from(a <= b)),
        _ => A::visit(op, visitor),
    }
}

fn visit_cast<V: Visitor>(from: Dtype, to: Dtype, visitor: V) -> V::Output {
    match (from, to) {
        (Dtype::F16, Dtype::F32) => visitor.unary(halves::widen_f16),
        (Dtype::Bf16, Dtype::F32) => visitor.unary(halves::widen_bf16),
        (Dtype::F32, Dtype::F16) => visitor.unary(halves::narrow_f16),
        (Dtype::F32, Dtype::Bf16) => visitor.unary(halves::narrow_bf16),
        _ if from != to && (from.is_half() || to.is_half()) => {
            unreachable!("{from} is cast to {to} by way of f32")
        }
        (_, Dtype::Bool) => with_number!(from, A => visitor.unary(|a: A| u8::from(a != 0 as A))),
        _ => with_number!(from, A => with_number!(to, R => visitor.unary(|a: A| a as R))),
    }
}

/// Computes `op` on single elements.
///
/// # Panics
/// If `op` is not defined on these arguments.
pub fn apply(op: Op, result: Dtype, args: &[Scalar]) -> Scalar {
    let argument = args[args.len() - 1].dtype();
    Scalar::from_bits(result, visit(op, argument, result, Once(args)))
}

struct Once<'a>(&'a [Scalar]);

impl Once<'_> {
    fn argument<A: Number>(&self, position: usize) -> A {
        A::from_word(self.0[position].bits())
    }
}

impl Visitor for Once<'_> {
    type Output = u64;

    fn unary<A: Number, R: Number>(self, function: impl Fn(A) -> R) -> u64 {
        function(self.argument(0)).to_word()
    }

    fn binary<A: Number, R: Number>(self, function: impl Fn(A, A) -> R) -> u64 {
        function(self.argument(0), self.argument(1)).to_word()
    }

    fn select<A: Number>(self) -> u64 {
        self.0[if self.0[0].bits() != 0 { 1 } else { 2 }].bits()
    }
}

#[cfg(test)]
mod tests;
