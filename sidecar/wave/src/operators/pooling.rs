//! Maxima and means over windows.

use super::entry::Class::{Float, Integer, Number};
use super::entry::{
    Attribute, Kind, Operator, data, flag, operator, operator_of_many, port, required,
};
use super::site::Site;
use super::window::{self, AUTO_PAD, DILATIONS, PADS, STRIDES, Slide, Windows};
use crate::builder::Tensor;
use crate::program::Combine;
use crate::{Dtype, Result, limits};

const CEIL_MODE: Attribute = flag("ceil_mode", false);
const KERNEL_SHAPE: Attribute = required("kernel_shape", Kind::Ints);

pub const OPERATORS: &[Operator] = &[
    operator_of_many(
        "MaxPool",
        Number,
        "The greatest of each window, and its first position in the flattened `X`.",
        greatest,
    )
    .gives(&[data("Y"), port("Indices", Integer).optional()])
    .with(&[
        AUTO_PAD,
        CEIL_MODE,
        DILATIONS,
        KERNEL_SHAPE,
        PADS,
        flag("storage_order", false),
        STRIDES,
    ]),
    operator("AveragePool", Float, "The mean of each window.", mean).with(&[
        AUTO_PAD,
        CEIL_MODE,
        flag("count_include_pad", false),
        DILATIONS,
        KERNEL_SHAPE,
        PADS,
        STRIDES,
    ]),
    operator("GlobalAveragePool", Float, "The mean of each channel.", |n| {
        n.input(0).mean(&space_axes(n)?)
    }),
    operator("GlobalMaxPool", Float, "The greatest of each channel.", |n| {
        n.input(0).reduce(Combine::Max, &space_axes(n)?)
    }),
];

fn space_axes(n: &Site) -> Result<Vec<usize>> {
    Ok((2..n.ranked(0, 2..=limits::RANK)?.rank()).collect())
}

fn windows(n: &Site) -> Result<Windows> {
    let space = &n.ranked(0, 3..=limits::RANK)?.shape()[2..];
    Windows::new(n, space, &window::counts(n, "kernel_shape", space.len(), 1)?, n.flag("ceil_mode"))
}

fn greatest<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (x, windows) = (n.input(0), windows(n)?);
    let taps = windows.tap_axes();
    let unfolded = windows.unfold(x, n.builder().fill(Combine::Max.identity(x.dtype()), &[])?)?;
    let maxima = unfolded.reduce(Combine::Max, &taps)?;
    let mut outputs = vec![maxima.squeeze(&taps)?];
    if n.output_count() > 1 {
        let nowhere = n.builder().full(Dtype::I64, &[], f64::INFINITY)?;
        let positions = windows.unfold(n.builder().positions(&x.shape())?, nowhere)?;
        let holds = unfolded.equal(maxima)?.or(unfolded.is_nan()?)?;
        let first =
            holds.select(positions, nowhere)?.reduce(Combine::Min, &taps)?.squeeze(&taps)?;
        let stored =
            if n.flag("storage_order") { column_major(first, &x.shape()[2..])? } else { first };
        outputs.push(stored.replace(first.equal(nowhere)?, -1)?);
    }
    Ok(outputs)
}

/// Restates row-major positions as if the innermost axes, of extents `space`, were reversed.
fn column_major<'b>(positions: Tensor<'b>, space: &[usize]) -> Result<Tensor<'b>> {
    let mut restated = positions.div(space.iter().product::<usize>() as i64)?;
    let mut rest = positions;
    for &extent in space.iter().rev() {
        restated = restated.mul(extent as i64)?.add(rest.rem(extent as i64)?)?;
        rest = rest.div(extent as i64)?;
    }
    Ok(restated)
}

fn mean<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, windows) = (n.input(0), windows(n)?);
    // They come first, so that the division can join the step that sums.
    let mut counts = n.builder().full(x.dtype().widened(), &[], 1.0)?;
    for (&slide, axis) in windows.slides.iter().zip(2..) {
        let end = slide.before + x.extent(axis);
        let counted =
            if n.flag("count_include_pad") { 0..end + slide.after } else { slide.before..end };
        let places = n.builder().iota(&[windows.places[axis - 2]], 0)?;
        counts = counts.mul(
            taps_within(places, slide, counted)?.cast(counts.dtype())?.align(axis, x.rank())?,
        )?;
    }
    let (taps, zero) = (windows.tap_axes(), n.builder().full(x.dtype(), &[], 0.0)?);
    windows.unfold(x, zero)?.sum(&taps)?.squeeze(&taps)?.div(counts)
}

/// How many taps of the window at each place fall on a range of the padded axis.
fn taps_within(places: Tensor, slide: Slide, range: std::ops::Range<usize>) -> Result<Tensor> {
    let dilation = slide.dilation as i64;
    let taps_below = |bound: usize| {
        let ahead = places.mul(-(slide.stride as i64))?.add(bound as i64 + dilation - 1)?;
        ahead.div(dilation)?.max(0)?.min(slide.taps as i64)
    };
    taps_below(range.end)?.sub(taps_below(range.start)?)
}
