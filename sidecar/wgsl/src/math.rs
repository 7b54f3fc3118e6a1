//! WGSL's built-in functions on numbers, vectors and matrices.

use naga::{MathFunction, TypeInner};
use wavegate_compiler::ir::{Intrinsic, Val, unsigned};
use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use crate::bits;
use crate::draft::number;
use crate::operators::{self, each};

/// `first` is the type of the first argument. `None` if WGSL has no such function.
pub fn function<'b>(
    function: MathFunction,
    first: &TypeInner,
    args: &[Vec<Val<'b>>],
) -> Option<Vec<Val<'b>>> {
    use MathFunction::*;
    let (a, b) = (&args[0][..], &args[args.len().min(2) - 1][..]);
    let (zero, one) = (number(a[0], 0.0), number(a[0], 1.0));
    let scaled = |factor: Val<'b>| a.iter().map(|&own| own * factor).collect::<Vec<_>>();
    let minus = |vector: &[Val<'b>], factor: Val<'b>| {
        each(&[vector, b], |pair| (-factor).multiply_add(pair[1], pair[0]))
    };
    Some(match (function, first) {
        (Dot, _) => vec![dot(a, b)],
        (Length, _) => vec![length(a)],
        (Distance, _) => vec![length(&each(args, |pair| pair[0] - pair[1]))],
        (Normalize, _) => scaled(Val::intrinsic(Intrinsic::InverseSqrt, &[dot(a, a)])),
        (Cross, _) => [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]).into(),
        (FaceForward, _) => scaled(dot(b, &args[2]).lt(zero).select(one, -one)),
        (Reflect, _) => minus(a, dot(a, b) * 2),
        (Refract, _) => {
            let (ratio, cosine) = (args[2][0], dot(a, b));
            let square = one - ratio * ratio * (one - cosine * cosine);
            let bent = minus(&scaled(ratio), ratio * cosine + square.unary(Op::Sqrt));
            bent.into_iter().map(|own| square.lt(zero).select(zero, own)).collect()
        }
        (Transpose, &TypeInner::Matrix { rows, .. }) => {
            let row = |at: usize| a[at..].iter().copied().step_by(rows as usize);
            (0..rows as usize).flat_map(row).collect()
        }
        (Determinant, &TypeInner::Matrix { rows, .. }) => {
            vec![determinant(&a.chunks(rows as usize).collect::<Vec<_>>())]
        }
        (Modf, _) => {
            let whole = each(args, |own| Val::intrinsic(Intrinsic::Trunc, own));
            [each(&[a, &whole], |pair| pair[0] - pair[1]), whole].concat()
        }
        (Frexp, _) => {
            let (fractions, exponents): (Vec<_>, Vec<_>) = a.iter().copied().map(frexp).unzip();
            [fractions, exponents].concat()
        }
        _ if let Some(packed) = bits::packing(function, args) => packed,
        _ => {
            let at = |at: usize| args.iter().map(|arg| arg[at % arg.len()]).collect::<Vec<_>>();
            (0..a.len()).map(|index| component(function, &at(index))).collect::<Option<_>>()?
        }
    })
}

fn component<'b>(function: MathFunction, args: &[Val<'b>]) -> Option<Val<'b>> {
    use MathFunction::*;
    let (a, b, c) = (args[0], args[args.len().min(2) - 1], args[args.len() - 1]);
    let (zero, one) = (number(a, 0.0), number(a, 1.0));
    Some(match function {
        Abs => a.unary(Op::Abs),
        Cos => a.unary(Op::Cos),
        Cosh => a.unary(Op::Cosh),
        Sin => a.unary(Op::Sin),
        Sinh => a.unary(Op::Sinh),
        Tan => a.unary(Op::Tan),
        Tanh => a.unary(Op::Tanh),
        Acos => a.unary(Op::Acos),
        Asin => a.unary(Op::Asin),
        Atan => a.unary(Op::Atan),
        Ceil => a.unary(Op::Ceil),
        Floor => a.unary(Op::Floor),
        Round => a.unary(Op::Round),
        Exp => a.unary(Op::Exp),
        Log => a.unary(Op::Log),
        Sqrt => a.unary(Op::Sqrt),
        Pow => a.binary(Op::Pow, b),
        Atan2 => Val::intrinsic(Intrinsic::Atan2, args),
        Asinh => Val::intrinsic(Intrinsic::Asinh, args),
        Acosh => Val::intrinsic(Intrinsic::Acosh, args),
        Atanh => Val::intrinsic(Intrinsic::Atanh, args),
        Trunc => Val::intrinsic(Intrinsic::Trunc, args),
        Exp2 => Val::intrinsic(Intrinsic::Exp2, args),
        Log2 => Val::intrinsic(Intrinsic::Log2, args),
        InverseSqrt => Val::intrinsic(Intrinsic::InverseSqrt, args),
        Min => min(a, b),
        Max => max(a, b),
        Clamp => clamp(a, b, c),
        Saturate => clamp(a, zero, one),
        Radians => a * number(a, 1f64.to_radians()),
        Degrees => a * number(a, 1f64.to_degrees()),
        Fract => a - a.unary(Op::Floor),
        Sign => zero.lt(a).select(one, a.lt(zero).select(number(a, -1.0), zero)),
        Fma => a.multiply_add(b, c),
        Mix => b.multiply_add(c, a * (one - c)),
        Step => b.lt(a).select(zero, one),
        SmoothStep => {
            let along = clamp((c - a) / (b - a), zero, one);
            along * along * (number(a, 3.0) - along * 2)
        }
        Ldexp => ldexp(a, b),
        QuantizeToF16 => a.cast(Dtype::F16).cast(Dtype::F32),
        _ => bits::component(function, args)?,
    })
}

