//! Scaling by a tensor's own statistics. Variances are summed about the mean, which loses nothing
//! when the mean is large.

use super::entry::Class::Float;
use super::entry::{
    Attribute, Kind, Operator, Port, STASH_TYPE, data, flag, float, int, operator,
    operator_of_many, port, required,
};
use super::site::{Site, extent, invalid_attribute};
use crate::builder::{Tensor, along};
use crate::program::Op;
use crate::{Dtype, Result, limits};

const EPSILON: Attribute = float("epsilon", 1e-5);
const TRAILING: &[Attribute] = &[int("axis", -1), EPSILON, STASH_TYPE];
const PER_CHANNEL: &[Port] = &[data("X"), data("scale"), data("B")];

pub const OPERATORS: &[Operator] = &[
    operator_of_many(
        "LayerNormalization",
        Float,
        "Standardizes over the axes from `axis` on, then scales and shifts.",
        layer,
    )
    .takes(&[data("X"), data("Scale"), data("B").optional()])
    .gives(&[data("Y"), port("Mean", Float).optional(), port("InvStdDev", Float).optional()])
    .with(TRAILING),
    operator(
        "RMSNormalization",
        Float,
        "Divides by the root mean square over the axes from `axis` on, then scales.",
        root_mean_square,
    )
    .takes(&[port("X", Float), data("scale")])
    .with(TRAILING),
    operator_of_many(
        "BatchNormalization",
        Float,
        "Standardizes each channel by the given statistics, or in training mode by the batch's \
         own.",
        batch,
    )
    .takes(&[
        data("X"),
        port("scale", Float),
        port("B", Float),
        port("input_mean", Float),
        port("input_var", Float),
    ])
    .gives(&[
        data("Y"),
        port("running_mean", Float).optional(),
        port("running_var", Float).optional(),
    ])
    .with(&[EPSILON, float("momentum", 0.9), flag("training_mode", false)]),
    operator(
        "InstanceNormalization",
        Float,
        "Standardizes each channel of each instance, then scales and shifts.",
        |n| {
            let x = n.ranked(0, 2..=limits::RANK)?.widen()?;
            scale_and_shift(n, standardize(n, x, &Vec::from_iter(2..x.rank()))?)
        },
    )
    .takes(PER_CHANNEL)
    .with(&[EPSILON]),
    operator(
        "GroupNormalization",
        Float,
        "Standardizes each group of channels of each instance, then scales and shifts each \
         channel.",
        group,
    )
    .takes(PER_CHANNEL)
    .with(&[EPSILON, required("num_groups", Kind::Int(None)), STASH_TYPE]),
    operator("LpNormalization", Float, "Divides by the 1- or 2-norm along `axis`.", by_norm)
        .with(&[int("axis", -1), int("p", 2)]),
    operator("LRN", Float, "Divides by a power of the mean square of `size` channels.", local)
        .with(&[
            required("size", Kind::Int(None)),
            float("alpha", 1e-4),
            float("beta", 0.75),
            float("bias", 1.0),
        ]),
];

/// The mean and the variance.
fn moments<'b>(x: Tensor<'b>, axes: &[usize]) -> Result<[Tensor<'b>; 2]> {
    let mean = x.mean(axes)?;
    Ok([mean, x.sub(mean)?.square()?.mean(axes)?])
}

fn inverse_deviation<'b>(n: &Site, variance: Tensor<'b>) -> Result<Tensor<'b>> {
    variance.add(n.float("epsilon"))?.sqrt()?.reciprocal()
}

fn standardize<'b>(n: &Site, x: Tensor<'b>, axes: &[usize]) -> Result<Tensor<'b>> {
    let [mean, variance] = moments(x, axes)?;
    x.sub(mean)?.mul(inverse_deviation(n, variance)?)
}

/// The first input in its working dtype, and the axes that are normalized.
fn trailing<'b>(n: &Site<'_, 'b>) -> Result<(Tensor<'b>, Vec<usize>)> {
    let x = n.input(0).cast(n.working_dtype("stash_type")?)?;
    Ok((x, (n.axis("axis", x.rank())?..x.rank()).collect()))
}

/// An input that broadcasts to `x`, in its dtype and shape.
fn beside<'b>(n: &Site<'_, 'b>, index: usize, x: Tensor<'b>) -> Result<Tensor<'b>> {
    n.broadcast(index, &x.shape())?.cast(x.dtype())
}

