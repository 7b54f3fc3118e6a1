//! Elementwise primitives. Arguments broadcast, and 16-bit floats come out as `f32`.

use smallvec::SmallVec;

use super::{Tensor, check_same_dtype, common_shape};
use crate::program::{Op, Prim};
use crate::{Code, Dtype, Error, Result, Scalar};

/// A tensor, or a number that takes the type of the tensor beside it.
pub trait Argument<'b> {
    fn beside(self, other: Tensor<'b>) -> Result<Tensor<'b>>;
}

impl<'b> Argument<'b> for Tensor<'b> {
    fn beside(self, _: Tensor<'b>) -> Result<Tensor<'b>> {
        Ok(self)
    }
}

impl<'b> Argument<'b> for f64 {
    fn beside(self, other: Tensor<'b>) -> Result<Tensor<'b>> {
        other.builder.full(other.dtype(), &[], self)
    }
}

impl<'b> Argument<'b> for i64 {
    fn beside(self, other: Tensor<'b>) -> Result<Tensor<'b>> {
        other.builder.fill(Scalar::from_i128(other.dtype(), self.into()), &[])
    }
}

macro_rules! binary_methods {
    ($($name:ident => $op:ident,)*) => {$(
        pub fn $name(self, other: impl Argument<'b>) -> Result<Self> {
            self.binary(Op::$op, other)
        }
    )*};
}

impl<'b> Tensor<'b> {
    pub fn cast(self, dtype: Dtype) -> Result<Self> {
        let from = self.dtype();
        if from == dtype {
            return Ok(self);
        }
        if (from.is_half() || dtype.is_half()) && from != Dtype::F32 && dtype != Dtype::F32 {
            return self.cast(Dtype::F32)?.cast(dtype);
        }
        Self::map(Op::Cast, &[self], dtype)
    }

    /// Integers as `i64`. One that is too large stays too large to be an index.
    pub fn saturate_to_i64(self) -> Result<Self> {
        let fitting = if self.dtype() == Dtype::U64 { self.min(i64::MAX)? } else { self };
        fitting.cast(Dtype::I64)
    }

    /// In the dtype that arithmetic is done in.
    pub fn widen(self) -> Result<Self> {
        self.cast(self.dtype().widened())
    }

    pub fn unary(self, op: Op) -> Result<Self> {
        let x = self.widen()?;
        Self::map(op, &[x], result_dtype(op, x.dtype())?)
    }

    pub fn binary(self, op: Op, other: impl Argument<'b>) -> Result<Self> {
        let a = self.widen()?;
        let b = other.beside(a)?.widen()?;
        check_same_dtype(a.dtype(), b.dtype())?;
        Self::map(op, &Self::broadcast_all([a, b])?, result_dtype(op, a.dtype())?)
    }

    binary_methods! {
        add => Add,
        sub => Sub,
        mul => Mul,
        div => Div,
        rem => Rem,
        max => Max,
        min => Min,
        and => And,
        or => Or,
        xor => Xor,
        equal => Equal,
        less => Less,
        at_most => LessOrEqual,
    }

    pub fn greater(self, other: impl Argument<'b>) -> Result<Self> {
        other.beside(self.widen()?)?.less(self)
    }

    pub fn at_least(self, other: impl Argument<'b>) -> Result<Self> {
        other.beside(self.widen()?)?.at_most(self)
    }

    pub fn not(self) -> Result<Self> {
        self.unary(Op::Not)
    }

    pub fn neg(self) -> Result<Self> {
        self.unary(Op::Neg)
    }

    pub fn abs(self) -> Result<Self> {
        self.unary(Op::Abs)
    }

    pub fn exp(self) -> Result<Self> {
        self.unary(Op::Exp)
    }

    pub fn sqrt(self) -> Result<Self> {
        self.unary(Op::Sqrt)
    }

    pub fn square(self) -> Result<Self> {
        self.mul(self)
    }

    pub fn reciprocal(self) -> Result<Self> {
        1.0.beside(self)?.div(self)
    }

    pub fn is_nan(self) -> Result<Self> {
        self.equal(self)?.not()
    }

    /// `chosen` where these `bool`s are true, and `otherwise` elsewhere.
    pub fn select(self, chosen: Self, otherwise: impl Argument<'b>) -> Result<Self> {
        let mut pair = [chosen, otherwise.beside(chosen)?];
        if pair[0].dtype() != pair[1].dtype() {
            pair = [pair[0].widen()?, pair[1].widen()?];
        }
        check_same_dtype(self.dtype(), Dtype::Bool)?;
        check_same_dtype(pair[0].dtype(), pair[1].dtype())?;
        Self::map(Op::Select, &Self::broadcast_all([self, pair[0], pair[1]])?, pair[0].dtype())
    }

    /// This tensor, with `replacement` where `condition` is true.
    pub fn replace(self, condition: Self, replacement: impl Argument<'b>) -> Result<Self> {
        condition.select(replacement.beside(self)?, self)
    }

    fn broadcast_all<const N: usize>(mut tensors: [Self; N]) -> Result<[Self; N]> {
        let mut shape = tensors[0].shape();
        for tensor in &tensors[1..] {
            shape = common_shape(&shape, &tensor.shape())?;
        }
        // A tensor beside nothing but scalars and itself has the result's shape at any extents.
        let given = tensors;
        for tensor in &mut tensors {
            if given.iter().any(|other| other.value != tensor.value && other.rank() > 0) {
                *tensor = tensor.broadcast(&shape)?;
            }
        }
        Ok(tensors)
    }

    fn map(op: Op, args: &[Self], dtype: Dtype) -> Result<Self> {
        let values: SmallVec<_> = args.iter().map(|arg| arg.value).collect();
        args[0].builder.push(Prim::Map { op, args: values }, dtype, &args[0].shape())
    }
}

fn result_dtype(op: Op, dtype: Dtype) -> Result<Dtype> {
    let applies = match op {
        Op::Equal | Op::Less | Op::LessOrEqual => return Ok(Dtype::Bool),
        Op::Cast | Op::Select | Op::Max | Op::Min => true,
        Op::Neg | Op::Abs | Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Rem | Op::Pow => {
            dtype != Dtype::Bool
        }
        Op::Not | Op::And | Op::Or | Op::Xor => !dtype.is_float(),
        Op::ShiftLeft | Op::ShiftRight => dtype.is_unsigned_integer(),
        _ => dtype.is_float(),
    };
    let refusal = || Error::new(Code::DtypeMismatch, format!("{op:?} does not apply to {dtype}"));
    applies.then_some(dtype).ok_or_else(refusal)
}