pub fn min<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    if a.dtype().is_float() { Val::intrinsic(Intrinsic::MinNumber, &[a, b]) } else { a.min(b) }
}

pub fn max<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    if a.dtype().is_float() {
        Val::intrinsic(Intrinsic::MaxNumber, &[a, b])
    } else {
        a.binary(Op::Max, b)
    }
}

pub fn clamp<'b>(value: Val<'b>, low: Val<'b>, high: Val<'b>) -> Val<'b> {
    min(max(value, low), high)
}

fn dot<'b>(a: &[Val<'b>], b: &[Val<'b>]) -> Val<'b> {
    operators::dot(a.iter().copied(), b)
}

fn length<'b>(vector: &[Val<'b>]) -> Val<'b> {
    match *vector {
        [only] => only.unary(Op::Abs),
        _ => dot(vector, vector).unary(Op::Sqrt),
    }
}

/// By expansion along the first row.
fn determinant<'b>(columns: &[&[Val<'b>]]) -> Val<'b> {
    let cofactor = |left_out: usize| {
        let others = columns.iter().enumerate().filter(|&(at, _)| at != left_out);
        let minor = determinant(&others.map(|(_, column)| &column[1..]).collect::<Vec<_>>());
        if left_out.is_multiple_of(2) { minor } else { -minor }
    };
    match columns {
        [only] => only[0],
        _ => {
            let cofactors: Vec<_> = (0..columns.len()).map(cofactor).collect();
            operators::dot(columns.iter().map(|column| column[0]), &cofactors)
        }
    }
}

/// The bits of a float's fraction, and the bias of its exponent.
fn format(dtype: Dtype) -> (usize, usize) {
    if dtype == Dtype::F64 { (52, 1023) } else { (23, 127) }
}

/// In three steps, so that each power of two is a normal float.
fn ldexp<'b>(value: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let (dtype, (digits, bias)) = (value.dtype(), format(value.dtype()));
    let reach = 3.0 * (bias - 3) as f64;
    let exponent = clamp(exponent, number(exponent, -reach), number(exponent, reach));
    let third = exponent / 3;
    let power = |exponent: Val<'b>| {
        ((exponent + bias).cast(unsigned(dtype.bytes())) << digits).bitcast(dtype)
    };
    value * power(third) * power(third) * power(exponent - third * 2)
}

fn frexp(value: Val) -> (Val, Val) {
    const SCALING: usize = 64;
    let (dtype, (digits, bias)) = (value.dtype(), format(value.dtype()));
    let is_subnormal = value.unary(Op::Abs).lt(number(value, (1.0 - bias as f64).exp2()));
    let normal = is_subnormal.select(value * number(value, (SCALING as f64).exp2()), value);
    let (bits, mask) = (normal.bitcast(unsigned(dtype.bytes())), (2 * bias + 1) << digits);
    let fraction = (bits & !mask | (bias - 1) << digits).bitcast(dtype);
    let exponent = ((bits & mask) >> digits).cast(Dtype::I32) - (bias - 1);
    let exponent = is_subnormal.select(exponent - SCALING, exponent);
    let is_zero = value.eq(0);
    (is_zero.select(value, fraction), (!is_zero).select(exponent, 0))
}