fn layer<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (x, axes) = trailing(n)?;
    let [mean, variance] = moments(x, &axes)?;
    let inverse = inverse_deviation(n, variance)?;
    let mut y = x.sub(mean)?.mul(inverse)?.mul(beside(n, 1, x)?)?;
    if n.optional(2).is_some() {
        y = y.add(beside(n, 2, x)?)?;
    }
    let stash = n.dtype("stash_type").unwrap_or(Dtype::F32);
    Ok(vec![y, mean.cast(stash)?, inverse.cast(stash)?])
}

fn root_mean_square<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, axes) = trailing(n)?;
    x.mul(inverse_deviation(n, x.square()?.mean(&axes)?)?)?.mul(beside(n, 1, x)?)
}

/// An input with one element for each channel of `x`, in its dtype and rank.
fn per_channel<'b>(n: &Site<'_, 'b>, index: usize, x: Tensor<'b>) -> Result<Tensor<'b>> {
    n.shaped(index, &[x.extent(1)])?.cast(x.dtype())?.align(1, x.rank())
}

fn scale_and_shift<'b>(n: &Site<'_, 'b>, x: Tensor<'b>) -> Result<Tensor<'b>> {
    x.mul(per_channel(n, 1, x)?)?.add(per_channel(n, 2, x)?)
}

fn batch<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let given = n.ranked(0, 1..=limits::RANK)?.widen()?;
    let x = given.align(0, given.rank().max(2))?;
    let running = [per_channel(n, 3, x)?, per_channel(n, 4, x)?];
    let normalize = |[mean, variance]: [Tensor<'b>; 2]| {
        let factor = inverse_deviation(n, variance)?.mul(per_channel(n, 1, x)?)?;
        x.sub(mean)?.mul(factor)?.add(per_channel(n, 2, x)?)?.reshape(&given.shape())
    };
    if !n.flag("training_mode") {
        return Ok(vec![normalize(running)?]);
    }
    let own = moments(x, &Vec::from_iter((0..x.rank()).filter(|&axis| axis != 1)))?;
    let momentum = n.float("momentum");
    let blend = |at: usize| {
        let blended = running[at].mul(momentum)?.add(own[at].mul(1.0 - momentum)?)?;
        blended.reshape(&[x.extent(1)])?.cast(n.input(3 + at).dtype())
    };
    Ok(vec![normalize(own)?, blend(0)?, blend(1)?])
}

fn group<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.ranked(0, 2..=limits::RANK)?.cast(n.working_dtype("stash_type")?)?;
    let (groups, channels) = (n.count("num_groups")?, x.extent(1));
    if !channels.is_multiple_of(groups) {
        return Err(invalid_attribute(
            "num_groups",
            &format!("must divide the {channels} channels"),
        ));
    }
    let grouped =
        x.reshape(&[x.extent(0), groups, x.shape()[1..].iter().product::<usize>() / groups])?;
    scale_and_shift(n, standardize(n, grouped, &[2])?.reshape(&x.shape())?)
}

fn by_norm<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, axes) = (n.input(0), [n.axis("axis", n.input(0).rank())?]);
    let norm = match n.int("p") {
        1 => x.abs()?.sum(&axes)?,
        2 => x.square()?.sum(&axes)?.sqrt()?,
        _ => return Err(invalid_attribute("p", "must be 1 or 2")),
    };
    x.div(norm.replace(norm.equal(0)?, 1)?)
}

fn local<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, size) = (n.ranked(0, 2..=limits::RANK)?.widen()?, n.count("size")?);
    let padded = extent((x.extent(1) + size - 1) as i128)?;
    let squares = x.square()?.pad(1, (size as i64 - 1) / 2, padded)?;
    let mut coordinates: Vec<_> = (0..x.rank()).map(along).collect();
    coordinates[1].steps.push((x.rank(), 1));
    let windows = squares.view(&[&x.shape()[..], &[size]].concat(), coordinates)?;
    let mean = windows.mean(&[x.rank()])?.reshape(&x.shape())?;
    x.div(mean.mul(n.float("alpha"))?.add(n.float("bias"))?.binary(Op::Pow, n.float("beta"))?)
}
