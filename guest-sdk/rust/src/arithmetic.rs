//! Rust's operators on tensors, and the commonest of Wavegate's as methods.

use core::ops::{Add, Div, Mul, Neg, Sub};

use crate::operand::one;
use crate::{Dtype, Operand, Tensor};

macro_rules! binary {
    ($($Trait:ident $method:ident),*) => {$(
        binary!(@impl [T: Into<Operand>] $Trait $method Tensor, T);
        binary!(@impl [T: Into<Operand>] $Trait $method &Tensor, T);
        binary!(@impl [] $Trait $method f32, Tensor);
        binary!(@impl [] $Trait $method f32, &Tensor);
    )*};
    (@impl [$($generics:tt)*] $Trait:ident $method:ident $Left:ty, $Right:ty) => {
        impl<$($generics)*> $Trait<$Right> for $Left {
            type Output = Tensor;

            fn $method(self, right: $Right) -> Tensor {
                one(stringify!($Trait), &[self.into(), right.into()], &[])
            }
        }
    };
}

binary!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Tensor {
    type Output = Tensor;

    fn neg(self) -> Tensor {
        one("Neg", &[self.into()], &[])
    }
}

impl Neg for Tensor {
    type Output = Self;

    fn neg(self) -> Self {
        -&self
    }
}

macro_rules! reductions {
    ($($method:ident $operator:literal),*) => {$(
        /// Reduces `axes` away, or every axis if there are none.
        pub fn $method(&self, axes: &[i64]) -> Self {
            one($operator, &[self.into(), axes.into()], &[("keepdims", false.into())])
        }
    )*};
}

impl Tensor {
    reductions!(sum "ReduceSum", mean "ReduceMean", max "ReduceMax", min "ReduceMin");

    pub fn argmax(&self, axis: i64) -> Self {
        one("ArgMax", &[self.into()], &[("axis", axis.into()), ("keepdims", false.into())])
    }

    pub fn argmin(&self, axis: i64) -> Self {
        one("ArgMin", &[self.into()], &[("axis", axis.into()), ("keepdims", false.into())])
    }

    pub fn matmul(&self, other: impl Into<Operand>) -> Self {
        one("MatMul", &[self.into(), other.into()], &[])
    }

    /// Reverses the axes.
    pub fn t(&self) -> Self {
        one("Transpose", &[self.into()], &[])
    }

    /// One extent may be -1.
    pub fn reshape(&self, shape: &[i64]) -> Self {
        one("Reshape", &[self.into(), shape.into()], &[("allowzero", true.into())])
    }

    /// Adds an axis of extent 1.
    pub fn unsqueeze(&self, axis: i64) -> Self {
        one("Unsqueeze", &[self.into(), [axis].into()], &[])
    }

    pub fn cast(&self, to: Dtype) -> Self {
        one("Cast", &[self.into()], &[("to", to.into())])
    }
}
