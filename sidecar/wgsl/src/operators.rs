//! WGSL's operators and conversions, each defined for all values.

use naga::{BinaryOperator, TypeInner, UnaryOperator};
use wavegate_compiler::ir::{Val, unsigned};
use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use crate::draft::{Draft, number};

/// Applies `apply` to each component. An argument of one scalar serves for all.
pub fn each<'b>(
    args: &[impl AsRef<[Val<'b>]>],
    apply: impl Fn(&[Val<'b>]) -> Val<'b>,
) -> Vec<Val<'b>> {
    let args = || args.iter().map(AsRef::as_ref);
    let component = |at: usize| apply(&args().map(|arg| arg[at % arg.len()]).collect::<Vec<_>>());
    (0..args().map(<[_]>::len).max().unwrap_or(0)).map(component).collect()
}

pub fn dot<'b>(a: impl IntoIterator<Item = Val<'b>>, b: &[Val<'b>]) -> Val<'b> {
    let mut pairs = a.into_iter().zip(b);
    let first = pairs.next().map(|(a, &b)| a * b).expect("a vector has components");
    pairs.fold(first, |sum, (a, &b)| a.multiply_add(b, sum))
}

/// An index as `u32`. One that is negative, or too wide, comes out beyond any array.
pub fn index(value: Val) -> Val {
    let wide = value.cast(unsigned(value.dtype().bytes()));
    if wide.dtype() == Dtype::U32 { wide } else { wide.min(u32::MAX as usize).cast(Dtype::U32) }
}

pub fn unary<'b>(op: UnaryOperator, values: &[Val<'b>]) -> Vec<Val<'b>> {
    let op = if op == UnaryOperator::Negate { Op::Neg } else { Op::Not };
    values.iter().map(|&value| value.unary(op)).collect()
}

pub fn binary<'b>(
    draft: &Draft<'b>,
    op: BinaryOperator,
    types: [&TypeInner; 2],
    sides @ [left, right]: &[Vec<Val<'b>>; 2],
) -> Vec<Val<'b>> {
    use TypeInner::{Matrix, Vector};
    match types {
        [&Matrix { columns, rows, .. }, Matrix { .. } | Vector { .. }]
            if op == BinaryOperator::Multiply =>
        {
            let row = |at: usize| left[at..].iter().copied().step_by(rows as usize);
            let column = |column| (0..rows as usize).map(move |at| dot(row(at), column));
            right.chunks(columns as usize).flat_map(column).collect()
        }
        [Vector { .. }, Matrix { .. }] => {
            right.chunks(left.len()).map(|column| dot(left.iter().copied(), column)).collect()
        }
        _ => each(sides, |sides| scalar(draft, op, sides[0], sides[1])),
    }
}

fn scalar<'b>(draft: &Draft<'b>, op: BinaryOperator, a: Val<'b>, b: Val<'b>) -> Val<'b> {
    use BinaryOperator::*;
    // WGSL lets a product and a sum be fused, which the IR does only when asked.
    let factors = |value: Val| draft.products.borrow().get(&value.value()).copied();
    match op {
        Add if let Some([x, y]) = factors(b) => x.multiply_add(y, a),
        Add if let Some([x, y]) = factors(a) => x.multiply_add(y, b),
        Subtract if let Some([x, y]) = factors(b) => (-x).multiply_add(y, a),
        Subtract if let Some([x, y]) = factors(a) => x.multiply_add(y, -b),
        Add => a + b,
        Subtract => a - b,
        Multiply => {
            let product = a * b;
            if product.dtype().is_float() && product.known().is_none() {
                draft.products.borrow_mut().insert(product.value(), [a, b]);
            }
            product
        }
        Divide if a.dtype().is_float() => a / b,
        Divide => b.eq(0).select(a, a / b),
        Modulo => a % b,
        Equal => a.eq(b),
        NotEqual => !a.eq(b),
        Less => a.lt(b),
        Greater => b.lt(a),
        LessEqual => a.binary(Op::LessOrEqual, b),
        GreaterEqual => b.binary(Op::LessOrEqual, a),
        And | LogicalAnd => a & b,
        InclusiveOr | LogicalOr => a | b,
        ExclusiveOr => a ^ b,
        ShiftLeft => (as_unsigned(a) << distance(a, b)).cast(a.dtype()),
        ShiftRight => shift_right(a, b),
    }
}

pub fn as_unsigned(value: Val) -> Val {
    value.cast(unsigned(value.dtype().bytes()))
}

fn distance<'b>(shifted: Val<'b>, by: Val<'b>) -> Val<'b> {
    let bytes = shifted.dtype().bytes();
    (by & (8 * bytes - 1)).cast(unsigned(bytes))
}

/// Brings in copies of a signed integer's sign.
pub fn shift_right<'b>(value: Val<'b>, by: Val<'b>) -> Val<'b> {
    let (bits, by) = (as_unsigned(value), distance(value, by));
    if !value.dtype().is_signed_integer() {
        return bits >> by;
    }
    value.lt(0).select(!(!bits >> by), bits >> by).cast(value.dtype())
}

pub fn convert(value: Val, to: Dtype) -> Val {
    let (from, mut value) = (value.dtype(), value.cast(value.dtype().widened()));
    // WGSL stops at the greatest integer that the float's own type holds.
    if let Some(range) = to.integer_range().filter(|_| from.is_float() && to != Dtype::Bool) {
        let (most, digits) = (*range.end() as u64, if from == Dtype::F64 { 53 } else { 24 });
        let dropped = (most.ilog2() + 1).saturating_sub(digits);
        let most = if from == Dtype::F16 { 65504 } else { most >> dropped << dropped };
        value = value.min(number(value, most as f64));
        if from == Dtype::F16 {
            value = value.binary(Op::Max, number(value, -65504.0));
        }
    }
    value.cast(to.widened()).cast(to)
}
