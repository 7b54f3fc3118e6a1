//! Cutting, joining and padding.

use super::entry::Class::{Any, Integer};
use super::entry::{
    Kind, Operator, choice, data, flag, int, operator, operator_of_many, optional, port, required,
};
use super::site::{self, Site, at_input, extent, invalid, invalid_attribute};
use crate::builder::{Tensor, shape_mismatch, with_extent};
use crate::{Dtype, Result, limits};

pub const OPERATORS: &[Operator] = &[
    operator("Concat", Any, "Joins the inputs along `axis`.", |n| {
        Tensor::concat(&n.inputs(), n.axis("axis", n.input(0).rank())?)
    })
    .takes(&[data("inputs").repeated()])
    .with(&[required("axis", Kind::Int(None))]),
    operator_of_many(
        "Split",
        Any,
        "Cuts `axis` into the lengths `split`, or else into equal parts, the last perhaps \
         shorter.",
        split,
    )
    .takes(&[data("X"), port("split", Integer).optional().on_host()])
    .gives(&[data("outputs").repeated()])
    .with(&[int("axis", 0), optional("num_outputs", Kind::Int(None))]),
    operator(
        "Slice",
        Any,
        "From `starts` short of `ends` on `axes`. Both are clamped, and count from the back if \
         negative.",
        slice,
    )
    .takes(&[
        data("data"),
        port("starts", Integer).on_host(),
        port("ends", Integer).on_host(),
        port("axes", Integer).optional().on_host(),
        port("steps", Integer).optional().on_host(),
    ]),
    operator(
        "Pad",
        Any,
        "Adds `pads` elements: the counts before each axis, then those after. A negative count \
         removes elements.",
        pad,
    )
    .takes(&[
        data("data"),
        port("pads", Integer).on_host(),
        data("constant_value").optional(),
        port("axes", Integer).optional().on_host(),
    ])
    .with(&[choice("mode", &["constant", "reflect", "edge", "wrap"])]),
    operator(
        "Trilu",
        Any,
        "Keeps each matrix's triangle from diagonal `k`, and zeroes the rest.",
        triangle,
    )
    .takes(&[data("X"), port("k", Integer).optional()])
    .with(&[flag("upper", true)]),
];

fn split<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (x, axis, parts) = (n.input(0), n.axis("axis", n.input(0).rank())?, n.output_count());
    let whole = x.extent(axis);
    if n.optional_int("num_outputs").is_some_and(|declared| declared != parts as i64) {
        return Err(invalid_attribute("num_outputs", &format!("must be {parts}, as in `out`")));
    }
    let lengths = match n.optional(1) {
        Some(_) => n.host_shape(1)?.to_vec(),
        None => {
            let length = whole.div_ceil(parts);
            [vec![length; parts - 1], vec![whole.saturating_sub(length * (parts - 1))]].concat()
        }
    };
    let total: usize = lengths.iter().sum();
    if lengths.len() != parts || total != whole {
        let count = lengths.len();
        return Err(shape_mismatch(format!(
            "{count} lengths that add up to {total} do not cut {whole} elements into {parts} parts"
        )));
    }
    let mut end = 0;
    let cut = |length| {
        end += length;
        x.slice(axis, end - length, length)
    };
    lengths.into_iter().map(cut).collect()
}

fn slice<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let mut x = n.input(0);
    let starts = n.host_ints(1)?;
    let list = |index| n.counted(index, starts.len()).and_then(|_| n.host_ints(index));
    let ends = list(2)?;
    let axes = n.optional(3).map_or_else(|| Ok((0..starts.len() as i64).collect()), |_| list(3))?;
    let axes =
        site::axes(&axes, x.rank()).map_err(|e| at_input(n.optional(3).map_or(1, |_| 3), e))?;
    let steps = n.optional(4).map_or_else(|| Ok(vec![1; starts.len()]), |_| list(4))?;
    for (at, axis) in axes.into_iter().enumerate() {
        let (length, step) = (x.extent(axis) as i64, steps[at]);
        let clamp = |place: i64, least: i64, most: i64| {
            (if place < 0 { place + length } else { place }).max(least).min(most)
        };
        let (start, end) = match step {
            0 => return Err(at_input(4, invalid("a step cannot be 0"))),
            1.. => (clamp(starts[at], 0, length), clamp(ends[at], 0, length)),
            _ => (clamp(starts[at], 0, length - 1), clamp(ends[at], -1, length - 1)),
        };
        let span = ((end - start) * step.signum()).max(0) as u64;
        x = x.stride(axis, start, step, span.div_ceil(step.unsigned_abs()) as usize)?;
    }
    Ok(x)
}

fn pad<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let mut x = n.input(0);
    let axes = n.host_axes(3, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    n.counted(1, 2 * axes.len())?;
    let pads = n.host_ints(1)?;
    for (at, &axis) in axes.iter().enumerate() {
        let (before, after) = (i128::from(pads[at]), i128::from(pads[axes.len() + at]));
        let length = x.extent(axis) as i128;
        let kept = extent(length + before.min(0) + after.min(0)).map_err(|e| at_input(1, e))?;
        let padded = extent(length + before + after).map_err(|e| at_input(1, e))?;
        if before < 0 || after < 0 {
            x = x.slice(axis, (-before).max(0) as usize, kept)?;
        }
        if padded > kept {
            x = extend(n, x, axis, before.max(0) as i64, padded)?;
        }
    }
    Ok(x)
}

fn extend<'b>(
    n: &Site<'_, 'b>,
    x: Tensor<'b>,
    axis: usize,
    before: i64,
    padded: usize,
) -> Result<Tensor<'b>> {
    let (mode, length) = (n.text("mode"), x.extent(axis) as i64);
    if mode == "constant" {
        return match n.optional(2) {
            Some(_) => x.pad_with(axis, before, padded, n.scalar(2)?),
            None => x.pad(axis, before, padded),
        };
    }
    if length == 0 {
        return Err(shape_mismatch(format!("axis {axis} has no elements to pad with")));
    }
    let at = n.builder().iota(&with_extent(&x.shape(), axis, padded), axis)?;
    let source = match mode {
        // A gather clamps.
        "edge" => at.sub(before)?,
        "wrap" => at.add((-before).rem_euclid(length))?.rem(length)?,
        _ => {
            let period = 2 * (length - 1);
            let phase = at.sub(before)?.abs()?.rem(period)?;
            phase.min(phase.neg()?.add(period)?)?
        }
    };
    x.gather_along(axis, source)
}

fn triangle<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.ranked(0, 2..=limits::RANK)?;
    let coordinate = |axis| n.builder().iota(&x.shape()[x.rank() - 2..], axis);
    let diagonals = coordinate(1)?.sub(coordinate(0)?)?;
    let k = match n.optional(1) {
        Some(_) => n.scalar(1)?.saturate_to_i64()?,
        None => n.builder().full(Dtype::I64, &[], 0.0)?,
    };
    let kept = if n.flag("upper") { diagonals.at_least(k) } else { diagonals.at_most(k) };
    kept?.select(x, 0)
}
