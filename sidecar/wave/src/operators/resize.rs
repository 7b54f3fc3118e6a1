//! Resampling, one axis at a time. The host works out where each sample reads, and its weights.

use super::entry::Class::{Any, Float, Integer};
use super::entry::{Kind, Operator, choice, data, flag, float, operator, optional, port};
use super::site::{self, Site, at_attribute, at_input, extent, invalid, invalid_attribute};
use crate::builder::{Tensor, shape_mismatch};
use crate::program::Op;
use crate::{Code, Dtype, Error, Result, Scalar};

const TRANSFORMATION: &str = "coordinate_transformation_mode";
const CROP: &str = "tf_crop_and_resize";

pub const OPERATORS: &[Operator] =
    &[operator("Resize", Any, "Resamples `axes` by `scales`, or to `sizes`.", resize)
        .takes(&[
            data("X"),
            port("roi", Float).optional().on_host(),
            port("scales", Float).optional().on_host(),
            port("sizes", Integer).optional().on_host(),
        ])
        .with(&[
            flag("antialias", false),
            optional("axes", Kind::Ints),
            choice(
                TRANSFORMATION,
                &[
                    "half_pixel",
                    "half_pixel_symmetric",
                    "pytorch_half_pixel",
                    "align_corners",
                    "asymmetric",
                    CROP,
                ],
            ),
            float("cubic_coeff_a", -0.75),
            flag("exclude_outside", false),
            float("extrapolation_value", 0.0),
            choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"]),
            choice("mode", &["nearest", "linear", "cubic"]),
            choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        ])];

/// What happens to one axis.
struct Resampling {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part of the axis that is sampled, in fractions of it.
    region: (f64, f64),
}

fn resize<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (mut x, interpolates) = (n.input(0), n.text("mode") != "nearest");
    let rounds = interpolates && !x.dtype().is_float();
    if interpolates && x.dtype() == Dtype::Bool {
        return Err(invalid_attribute("mode", "must be \"nearest\" for bool"));
    } else if rounds {
        x = x.cast(if x.dtype().bytes() < 4 { Dtype::F32 } else { Dtype::F64 })?;
    }
    let mut outside = Vec::new();
    for resampling in resamplings(n)? {
        let Resampling { axis, from, to, scale, region } = resampling;
        if from == to && scale == 1.0 && region == (0.0, 1.0) {
            continue;
        } else if from == 0 && to > 0 {
            return Err(shape_mismatch(format!("axis {axis} has no elements to sample")));
        }
        n.builder().spend(to)?;
        let places: Vec<_> =
            (0..to).map(|at| resampling.place(n.text(TRANSFORMATION), at as f64)).collect();
        x = if interpolates {
            interpolate(n, x, &resampling, &places)?
        } else {
            x.take(axis, nearest(n, &places)?)?
        };
        if n.text(TRANSFORMATION) == CROP {
            let is_outside =
                |at: usize| f64::from(places[at] < 0.0 || places[at] > from as f64 - 1.0);
            outside.push(n.builder().table(Dtype::Bool, &[to], is_outside)?.align(axis, x.rank())?);
        }
    }
    let x = if rounds { x.unary(Op::Round)? } else { x };
    outside.into_iter().try_fold(x, |x, outside| x.replace(outside, n.float("extrapolation_value")))
}

