//! Convolutions, as matrix products over windows.

use super::entry::Class::Float;
use super::entry::{Attribute, Kind, Operator, Port, data, int, operator, optional};
use super::site::{Site, at_input, invalid_attribute};
use super::spreading::spread;
use super::window::{self, AUTO_PAD, DILATIONS, PADS, STRIDES, Windows};
use crate::builder::{Tensor, shape_mismatch};
use crate::program::Window;
use crate::{Result, limits};

const FILTERED: &[Port] = &[data("X"), data("W"), data("B").optional()];
const GROUP: Attribute = int("group", 1);
const KERNEL_SHAPE: Attribute = optional("kernel_shape", Kind::Ints);
pub const SLIDING: &[Attribute] = &[AUTO_PAD, DILATIONS, GROUP, KERNEL_SHAPE, PADS, STRIDES];

pub const OPERATORS: &[Operator] = &[
    operator(
        "Conv",
        Float,
        "Convolves `[n, channels, space..]` with `[filters, channels / group, kernel..]`.",
        |n| add_bias(n, convolution(n, 1, n.input(0), n.input(1))?),
    )
    .takes(FILTERED)
    .with(SLIDING),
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
pub fn groups(n: &Site, index: usize) -> Result<usize> {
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

pub fn check_channels(x: Tensor, index: usize, expected: u128) -> Result<()> {
    if x.extent(1) as u128 != expected {
        let detail = format!("W is for {expected} channels, but X has {}", x.extent(1));
        return Err(at_input(index, shape_mismatch(detail)));
    }
    Ok(())
}

pub fn add_bias<'b>(n: &Site<'_, 'b>, y: Tensor<'b>) -> Result<Tensor<'b>> {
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
    filter(x, weights, &windows, groups)
}

pub fn filter<'b>(
    x: Tensor<'b>,
    weights: Tensor<'b>,
    windows: &Windows,
    groups: usize,
) -> Result<Tensor<'b>> {
    let unfolded = windows.unfold(x, x.builder().full(x.dtype(), &[], 0.0)?)?;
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
