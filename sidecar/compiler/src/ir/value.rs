//! Values of a kernel under construction. Their operators write statements.

use smallvec::SmallVec;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar, arithmetic};

use super::{Builder, Expression, Intrinsic, Value};

/// Never changes once it is made. Where a `u32` meets a `u64`, it is widened.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    builder: &'b Builder,
    value: Value,
    dtype: Dtype,
}

/// The other side of an operator: a value, or a number that takes this side's dtype.
pub trait Operand<'b> {
    fn beside(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        self.widened_like(other)
    }
}

impl<'b> Operand<'b> for usize {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.builder.constant(Scalar::from_i128(other.dtype, self as i128))
    }
}

impl<'b> Val<'b> {
    pub(super) fn new(builder: &'b Builder, value: Value, dtype: Dtype) -> Self {
        Self { builder, value, dtype }
    }

    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    pub fn value(self) -> Value {
        self.value
    }

    pub fn dtype(self) -> Dtype {
        self.dtype
    }

    /// The bits of a constant.
    pub fn known(self) -> Option<u64> {
        self.scalar().map(Scalar::bits)
    }

    fn scalar(self) -> Option<Scalar> {
        match self.value {
            Value::Constant(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub(super) fn widened_like(self, other: Self) -> Self {
        match (self.dtype, other.dtype) {
            (Dtype::U32, Dtype::U64) => self.cast(Dtype::U64),
            _ => self,
        }
    }

    pub fn map(op: Op, dtype: Dtype, args: &[Self]) -> Self {
        let builder = args[0].builder;
        let constants: Option<SmallVec<[Scalar; 3]>> =
            args.iter().map(|arg| arg.scalar()).collect();
        if let Some(constants) = constants {
            return builder.constant(arithmetic::apply(op, dtype, &constants));
        }
        simplified(op, dtype, args).unwrap_or_else(|| {
            builder.define(dtype, Expression::Map(op, args.iter().map(|arg| arg.value).collect()))
        })
    }

    /// The result has the dtype of the arguments.
    pub fn intrinsic(intrinsic: Intrinsic, args: &[Self]) -> Self {
        let values = args.iter().map(|arg| arg.value).collect();
        args[0].builder.define(args[0].dtype, Expression::Intrinsic(intrinsic, values))
    }

    pub fn unary(self, op: Op) -> Self {
        Self::map(op, self.dtype, &[self])
    }

    pub fn binary(self, op: Op, other: impl Operand<'b>) -> Self {
        let right = other.beside(self);
        let left = self.widened_like(right);
        assert_eq!(left.dtype, right.dtype, "the sides of {op:?}");
        let compares = matches!(op, Op::Equal | Op::Less | Op::LessOrEqual);
        Self::map(op, if compares { Dtype::Bool } else { left.dtype }, &[left, right])
    }

    pub fn eq(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Equal, other)
    }

    pub fn lt(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Less, other)
    }

    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Min, other)
    }

    pub fn select(self, if_true: Self, if_false: impl Operand<'b>) -> Self {
        let if_false = if_false.beside(if_true);
        let if_true = if_true.widened_like(if_false);
        assert_eq!(if_true.dtype, if_false.dtype);
        Self::map(Op::Select, if_true.dtype, &[self, if_true, if_false])
    }

    pub fn cast(self, dtype: Dtype) -> Self {
        Self::map(Op::Cast, dtype, &[self])
    }

    pub fn bitcast(self, dtype: Dtype) -> Self {
        if self.dtype == dtype {
            return self;
        }
        match self.known() {
            Some(bits) => self.builder.constant(Scalar::from_bits(dtype, bits)),
            None => self.builder.define(dtype, Expression::Bitcast(self.value)),
        }
    }

    /// The quotient and remainder of a position, by a divisor that may differ between launches.
    /// A `u32`, which must be below 2³¹, is divided by multiplying.
    pub fn divide(self, divisor: usize) -> (Self, Self) {
        let builder = self.builder;
        if divisor == 1 && !builder.is_general() {
            return (self, builder.zero(self.dtype));
        }
        let argument = |value| builder.argument(Scalar::from_bits(self.dtype, value));
        let divisor = divisor as u64;
        let whole = argument(divisor);
        let quotient = if self.dtype == Dtype::U32 {
            let (multiplier, shift) = reciprocal(divisor);
            self.quotient(argument(multiplier), argument(shift))
        } else {
            self / whole
        };
        (quotient, self - quotient * whole)
    }

    /// Divides a `u32` below 2³¹ by the number that has this [`reciprocal`].
    pub fn quotient(self, multiplier: Self, shift: Self) -> Self {
        let high = Expression::MultiplyHigh(self.value, multiplier.value);
        (self.builder.define(self.dtype, high) + self) >> shift
    }

    /// The coordinates of a row-major position inside `shape`.
    pub fn coordinates(mut self, shape: &[usize]) -> Vec<Self> {
        let mut coordinates = vec![self; shape.len()];
        for axis in (1..shape.len()).rev() {
            (self, coordinates[axis]) = self.divide(shape[axis]);
            coordinates[0] = self;
        }
        coordinates
    }

    pub fn multiply_add(self, factor: Self, addend: Self) -> Self {
        if !self.dtype.is_float() {
            return self * factor + addend;
        }
        let expression = Expression::MultiplyAdd(self.value, factor.value, addend.value);
        self.builder.define(self.dtype, expression)
    }

    pub fn shuffle_xor(self, mask: usize) -> Self {
        self.builder.define(self.dtype, Expression::ShuffleXor(self.value, mask as u32))
    }
}

/// The multiplier and shift for [`Val::quotient`].
pub fn reciprocal(divisor: u64) -> (u64, u64) {
    let shift = divisor.next_power_of_two().ilog2();
    ((((1 << shift) - divisor) << 32) / divisor + 1, shift.into())
}

/// The result, where a constant argument makes it one that exists already.
fn simplified<'b>(op: Op, dtype: Dtype, args: &[Val<'b>]) -> Option<Val<'b>> {
    let (first, last) = (args[0], args[args.len() - 1]);
    match (op, first.known(), last.known()) {
        (Op::Cast, ..) if first.dtype == dtype => Some(first),
        (Op::Select, Some(0), _) => Some(last),
        (Op::Select, Some(_), _) => Some(args[1]),
        _ if dtype.is_float() => None,
        (Op::Add | Op::Sub | Op::Or | Op::Xor | Op::ShiftLeft | Op::ShiftRight, _, Some(0))
        | (Op::Mul | Op::Div, _, Some(1))
        | (Op::Mul | Op::And, Some(0), _) => Some(first),
        (Op::Add | Op::Or | Op::Xor, Some(0), _)
        | (Op::Mul, Some(1), _)
        | (Op::Mul | Op::And, _, Some(0)) => Some(last),
        (Op::And, _, Some(1)) if dtype == Dtype::Bool => Some(first),
        (Op::And, Some(1), _) if dtype == Dtype::Bool => Some(last),
        (Op::Rem, _, Some(1)) => Some(first.builder.zero(dtype)),
        _ => None,
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),+) => {$(
        impl<'b, T: Operand<'b>> std::ops::$operator<T> for Val<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Op::$op, other)
            }
        }
    )+};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And,
    BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
);

impl std::ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Op::Not)
    }
}

impl std::ops::Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Op::Neg)
    }
}