fn resamplings(n: &Site) -> Result<Vec<Resampling>> {
    let x = n.input(0);
    let axes = match n.ints("axes") {
        Some(listed) => {
            site::axes(listed, x.rank()).map_err(|error| at_attribute("axes", error))?
        }
        None => (0..x.rank()).collect(),
    };
    let lengths: Vec<_> = axes.iter().map(|&axis| x.extent(axis)).collect();
    // Exporters write an empty tensor for an input that they skip.
    let is_given = |index| n.optional(index).is_some_and(|input| input.elements() > 0);
    let targets = match (is_given(2), is_given(3)) {
        (true, false) => by_scales(n, &lengths)?,
        (false, true) => by_sizes(n, &lengths)?,
        _ => {
            return Err(
                Error::new(Code::WrongArity, "it needs either scales or sizes").within("in")
            );
        }
    };
    let bounds = match n.text(TRANSFORMATION) == CROP && is_given(1) {
        true => floats(n, 1, 2 * axes.len())?,
        false => [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat(),
    };
    let resampling = |(at, (to, scale)): (usize, (usize, f64))| {
        let region = (bounds[at], bounds[axes.len() + at]);
        Resampling { axis: axes[at], from: lengths[at], to, scale, region }
    };
    Ok(targets.into_iter().enumerate().map(resampling).collect())
}

fn floats(n: &Site, index: usize, count: usize) -> Result<Vec<f64>> {
    n.counted(index, count)?;
    let values: Vec<_> = n.host_list(index)?.into_iter().map(Scalar::to_f64).collect();
    match values.iter().find(|value| !value.is_finite()) {
        Some(value) => Err(at_input(index, invalid(format!("{value} is not a finite number")))),
        None => Ok(values),
    }
}

/// Each axis's new extent and scale.
fn by_scales(n: &Site, lengths: &[usize]) -> Result<Vec<(usize, f64)>> {
    let target = |(scale, &length): (f64, &usize)| {
        if scale <= 0.0 {
            return Err(invalid(format!("a scale cannot be {scale}")));
        }
        // As in ONNX's shape inference: the `f32` 0.7 is a little low, and still takes 10 to 7.
        let exact = length as f64 * scale;
        let scaled = if exact < f64::from(1 << f32::MANTISSA_DIGITS) {
            (exact as f32).into()
        } else {
            exact
        };
        Ok((extent(scaled as i128)?, scale))
    };
    let targets = floats(n, 2, lengths.len())?.into_iter().zip(lengths).map(target);
    targets.collect::<Result<_>>().map_err(|error| at_input(2, error))
}

fn by_sizes(n: &Site, lengths: &[usize]) -> Result<Vec<(usize, f64)>> {
    n.counted(3, lengths.len())?;
    let sizes = n.host_shape(3)?;
    let scales = sizes
        .iter()
        .zip(lengths)
        .map(|(&to, &from)| if to == from { 1.0 } else { to as f64 / from as f64 });
    let scale = match n.text("keep_aspect_ratio_policy") {
        "not_larger" => scales.fold(f64::INFINITY, f64::min),
        "not_smaller" => scales.fold(0.0, f64::max),
        _ => return Ok(sizes.iter().copied().zip(scales).collect()),
    };
    lengths
        .iter()
        .map(|&from| Ok((extent((from as f64 * scale).round() as i128)?, scale)))
        .collect()
}

impl Resampling {
    /// Where on the input's axis the sample `at` lies.
    fn place(&self, transformation: &str, at: f64) -> f64 {
        let (from, (start, end)) = (self.from as f64, self.region);
        // Before it is rounded to a count.
        let to = self.scale * from;
        let centred = (at + 0.5) / self.scale - 0.5;
        match transformation {
            "asymmetric" => at / self.scale,
            "align_corners" if self.to == 1 => 0.0,
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "pytorch_half_pixel" if self.to == 1 => 0.0,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - self.to as f64 / to) + centred,
            CROP if self.to == 1 => (start + end) / 2.0 * (from - 1.0),
            CROP => at * (end - start) * (from - 1.0) / (to - 1.0) + start * (from - 1.0),
            _ => centred,
        }
    }
}

fn nearest<'b>(n: &Site<'_, 'b>, places: &[f64]) -> Result<Tensor<'b>> {
    let round: fn(f64) -> f64 = match n.text("nearest_mode") {
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        "round_prefer_ceil" => |place| (place + 0.5).floor(),
        _ => |place| (place - 0.5).ceil(),
    };
    n.builder().table(Dtype::I64, &[places.len()], |at| round(places[at]))
}

/// A weighted sum of the elements around each place. Past the ends, a gather repeats the edge.
fn interpolate<'b>(
    n: &Site<'_, 'b>,
    x: Tensor<'b>,
    resampling: &Resampling,
    places: &[f64],
) -> Result<Tensor<'b>> {
    let Resampling { axis, from, to, scale, .. } = *resampling;
    let sharpness = (n.text("mode") == "cubic").then(|| n.float("cubic_coeff_a"));
    let shrink = if n.flag("antialias") && to > 0 { scale.min(1.0) } else { 1.0 };
    let radius = (sharpness.map_or(1.0, |_| 2.0) / shrink).ceil();
    let taps = extent((2.0 * radius) as i128)?;
    let source = |at: usize| places[at / taps].ceil() - radius + (at % taps) as f64;
    let sources = n.builder().table(Dtype::I64, &[to, taps], source)?;

    let excludes = n.flag("exclude_outside");
    let weight = |at: usize| match (0.0..from as f64).contains(&source(at)) || !excludes {
        true => filter((source(at) - places[at / taps]).abs() * shrink, sharpness),
        false => 0.0,
    };
    let weights: Vec<_> = (0..to * taps).map(weight).collect();
    let totals: Vec<f64> = weights.chunks(taps).map(|line| line.iter().sum()).collect();
    let share = |at: usize| if weights[at] == 0.0 { 0.0 } else { weights[at] / totals[at / taps] };
    let shares =
        n.builder().table(x.dtype().widened(), &[to, taps], share)?.align(axis, x.rank() + 1)?;
    x.take(axis, sources)?.mul(shares)?.sum(&[axis + 1])?.squeeze(&[axis + 1])
}

/// The triangle filter, or Keys' cubic one with this sharpness.
fn filter(distance: f64, sharpness: Option<f64>) -> f64 {
    match sharpness {
        None => (1.0 - distance).max(0.0),
        Some(a) if distance <= 1.0 => {
            ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
        }
        Some(a) if distance < 2.0 => a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0),
        Some(_) => 0.0,
    }
}
