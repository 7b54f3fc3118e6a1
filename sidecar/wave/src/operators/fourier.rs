//! The discrete Fourier transform in `n log n` time at any length: Cooley-Tukey steps around short
//! transforms that are matrix products, and Bluestein's convolution for large prime factors.
//!
//! A signal here is `[.., length, 2]`, with real and imaginary parts on its last axis.

use std::f64::consts::{PI, TAU};

use super::entry::Class::{Float, Integer};
use super::entry::{Operator, data, flag, int, operator, port};
use super::site::{self, Site, at_attribute, at_input, invalid, invalid_attribute};
use crate::builder::{Tensor, shape_mismatch};
use crate::program::Op;
use crate::{Dtype, Result, limits};

/// The longest transform that is one matrix product.
const RADIX: usize = 32;
/// The greatest prime factor of a transform that a device makes whole.
const KERNEL_FACTOR: usize = 13;
/// The square of a position must fit in an `i64`.
const LONGEST: i64 = 1 << 31;

pub const OPERATORS: &[Operator] = &[operator(
    "DFT",
    Float,
    "The discrete Fourier transform along `axis`. The last axis of `X` holds a real part, or a \
     real and an imaginary part. `onesided` keeps half the spectrum of a real signal, or with \
     `inverse` restores the signal from it.",
    dft,
)
.takes(&[
    data("X"),
    port("dft_length", Integer).optional().on_host(),
    port("axis", Integer).optional().on_host(),
])
.with(&[int("axis", -2), flag("inverse", false), flag("onesided", false)])];

fn dft<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.ranked(0, 2..=limits::RANK)?.widen()?;
    let (inverse, onesided, parts) = (n.flag("inverse"), n.flag("onesided"), x.rank() - 1);
    match x.extent(parts) {
        extent @ (0 | 3..) => {
            let detail = format!("the last axis must have extent 1 or 2, not {extent}");
            return Err(at_input(0, shape_mismatch(detail)));
        }
        2 if onesided && !inverse => {
            return Err(invalid_attribute("onesided", "needs a real signal"));
        }
        _ => {}
    }
    let (axis, time) = (signal_axis(n)?, parts - 1);
    let length = signal_length(n, x.extent(axis) as i64)?;
    let signal = fit(x.move_axis(axis, time)?, parts, 2)?;
    let signal =
        if inverse && onesided { mirror(signal, length)? } else { fit(signal, time, length)? };
    let y = match (inverse, onesided) {
        (false, false) => transform(signal, -1.0)?,
        (false, true) => transform(signal, -1.0)?.slice(time, 0, length / 2 + 1)?,
        (true, false) => transform(signal, 1.0)?.div(length as f64)?,
        (true, true) => transform(signal, 1.0)?.slice(parts, 0, 1)?.div(length as f64)?,
    };
    y.move_axis(time, axis)
}

/// Before opset 20 the axis was an attribute.
fn signal_axis(n: &Site) -> Result<usize> {
    let rank = n.input(0).rank();
    let check = |written| match site::axis(written, rank)? {
        axis if axis + 1 < rank => Ok(axis),
        _ => Err(invalid("the last axis holds the parts of a number, and is no signal")),
    };
    match n.optional(2) {
        Some(_) => check(n.host_int(2)?).map_err(|error| at_input(2, error)),
        None => check(n.int("axis")).map_err(|error| at_attribute("axis", error)),
    }
}

fn signal_length(n: &Site, given: i64) -> Result<usize> {
    let (index, length) = match n.optional(1) {
        Some(_) => (1, n.host_int(1)?),
        None if n.flag("inverse") && n.flag("onesided") => (0, 2 * (given - 1)),
        None => (0, given),
    };
    match length {
        1..=LONGEST => Ok(length as usize),
        _ => Err(at_input(
            index,
            invalid(format!("a signal has 1 to {LONGEST} elements, not {length}")),
        )),
    }
}

/// Cuts an axis short, or lengthens it with zeros.
fn fit(x: Tensor, axis: usize, length: usize) -> Result<Tensor> {
    if length > x.extent(axis) { x.pad(axis, 0, length) } else { x.slice(axis, 0, length) }
}

/// The whole spectrum of a real signal, from its first half.
fn mirror(half: Tensor, length: usize) -> Result<Tensor> {
    let (time, kept) = (half.rank() - 2, length / 2 + 1);
    let half = fit(half, time, kept)?;
    let reflected = half.stride(time, (length - kept) as i64, -1, length - kept)?;
    Tensor::concat(&[half, reflected.mul(pair(half, [1.0, -1.0])?)?], time)
}

fn pair(like: Tensor, values: [f64; 2]) -> Result<Tensor> {
    like.builder().table(like.dtype(), &[2], |at| values[at])
}

