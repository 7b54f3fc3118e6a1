//! Integers that stand for floats, as `(integer - zero_point) * scale`.

use super::convolution::{SLIDING, convolution};
use super::entry::Class::{Any, Float, Integer, Number};
use super::entry::{
    Attribute, Kind, Operator, Port, data, flag, int, operator, operator_of_many, optional, port,
};
use super::linear::product;
use super::site::{Site, invalid_attribute};
use crate::builder::{Tensor, with_extent};
use crate::program::{Combine, Op};
use crate::{Dtype, Result, limits};

/// So many products of two differences of bytes add up to less than 2²⁴.
const EXACT_TERMS: usize = 256;
/// Each such sum is a step of its own.
const EXACT_SUMS: usize = 64;

const AXIS: Attribute = int("axis", 1);
const BLOCK_SIZE: Attribute = int("block_size", 0);
const OUTPUT_DTYPE: Attribute = optional("output_dtype", Kind::Dtype);
const INTEGERS: &[Port] = &[port("Y", Integer)];
const SHIFTED: &[Port] = &[
    port("A", Integer),
    port("B", Integer),
    port("a_zero_point", Integer).optional(),
    port("b_zero_point", Integer).optional(),
];
const SCALED: &[Port] = &[
    port("A", Integer),
    port("a_scale", Float),
    port("a_zero_point", Integer),
    port("B", Integer),
    port("b_scale", Float),
    port("b_zero_point", Integer),
    port("y_scale", Float),
    port("y_zero_point", Integer),
    port("bias", Integer).optional(),
];

pub const OPERATORS: &[Operator] = &[
    operator(
        "QuantizeLinear",
        Any,
        "`round(X / scale) + zero_point`, saturating. There is one scale, or one for each element \
         or block of `axis`.",
        quantize,
    )
    .takes(&[port("X", Number), port("scale", Number), port("zero_point", Integer).optional()])
    .gives(INTEGERS)
    .with(&[
        AXIS,
        BLOCK_SIZE,
        OUTPUT_DTYPE,
        optional("precision", Kind::Dtype),
        flag("saturate", true),
    ]),
    operator("DequantizeLinear", Integer, "`(X - zero_point) * scale`.", dequantize)
        .takes(&[data("X"), port("scale", Float), data("zero_point").optional()])
        .gives(&[port("Y", Float)])
        .with(&[AXIS, BLOCK_SIZE, OUTPUT_DTYPE]),
    operator_of_many(
        "DynamicQuantizeLinear",
        Float,
        "Quantizes to `u8` over the range of all of `X`, so its rows are not independent.",
        quantize_dynamically,
    )
    .gives(&[
        port("Y", Integer),
        data("scale").optional(),
        port("zero_point", Integer).optional(),
    ]),
    operator("MatMulInteger", Any, "`MatMul` in `i32`, less the zero points.", |n| {
        integer_product(n, [0, 2], [1, 3])
    })
    .takes(SHIFTED)
    .gives(INTEGERS),
    operator("ConvInteger", Any, "`Conv` in `i32`, less the zero points.", |n| {
        convolution(n, 1, shifted(n, 0, 2, 1)?, shifted(n, 1, 3, 0)?)
    })
    .takes(SHIFTED)
    .gives(INTEGERS)
    .with(SLIDING),
    operator("QLinearMatMul", Any, "`MatMul` from quantized tensors to one.", |n| {
        let sums = integer_product(n, [0, 2], [3, 5])?;
        let last = sums.rank().saturating_sub(1);
        requantize(n, sums, last.saturating_sub(1), last)
    })
    .takes(SCALED.split_at(8).0)
    .gives(INTEGERS),
    operator("QLinearConv", Any, "`Conv` from quantized tensors to one.", |n| {
        let mut sums = convolution(n, 3, shifted(n, 0, 2, 1)?, shifted(n, 3, 5, 0)?)?;
        if n.optional(8).is_some() {
            sums = sums.add(spread(n, 8, sums, 1)?.cast(Dtype::I32)?)?;
        }
        requantize(n, sums, 1, 1)
    })
    .takes(SCALED)
    .gives(INTEGERS)
    .with(SLIDING),
];

/// Each side is an input and its zero point. Bytes are multiplied as floats, which every device
/// does many times faster, in sums that are short enough to be exact.
fn integer_product<'b>(n: &Site<'_, 'b>, a: [usize; 2], b: [usize; 2]) -> Result<Tensor<'b>> {
    let from_back = |[index, _]: [usize; 2], by| n.input(index).rank().saturating_sub(by);
    let (left, right) =
        (shifted(n, a[0], a[1], from_back(a, 2))?, shifted(n, b[0], b[1], from_back(b, 1))?);
    let is_bytes = |[index, zero]: [usize; 2]| {
        let dtype = n.input(index).dtype();
        dtype.bytes() == 1 && n.optional(zero).is_none_or(|zero| zero.dtype() == dtype)
    };
    let (axes, depth) = ([from_back(a, 1), from_back(b, 2)], left.extent(from_back(a, 1)));
    let suits = (1..=EXACT_SUMS * EXACT_TERMS).contains(&depth) && right.extent(axes[1]) == depth;
    if !(suits && is_bytes(a) && is_bytes(b)) {
        return product(left, right);
    }
    let (left, right) = (left.cast(Dtype::F32)?, right.cast(Dtype::F32)?);
    let part = |start: usize| {
        let terms = EXACT_TERMS.min(depth - start);
        product(left.slice(axes[0], start, terms)?, right.slice(axes[1], start, terms)?)?
            .cast(Dtype::I32)
    };
    (EXACT_TERMS..depth).step_by(EXACT_TERMS).try_fold(part(0)?, |sum, start| sum.add(part(start)?))
}

