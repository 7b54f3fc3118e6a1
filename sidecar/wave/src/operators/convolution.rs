//! Convolutions, as matrix products over windows.

use super::entry::Class::Float;
use super::entry::{Attribute, Kind, Operator, Port, data, int, operator, optional};
use super::site::{Site, at_input, extent, invalid_attribute};
use super::window::{self, AUTO_PAD, DILATIONS, PADS, STRIDES, Slide, Windows};
use crate::builder::{Tensor, shape_mismatch, with_extent};
use crate::program::Window;
use crate::{Result, limits};

const FILTERED: &[Port] = &[data("X"), data("W"), data("B").optional()];
pub const GROUP: Attribute = int("group", 1);
pub const KERNEL_SHAPE: Attribute = optional("kernel_shape", Kind::Ints);

pub const OPERATORS: &[Operator] = &[
    operator(
        "Conv",
        Float,
        "Convolves `[n, channels, space..]` with `[filters, channels / group, kernel..]`.",
        |n| add_bias(n, convolution(n, 1, n.input(0), n.input(1))?),
    )
    .takes(FILTERED)
    .with(&[AUTO_PAD, DILATIONS, GROUP, KERNEL_SHAPE, PADS, STRIDES]),
    operator(
        "ConvTranspose",
        Float,
        "The transpose of `Conv`, with weights `[channels, filters / group, kernel..]`.",
        spread,
    )
    .takes(FILTERED)
    .with(&[
        AUTO_PAD,
        DILATIONS,
        GROUP,
        KERNEL_SHAPE,
        optional("output_padding", Kind::Ints),
        optional("output_shape", Kind::Ints),
        PADS,
        STRIDES,
    ]),
];

/// Checks the weights, which are input `index`, and gives the groups that divide their first axis.
fn groups(n: &Site, index: usize) -> Result<usize> {
    let x = n.ranked(0, 3..=limits::RANK)?;
    let (weights, groups) = (n.ranked(index, x.rank()..=x.rank())?, n.count("group")?);
    if !weights.extent(0).is_multiple_of(groups) {
        return Err(invalid_attribute("group", &format!("must divide {}", weights.extent(0))));
    }
    let kernel = &weights.shape()[2..];
    if n.ints("kernel_shape").is_some()
        && *window::counts(n, "kernel_shape", kernel.len(), 1)? != *kernel
    {
        return Err(invalid_attribute("kernel_shape", &format!("must be that of W, {kernel:?}")));
    }
    Ok(groups)
}

fn check_channels(x: Tensor, index: usize, expected: u128) -> Result<()> {
    if x.extent(1) as u128 != expected {
        let detail = format!("W is for {expected} channels, but X has {}", x.extent(1));
        return Err(at_input(index, shape_mismatch(detail)));
    }
    Ok(())
}

fn add_bias<'b>(n: &Site<'_, 'b>, y: Tensor<'b>) -> Result<Tensor<'b>> {
    match n.optional(2) {
        Some(_) => y.add(n.shaped(2, &[y.extent(1)])?.align(1, y.rank())?),
        None => Ok(y),
    }
}

/// `x` and `weights` have the shapes of the inputs 0 and `index`.
pub fn convolution<'b>(
    n: &Site<'_, 'b>,
    index: usize,
    x: Tensor<'b>,
    weights: Tensor<'b>,
) -> Result<Tensor<'b>> {
    let groups = groups(n, index)?;
    check_channels(x, index, weights.extent(1) as u128 * groups as u128)?;
    let windows = Windows::new(n, &x.shape()[2..], &weights.shape()[2..], false)?;
    let unfolded = windows.unfold(x, n.builder().full(x.dtype(), &[], 0.0)?)?;
    let (batch, filters) = (x.extent(0), weights.extent(0));
    let products = if filters == groups && weights.extent(1) == 1 {
        // A matrix product of one row would copy every window to use it once.
        let taps = weights.move_axis(1, 0)?.align(0, unfolded.rank())?;
        unfolded.mul(taps)?.sum(&windows.tap_axes())?
    } else {
        let depth = weights.shape()[1..].iter().product();
        let columns = unfolded.reshape(&[batch, groups, depth, windows.places.iter().product()])?;
        weights.reshape(&[groups, filters / groups, depth])?.matmul(columns)?
    };
    let y = products.reshape(&[&[batch, filters], &windows.places[..]].concat())?;
    let slides = || windows.slides.iter();
    let window = Window {
        strides: slides().map(|slide| slide.stride).collect(),
        dilations: slides().map(|slide| slide.dilation).collect(),
        pads: slides().map(|slide| (slide.before, slide.after)).collect(),
        groups,
    };
    if x.dtype().is_float() { y.mark_as_convolution(x, weights, window) } else { Ok(y) }
}

