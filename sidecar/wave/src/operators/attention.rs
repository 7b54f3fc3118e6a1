//! Scaled dot-product attention, as two matrix products around a softmax.

use super::activation::softmax;
use super::entry::Class::{Any, Float, Integer};
use super::entry::{Kind, Operator, data, flag, float, int, operator_of_many, optional, port};
use super::site::{Site, at_input, invalid_attribute};
use crate::builder::{Tensor, shape_mismatch};
use crate::program::Op;
use crate::{Code, Dtype, Error, Result};

pub const OPERATORS: &[Operator] = &[operator_of_many(
    "Attention",
    Float,
    "`softmax(scale * Q @ K.T + mask) @ V` for each head. The inputs are `[batch, heads, length, \
     size]`, or `[batch, length, heads * size]` with both head counts given. Several query heads \
     may share a key head.",
    attention,
)
.takes(&[
    data("Q"),
    data("K"),
    port("V", Float),
    port("attn_mask", Any).optional(),
    data("past_key").optional(),
    port("past_value", Float).optional(),
    port("nonpad_kv_seqlen", Integer).optional(),
])
.gives(&[
    data("Y"),
    data("present_key").optional(),
    port("present_value", Float).optional(),
    data("qk_matmul_output").optional(),
])
.with(&[
    flag("is_causal", false),
    optional("kv_num_heads", Kind::Int(None)),
    optional("q_num_heads", Kind::Int(None)),
    int("qk_matmul_output_mode", 0),
    optional("scale", Kind::Float(None)),
    float("softcap", 0.0),
    optional("softmax_precision", Kind::Dtype),
])];

fn attention<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let queries = heads(n, 0, "q_num_heads")?;
    let (new_keys, new_values) = (heads(n, 1, "kv_num_heads")?, heads(n, 2, "kv_num_heads")?);
    let (keys, values) = after_past(n, new_keys, new_values)?;
    check_shapes(queries, keys, values)?;

    let scale = n.optional_float("scale").unwrap_or((queries.extent(3) as f64).sqrt().recip());
    let scores = grouped_product(queries, keys.transpose()?)?.mul(scale)?;
    let cap = n.float("softcap");
    let capped = if cap > 0.0 { scores.div(cap)?.unary(Op::Tanh)?.mul(cap)? } else { scores };
    let masked = mask(n, capped, keys.extent(2) - new_keys.extent(2))?;
    let weights = softmax(masked.cast(n.working_dtype("softmax_precision")?)?, 3)?;
    let stages = [scores, capped, masked, weights];
    let shown =
        usize::try_from(n.int("qk_matmul_output_mode")).ok().and_then(|mode| stages.get(mode));
    let shown =
        shown.ok_or_else(|| invalid_attribute("qk_matmul_output_mode", "must be 0 to 3"))?;

    let mut y = grouped_product(weights.cast(values.dtype())?, values)?;
    if n.input(0).rank() == 3 {
        y = y.move_axis(1, 2)?.reshape(&[y.extent(0), y.extent(2), y.extent(1) * y.extent(3)])?;
    }
    Ok(vec![y, keys, values, *shown])
}

/// An input as `[batch, heads, length, size]`.
fn heads<'b>(n: &Site<'_, 'b>, index: usize, attribute: &str) -> Result<Tensor<'b>> {
    let rank = n.ranked(0, 3..=4)?.rank();
    let x = n.ranked(index, rank..=rank)?;
    if rank == 4 {
        let differs = n.optional_int(attribute).is_some_and(|count| count != x.extent(1) as i64);
        let refusal = || invalid_attribute(attribute, &format!("must be {} here", x.extent(1)));
        return if differs { Err(refusal()) } else { Ok(x) };
    }
    let (count, width) = (n.count(attribute)?, x.extent(2));
    if !width.is_multiple_of(count) {
        return Err(invalid_attribute(attribute, &format!("must divide the width, {width}")));
    }
    x.reshape(&[x.extent(0), x.extent(1), count, width / count])?.move_axis(2, 1)
}

fn after_past<'b>(
    n: &Site<'_, 'b>,
    keys: Tensor<'b>,
    values: Tensor<'b>,
) -> Result<(Tensor<'b>, Tensor<'b>)> {
    let join = |index, new: Tensor<'b>| {
        let past = n.ranked(index, 4..=4)?;
        Tensor::concat(&[past, new], 2).map_err(|error| at_input(index, error))
    };
    match (n.optional(4), n.optional(5)) {
        (None, None) => Ok((keys, values)),
        (Some(_), Some(_)) => Ok((join(4, keys)?, join(5, values)?)),
        _ => Err(Error::new(Code::WrongArity, "past_key and past_value go together").within("in")),
    }
}

fn check_shapes(queries: Tensor, keys: Tensor, values: Tensor) -> Result<()> {
    let (q, k, v) = (queries.shape(), keys.shape(), values.shape());
    let (index, complaint) = if q[0] != k[0] || q[3] != k[3] {
        (1, format!("queries {q:?} and keys {k:?} differ in batch or head size"))
    } else if k[1] == 0 || !q[1].is_multiple_of(k[1]) {
        (1, format!("{} key heads do not divide {} query heads", k[1], q[1]))
    } else if k[..3] != v[..3] {
        (2, format!("keys {k:?} and values {v:?} differ in batch, heads or length"))
    } else {
        return Ok(());
    };
    Err(at_input(index, shape_mismatch(complaint)))
}

/// Heads that share one of `right`'s are stacked into one matrix, so that it is read once.
fn grouped_product<'b>(left: Tensor<'b>, right: Tensor<'b>) -> Result<Tensor<'b>> {
    let (shape, groups) = (left.shape(), right.extent(1));
    let stacked = left.reshape(&[shape[0], groups, shape[1] / groups * shape[2], shape[3]])?;
    stacked.matmul(right)?.reshape(&[shape[0], shape[1], shape[2], right.extent(3)])
}

fn mask<'b>(n: &Site<'_, 'b>, mut scores: Tensor<'b>, past: usize) -> Result<Tensor<'b>> {
    let shape = scores.shape();
    let coordinate = |axis| n.builder().iota(&shape[2..], axis);
    if n.optional(3).is_some() {
        let bias = bias(n.ranked(3, 1..=4)?, scores)?;
        scores = scores.add(bias.broadcast(&shape).map_err(|error| at_input(3, error))?)?;
    }
    if n.flag("is_causal") {
        let is_ahead = coordinate(1)?.greater(coordinate(0)?.add(past as i64)?)?;
        scores = scores.replace(is_ahead, f64::NEG_INFINITY)?;
    }
    if n.optional(6).is_some() {
        let lengths = n.shaped(6, &shape[..1])?.saturate_to_i64()?.align(0, 4)?;
        scores = scores.replace(coordinate(1)?.at_least(lengths)?, f64::NEG_INFINITY)?;
    }
    Ok(scores)
}

/// What a mask adds to the scores. Keys past its end are hidden.
fn bias<'b>(mask: Tensor<'b>, scores: Tensor<'b>) -> Result<Tensor<'b>> {
    let constant = |value| mask.builder().full(scores.dtype(), &[], value);
    let bias = match mask.dtype() {
        Dtype::Bool => mask.select(constant(0.0)?, f64::NEG_INFINITY)?,
        _ => mask.cast(scores.dtype())?,
    };
    let (last, keys) = (mask.rank() - 1, scores.extent(3));
    if mask.extent(last) < keys {
        bias.pad_with(last, 0, keys, constant(f64::NEG_INFINITY)?)
    } else {
        Ok(bias)
    }
}