/// An input that holds one number, one for each element of `axis`, or what broadcasts to `x`.
fn spread<'b>(n: &Site<'_, 'b>, index: usize, x: Tensor<'b>, axis: usize) -> Result<Tensor<'b>> {
    match n.input(index).rank() {
        0 | 1 if n.input(index).elements() == 1 => n.scalar(index),
        1 if axis < x.rank() => n.shaped(index, &[x.extent(axis)])?.align(axis, x.rank()),
        _ => n.broadcast(index, &x.shape()),
    }
}

/// A scale or zero point, as the attributes spread it over the first input.
fn parameter<'b>(n: &Site<'_, 'b>, index: usize) -> Result<Tensor<'b>> {
    let x = n.input(0);
    if n.input(index).elements() == 1 {
        return n.scalar(index);
    }
    let axis = n.axis("axis", x.rank())?;
    if n.int("block_size") == 0 {
        return spread(n, index, x, axis);
    }
    let block = n.count("block_size")?;
    let blocks = n.shaped(index, &with_extent(&x.shape(), axis, x.extent(axis).div_ceil(block)))?;
    blocks.gather_along(axis, n.builder().iota(&x.shape(), axis)?.div(block as i64)?)
}

/// An input in `i32`, less the zero point in another.
fn shifted<'b>(n: &Site<'_, 'b>, index: usize, zero: usize, axis: usize) -> Result<Tensor<'b>> {
    let x = n.ranked(index, 1..=limits::RANK)?.cast(Dtype::I32)?;
    n.optional(zero).map_or(Ok(x), |_| x.sub(spread(n, zero, x, axis)?.cast(Dtype::I32)?))
}

/// The cast saturates.
fn nearest<'b>(scaled: Tensor<'b>, zero: Tensor<'b>) -> Result<Tensor<'b>> {
    let rounded = scaled.unary(Op::Round)?;
    rounded.add(zero.cast(rounded.dtype())?)?.cast(zero.dtype())
}

fn quantize<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let dtype = n.optional(2).map(Tensor::dtype).or(n.dtype("output_dtype")).unwrap_or(Dtype::U8);
    if !dtype.is_integer() || n.dtype("output_dtype").is_some_and(|named| named != dtype) {
        return Err(invalid_attribute("output_dtype", "must be the zero point's integer dtype"));
    }
    let zero = n.optional(2).map_or(n.builder().full(dtype, &[], 0.0), |_| parameter(n, 2))?;
    let own = Some(n.input(1).dtype()).filter(|dtype| dtype.is_float());
    let precision = n.float_dtype("precision")?.or(own).unwrap_or(Dtype::F32);
    let scaled = n.input(0).cast(precision)?.div(parameter(n, 1)?.cast(precision)?)?;
    nearest(scaled.cast(precision)?, zero)
}

fn dequantize<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let scale = parameter(n, 1)?.widen()?;
    let mut x = n.input(0).cast(scale.dtype())?;
    if n.optional(2).is_some() {
        x = x.sub(parameter(n, 2)?.cast(scale.dtype())?)?;
    }
    x.mul(scale)?.cast(n.float_dtype("output_dtype")?.unwrap_or(n.input(1).dtype()))
}

fn quantize_dynamically<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let x = n.input(0).widen()?;
    let extreme = |op| x.reduce(op, &Vec::from_iter(0..x.rank()))?.reshape(&[]);
    let (least, greatest) = (extreme(Combine::Min)?.min(0)?, extreme(Combine::Max)?.max(0)?);
    let scale = greatest.sub(least)?.div(255)?.replace(least.equal(greatest)?, 1)?;
    let zero = least.neg()?.div(scale)?.unary(Op::Round)?.cast(Dtype::U8)?;
    Ok(vec![nearest(x.div(scale)?, zero)?, scale, zero])
}

/// Rescales sums of products. The two operands' scales may follow these axes of the sums.
fn requantize<'b>(n: &Site<'_, 'b>, sums: Tensor<'b>, a: usize, b: usize) -> Result<Tensor<'b>> {
    let scale = |index, axis| spread(n, index, sums, axis)?.cast(Dtype::F32);
    let factor = scale(1, a)?.mul(scale(4, b)?)?.div(scale(6, a)?)?;
    nearest(sums.cast(Dtype::F32)?.mul(factor)?, spread(n, 7, sums, a)?)
}