/// Multiplies each input element by every tap, and then sums what lands on each output element.
fn spread<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, weights, groups) = (n.input(0), n.input(1), groups(n, 1)?);
    check_channels(x, 1, weights.extent(0) as u128)?;
    let (batch, depth) = (x.extent(0), x.extent(1) / groups);
    let (space, kernel) = (&x.shape()[2..], &weights.shape()[2..]);
    let rows =
        weights.reshape(&[groups, depth, weights.shape()[1..].iter().product()])?.transpose()?;
    let products = rows.matmul(x.reshape(&[batch, groups, depth, space.iter().product()])?)?;
    let mut y =
        products.reshape(&[&[batch, groups * weights.extent(1)], kernel, space].concat())?;
    for (axis, slide) in window::slides(n, kernel)?.into_iter().enumerate() {
        let (start, length) = spread_range(n, axis, slide, space)?;
        // Each turn removes an axis of taps, so the next spatial axis takes this one's place.
        y = overlap(y, 2 + space.len(), slide, start, length)?;
    }
    add_bias(n, y)
}

/// Where the output starts among all that a transposed convolution reaches, and its extent.
fn spread_range(n: &Site, axis: usize, slide: Slide, space: &[usize]) -> Result<(i64, usize)> {
    let (length, stride) = (space[axis] as i128, slide.stride as i128);
    let added = window::counts(n, "output_padding", space.len(), 0)?[axis];
    let reach = extent((length - 1).max(0) * stride + (slide.span() + added) as i128)? as i64;
    let auto_pad = n.text("auto_pad");
    let wanted = match n.ints("output_shape") {
        Some(_) => window::counts(n, "output_shape", space.len(), 0)?[axis],
        None if auto_pad.starts_with("SAME") => extent(length * stride)?,
        None => {
            let kept = reach - (slide.before + slide.after) as i64;
            return Ok((slide.before as i64, extent(kept.into())?));
        }
    };
    let surplus = (reach - wanted as i64).max(0);
    Ok((if auto_pad == "SAME_UPPER" { surplus / 2 } else { surplus - surplus / 2 }, wanted))
}

/// Sums over the taps on axis 2, each moved to where it lands on `axis`.
fn overlap(
    products: Tensor,
    axis: usize,
    slide: Slide,
    start: i64,
    length: usize,
) -> Result<Tensor> {
    let shape = with_extent(&products.shape(), axis, length);
    // Where a tap lands depends on two axes, so it is worked out over only those.
    let ones = vec![1; shape.len()];
    let table = with_extent(&with_extent(&ones, 2, shape[2]), axis, length);
    let coordinate = |axis| products.builder().iota(&table, axis);
    let offset = coordinate(axis)?.add(start)?.sub(coordinate(2)?.mul(slide.dilation as i64)?)?;
    let source = offset.div(slide.stride as i64)?;
    let inside = offset.at_least(0)?.and(source.less(products.extent(axis) as i64)?)?;
    let lands = inside.and(source.mul(slide.stride as i64)?.equal(offset)?)?;
    let landed = products.gather_along(axis, source.broadcast(&shape)?)?;
    lands.select(landed, 0)?.sum(&[2])?.squeeze(&[2])
}
