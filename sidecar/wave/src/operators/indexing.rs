//! Gathers and scatters. An index counts from the back if it is negative, and fails the job if it
//! is out of range.

use super::entry::Class::{Any, Integer};
use super::entry::{Attribute, Operator, Port, choice, data, int, operator, port};
use super::site::{Site, at_input, invalid_attribute};
use crate::builder::{Place, Tensor, along, shape_mismatch, with_extent};
use crate::program::Combine;
use crate::{Code, Dtype, Error, Result, Scalar, limits};

const GATHERED: &[Port] = &[data("data"), port("indices", Integer)];
const SCATTERED: &[Port] = &[data("data"), port("indices", Integer), data("updates")];
const REDUCTION: Attribute = choice("reduction", &["none", "add", "mul", "max", "min"]);

pub const OPERATORS: &[Operator] = &[
    operator(
        "Gather",
        Any,
        "The slices along `axis` that `indices` name, as NumPy's `take`.",
        |n| {
            let (x, axis) = (n.input(0), n.axis("axis", n.input(0).rank())?);
            x.take(axis, checked(n.input(1), x.extent(axis), 1)?)
        },
    )
    .takes(GATHERED)
    .with(&[int("axis", 0)]),
    operator(
        "GatherElements",
        Any,
        "For each index, the element at its own place but with that index on `axis`.",
        |n| {
            let (axis, indices) = element_indices(n)?;
            n.input(0).gather_along(axis, indices)
        },
    )
    .takes(GATHERED)
    .with(&[int("axis", 0)]),
    operator(
        "GatherND",
        Any,
        "The slices whose leading coordinates are the rows of `indices`, after `batch_dims` \
         shared axes.",
        gather_slices,
    )
    .takes(GATHERED)
    .with(&[int("batch_dims", 0)]),
    operator(
        "ScatterElements",
        Any,
        "Writes `updates` where `GatherElements` would read. Of two writes to one place, the \
         later wins.",
        scatter_elements,
    )
    .takes(SCATTERED)
    .with(&[int("axis", 0), REDUCTION]),
    operator(
        "ScatterND",
        Any,
        "Writes `updates` where `GatherND` would read. Of two writes to one place, the later \
         wins.",
        scatter_slices,
    )
    .takes(SCATTERED)
    .with(&[REDUCTION]),
    operator(
        "TensorScatter",
        Any,
        "Writes `update` into a cache along `axis`, from one start for each entry of axis 0.",
        update_cache,
    )
    .takes(&[data("past_cache"), data("update"), port("write_indices", Integer).optional()])
    .with(&[int("axis", -2), choice("mode", &["linear", "circular"])]),
];

/// An input, or a part of it, as `i64` counted from the front. Constants are checked now, and other
/// indices when the wave runs.
pub fn checked(indices: Tensor, extent: usize, input: usize) -> Result<Tensor> {
    let (builder, length) = (indices.builder(), extent as i64);
    let refusal = |index: &str| {
        let detail = format!("{index} is out of range for an axis of extent {extent}");
        at_input(input, Error::new(Code::IndexOutOfRange, detail))
    };
    let Some(constants) = indices.constant_elements()? else {
        let given = indices.saturate_to_i64()?;
        if given.counts_within(extent).is_some() {
            return Ok(given);
        }
        given.less(-length)?.or(given.at_least(length)?)?.forbid(refusal("an index"))?;
        return given.replace(given.less(0)?, given.add(length)?);
    };
    let from_front = |index: Scalar| match index.to_i128() {
        index if (-length as i128..length as i128).contains(&index) => {
            Ok(index.rem_euclid(length.into()) as f64)
        }
        index => Err(refusal(&format!("index {index}"))),
    };
    match constants.into_iter().map(from_front).collect::<Result<Vec<_>>>()?[..] {
        [only] => builder.full(Dtype::I64, &indices.shape(), only),
        ref all => builder.table(Dtype::I64, &indices.shape(), |at| all[at]),
    }
}

fn element_indices<'b>(n: &Site<'_, 'b>) -> Result<(usize, Tensor<'b>)> {
    let (x, axis) = (n.input(0), n.axis("axis", n.input(0).rank())?);
    let indices = n.ranked(1, x.rank()..=x.rank())?;
    if let Some(at) = (0..x.rank()).find(|&a| a != axis && indices.extent(a) > x.extent(a)) {
        let (own, most) = (indices.extent(at), x.extent(at));
        let detail = format!("indices have extent {own} on axis {at}, and data only {most}");
        return Err(at_input(1, shape_mismatch(detail)));
    }
    Ok((axis, checked(indices, x.extent(axis), 1)?))
}

/// Joins each row of `indices` into one position among the leading axes of `shape`, and says how
/// many axes that is.
fn joined<'b>(indices: Tensor<'b>, shape: &[usize]) -> Result<(Tensor<'b>, usize)> {
    let last = indices.rank() - 1;
    let depth = indices.extent(last);
    if depth > shape.len() {
        let detail = format!("an index has at most {} coordinates here, not {depth}", shape.len());
        return Err(at_input(1, shape_mismatch(detail)));
    } else if depth == 0 {
        // An index with no coordinates names the whole tensor.
        return Ok((indices.builder().full(Dtype::I64, &indices.shape()[..last], 0.0)?, 0));
    }
    let coordinate =
        |axis| checked(indices.slice(last, axis, 1)?.squeeze(&[last])?, shape[axis], 1);
    let nest =
        |outer: Tensor<'b>, axis: usize| outer.mul(shape[axis] as i64)?.add(coordinate(axis)?);
    Ok(((1..depth).try_fold(coordinate(0)?, nest)?, depth))
}

