//! Positions and classes, written into tensors.

use super::entry::Class::{Any, Float, Integer, Number};
use super::entry::{Kind, Operator, data, flag, int, operator, optional, port};
use super::indexing::checked;
use super::site::{Site, at_input, extent, invalid_attribute};
use crate::Result;
use crate::builder::Tensor;

pub const OPERATORS: &[Operator] = &[
    operator(
        "OneHot",
        Any,
        "A new `axis` of extent `depth`, with `values[1]` at each index and `values[0]` elsewhere.",
        one_hot,
    )
    .takes(&[port("indices", Number), port("depth", Number).on_host(), data("values")])
    .with(&[int("axis", -1)]),
    operator("EyeLike", Any, "A matrix shaped as `X`, with ones on diagonal `k`.", |n| {
        let x = n.ranked(0, 2..=2)?;
        let coordinate = |axis| n.builder().iota(&x.shape(), axis);
        let is_diagonal = coordinate(1)?.sub(coordinate(0)?)?.equal(n.int("k"))?;
        is_diagonal.cast(n.dtype("dtype").unwrap_or(x.dtype()))
    })
    .gives(&[port("Y", Any)])
    .with(&[optional("dtype", Kind::Dtype), int("k", 0)]),
    operator(
        "RotaryEmbedding",
        Float,
        "Turns pairs of each head's elements by their position's angles. `X` is `[batch, heads, \
         length, size]`, or `[batch, length, heads * size]`.",
        rotate,
    )
    .takes(&[
        data("X"),
        data("cos_cache"),
        data("sin_cache"),
        port("position_ids", Integer).optional(),
    ])
    .with(&[
        flag("interleaved", false),
        optional("num_heads", Kind::Int(None)),
        int("rotary_embedding_dim", 0),
    ]),
];

fn one_hot<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let axis = n.axis("axis", n.input(0).rank() + 1)?;
    let depth = extent(n.host_int(1)?.into()).map_err(|error| at_input(1, error))?;
    let given = n.input(0).saturate_to_i64()?.unsqueeze(axis)?;
    let indices = given.replace(given.less(0)?, given.add(depth as i64)?)?;
    let classes = n.builder().iota(&[depth], 0)?.align(axis, given.rank())?;
    let value = |at| n.counted(2, 2)?.reshape(&[2])?.slice(0, at, 1)?.reshape(&[]);
    indices.equal(classes)?.select(value(1)?, value(0)?)
}

fn rotate<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let given = n.ranked(0, 3..=4)?;
    let (x, heads) = match *given.shape() {
        [batch, length, width] => {
            let count = n.count("num_heads")?;
            (given.reshape(&[batch, length, count, width / count])?, 2)
        }
        _ => (given, 1),
    };
    let (batch, length, size) = (x.extent(0), x.extent(3 - heads), x.extent(3));
    let turned = match usize::try_from(n.int("rotary_embedding_dim")) {
        Ok(0) => Some(size),
        turned => turned.ok(),
    };
    let turned = turned.filter(|turned| *turned <= size && turned.is_multiple_of(2));
    let half = turned.ok_or_else(|| {
        invalid_attribute("rotary_embedding_dim", &format!("must be even, and at most {size}"))
    })? / 2;
    let angles = |index| match n.optional(3) {
        Some(_) => {
            let positions = n.ranked(index, 2..=2)?.extent(0);
            let ids = checked(n.broadcast(3, &[batch, length])?, positions, 3)?;
            n.shaped(index, &[positions, half])?.take(0, ids)?.unsqueeze(heads)
        }
        None => n.broadcast(index, &[batch, length, half])?.unsqueeze(heads),
    };
    let (cos, sin) = (angles(1)?, angles(2)?);
    let (start, step, pairs) = if n.flag("interleaved") { (1, 2, 4) } else { (half as i64, 1, 3) };
    let (real, imaginary) = (x.stride(3, 0, step, half)?, x.stride(3, start, step, half)?);
    let parts =
        [real.mul(cos)?.sub(imaginary.mul(sin)?)?, real.mul(sin)?.add(imaginary.mul(cos)?)?];
    let y = Tensor::concat(&[parts[0].unsqueeze(pairs)?, parts[1].unsqueeze(pairs)?], pairs)?;
    let mut y = y.reshape(&[&x.shape()[..3], &[2 * half]].concat())?;
    if 2 * half < size {
        y = Tensor::concat(&[y, x.slice(3, 2 * half, size - 2 * half)?.widen()?], 3)?;
    }
    y.reshape(&given.shape())
}