/// `x` times `cos + i sin`, whose last axes have extent 1.
fn complex_product<'b>(x: Tensor<'b>, cos: Tensor<'b>, sin: Tensor<'b>) -> Result<Tensor<'b>> {
    let swapped = x.stride(x.rank() - 1, 1, -1, 2)?;
    x.mul(cos)?.add(swapped.mul(sin.mul(pair(x, [-1.0, 1.0])?)?)?)
}

/// Turns each number by its `steps` (`i64`) of `step` radians.
fn rotate<'b>(x: Tensor<'b>, steps: Tensor<'b>, step: f64) -> Result<Tensor<'b>> {
    let angles = steps.cast(x.dtype())?.mul(step)?;
    complex_product(x, angles.unary(Op::Cos)?, angles.unary(Op::Sin)?)
}

/// The sums of `x[j] * exp(sign * 2 pi i * j * k / length)`.
fn transform(signal: Tensor, sign: f64) -> Result<Tensor> {
    let (shape, time) = (signal.shape(), signal.rank() - 2);
    let length = shape[time];
    let x = signal.reshape(&[shape[..time].iter().product(), length, 2])?;
    let y = match (2..=RADIX).rev().find(|&radix| length.is_multiple_of(radix)) {
        _ if length <= RADIX => return by_matrix(x, sign)?.reshape(&shape),
        Some(radix) => by_factors(x, radix, sign)?,
        None => by_convolution(x, sign)?,
    };
    let is_whole = x.dtype() == Dtype::F32 && has_small_factors(length);
    if is_whole { y.reshape(&x.shape())?.mark_as_transform(x, sign)? } else { y }.reshape(&shape)
}

fn has_small_factors(length: usize) -> bool {
    let without = |mut rest: usize, factor| {
        while rest.is_multiple_of(factor) {
            rest /= factor;
        }
        rest
    };
    (2..=KERNEL_FACTOR).fold(length, without) == 1
}

fn by_matrix(x: Tensor, sign: f64) -> Result<Tensor> {
    let (length, width) = (x.extent(1), 2 * x.extent(1));
    let element = |at: usize| {
        let (from, to) = (at / width, at % width);
        let turns = ((from / 2) * (to / 2) % length) as f64 / length as f64;
        // An imaginary part is a quarter turn ahead of a real one.
        exact_cos(sign * turns + (from % 2) as f64 / 4.0 - (to % 2) as f64 / 4.0)
    };
    x.reshape(&[x.extent(0), width])?.matmul(x.builder().table(
        x.dtype(),
        &[width, width],
        element,
    )?)
}

/// The cosine of so many turns, and exactly 0 at odd quarters.
fn exact_cos(turns: f64) -> f64 {
    (TAU * (0.25 - (turns - turns.round()).abs())).sin()
}

fn by_factors(x: Tensor, radix: usize, sign: f64) -> Result<Tensor> {
    let (length, rest) = (x.extent(1), x.extent(1) / radix);
    let short = transform(x.reshape(&[x.extent(0), radix, rest, 2])?.move_axis(1, 2)?, sign)?;
    let coordinate = |axis| x.builder().iota(&[rest, radix, 1], axis);
    let twiddled = rotate(short, coordinate(0)?.mul(coordinate(1)?)?, sign * TAU / length as f64)?;
    transform(twiddled.move_axis(1, 2)?, sign)?.move_axis(1, 2)
}

/// Since `2jk = j² + k² - (k - j)²`, the transform is a convolution with a chirp, which transforms
/// of a convenient length compute.
fn by_convolution<'b>(x: Tensor<'b>, sign: f64) -> Result<Tensor<'b>> {
    let (builder, length) = (x.builder(), x.extent(1));
    let padded = (2 * length - 1).next_power_of_two();
    let chirp = |x, at: Tensor<'b>, sign: f64| {
        rotate(x, at.square()?.rem(2 * length as i64)?, sign * PI / length as f64)
    };
    let (at, around) = (builder.iota(&[length, 1], 0)?, builder.iota(&[padded, 1], 0)?);
    let distances = around.min(around.neg()?.add(padded as i64)?)?.min(length as i64)?;
    let filter = transform(chirp(pair(x, [1.0 / padded as f64, 0.0])?, distances, -sign)?, -1.0)?;
    let spectrum = transform(chirp(x, at, sign)?.pad(1, 0, padded)?, -1.0)?;
    let filtered = complex_product(spectrum, filter.slice(1, 0, 1)?, filter.slice(1, 1, 1)?)?;
    chirp(transform(filtered, 1.0)?.slice(1, 0, length)?, at, sign)
}