fn gather_slices<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, indices) = (n.ranked(0, 1..=limits::RANK)?, n.ranked(1, 1..=limits::RANK)?);
    let shared =
        usize::try_from(n.int("batch_dims")).ok().filter(|&b| b < x.rank().min(indices.rank()));
    let shared = shared
        .ok_or_else(|| invalid_attribute("batch_dims", "must be a count below both ranks"))?;
    let shape = x.shape();
    let (batch, own) = (&shape[..shared], &indices.shape()[..shared]);
    if batch != own {
        let detail = format!("indices have the batch axes {own:?}, but data has {batch:?}");
        return Err(at_input(1, shape_mismatch(detail)));
    }
    let (positions, depth) = joined(indices, &shape[shared..])?;
    let (picked, slice) = shape[shared..].split_at(depth);
    let x = x.reshape(&[&shape[..shared], &[picked.iter().product()], slice].concat())?;
    let result = [&positions.shape(), slice].concat();
    let own = |axes: std::ops::Range<usize>| axes.map(|axis| Place::Affine(along(axis)));
    let pick = Place::Data(positions.align(0, result.len())?);
    x.gather(
        &result,
        own(0..shared).chain([pick]).chain(own(positions.rank()..result.len())).collect(),
    )
}

fn scatter_elements<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (axis, indices) = element_indices(n)?;
    let updates = n.shaped(2, &indices.shape())?;
    let positions = positions_along(n.input(0), axis, indices)?;
    n.input(0).scatter(positions, updates, reduction(n), indices.extent(axis) == 1)
}

/// Where in `base` each coordinate's own place lies, once it is moved to that coordinate on `axis`.
/// Clamping keeps the places of different lines apart, even in a run that fails its check.
fn positions_along<'b>(
    base: Tensor<'b>,
    axis: usize,
    coordinates: Tensor<'b>,
) -> Result<Tensor<'b>> {
    let strides = base.ty().strides();
    let inside = coordinates.min(base.extent(axis) as i64 - 1)?.max(0)?;
    let add = |sum: Tensor<'b>, other: usize| {
        sum.add(base.builder().iota(&coordinates.shape(), other)?.mul(strides[other] as i64)?)
    };
    (0..base.rank()).filter(|&other| other != axis).try_fold(inside.mul(strides[axis] as i64)?, add)
}

fn scatter_slices<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, shape) = (n.ranked(0, 1..=limits::RANK)?, n.input(0).shape());
    let (slices, depth) = joined(n.ranked(1, 1..=limits::RANK)?, &shape)?;
    let updates = n.shaped(2, &[&slices.shape(), &shape[depth..]].concat())?;
    let within = n.builder().positions(&shape[depth..])?;
    let positions = slices.align(0, updates.rank())?.mul(within.elements() as i64)?.add(within)?;
    x.scatter(positions, updates, reduction(n), slices.elements() == 1)
}

fn reduction(n: &Site) -> Option<Combine> {
    match (n.text("reduction"), n.input(0).dtype()) {
        ("max", _) | ("add", Dtype::Bool) => Some(Combine::Max),
        ("min", _) | ("mul", Dtype::Bool) => Some(Combine::Min),
        ("add", _) => Some(Combine::Add),
        ("mul", _) => Some(Combine::Mul),
        _ => None,
    }
}

fn update_cache<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let cache = n.ranked(0, 2..=limits::RANK)?;
    let axis = n.axis("axis", cache.rank())?;
    if axis == 0 {
        return Err(invalid_attribute("axis", "cannot be the batch axis"));
    }
    let (capacity, length) =
        (cache.extent(axis), n.ranked(1, cache.rank()..=cache.rank())?.extent(axis));
    let update = n.shaped(1, &with_extent(&cache.shape(), axis, length.min(capacity)))?;
    let mut coordinates = n.builder().iota(&update.shape(), axis)?;
    if n.optional(2).is_some() {
        let starts = n.shaped(2, &[cache.extent(0)])?.saturate_to_i64()?.align(0, cache.rank())?;
        let (capacity, room) = (capacity as i64, (capacity - length) as i64);
        coordinates = if n.text("mode") == "circular" {
            coordinates.add(starts.rem(capacity)?.add(capacity)?)?.rem(capacity)?
        } else {
            let detail = format!("a write index is outside 0..={room}, where the update fits");
            let refusal = at_input(2, Error::new(Code::IndexOutOfRange, detail));
            starts.less(0)?.or(starts.greater(room)?)?.forbid(refusal)?;
            coordinates.add(starts.min(room)?.max(0)?)?
        };
    }
    cache.scatter(positions_along(cache, axis, coordinates)?, update, None, true)
}
