//! Transposed convolutions, which spread each input element over a window of the output.

use super::convolution::{add_bias, check_channels, filter, groups};
use super::site::{Site, extent};
use super::window::{self, Slide, Windows};
use crate::Result;
use crate::builder::{Tensor, with_extent};

/// The most convolutions that one is made of.
const PHASES: usize = 16;

/// One spatial axis.
#[derive(Clone, Copy)]
struct Spread {
    slide: Slide,
    /// Where the output starts among all that the windows reach.
    start: i64,
    length: usize,
}

pub fn spread<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, weights, groups) = (n.input(0), n.input(1), groups(n, 1)?);
    check_channels(x, 1, weights.extent(0) as u128)?;
    let space = &x.shape()[2..];
    let spread = |(axis, slide)| {
        spread_range(n, axis, slide, space).map(|(start, length)| Spread { slide, start, length })
    };
    let slides = window::slides(n, &weights.shape()[2..])?;
    let axes: Vec<_> = slides.into_iter().enumerate().map(spread).collect::<Result<_>>()?;
    let phases = axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.slide.stride));
    // One way rearranges the weights, and the other their products with each place.
    let has_many_places = space.iter().product::<usize>() >= x.extent(1) / groups / 4;
    let is_empty = x.elements() == 0 || weights.elements() == 0;
    let has_phases = !is_empty && phases <= PHASES && axes.iter().all(Spread::has_even_phases);
    let way = if has_phases && has_many_places { by_phases } else { by_overlapping };
    add_bias(n, way(x, weights, groups, &axes)?)
}

impl Spread {
    fn has_even_phases(&self) -> bool {
        let Slide { taps, stride, dilation, .. } = self.slide;
        dilation == 1 && taps >= stride && self.length > 0 && self.length.is_multiple_of(stride)
    }
}

/// The outputs that lie a stride apart meet the same taps, so each such phase is a convolution.
fn by_phases<'b>(
    x: Tensor<'b>,
    weights: Tensor<'b>,
    groups: usize,
    axes: &[Spread],
) -> Result<Tensor<'b>> {
    let (depth, each, kernel) = (x.extent(1) / groups, weights.extent(1), &weights.shape()[2..]);
    let filters = weights.reshape(&[&[groups, depth, each], kernel].concat())?.move_axis(1, 2)?;
    let lengths: Vec<_> = axes.iter().map(|axis| axis.length).collect();
    phases(x, filters, axes, &[])?.reshape(&[&[x.extent(0), groups * each], &lengths[..]].concat())
}

/// One phase of one axis, as a part of a convolution's output.
#[derive(Clone, Copy)]
struct Phase {
    slide: Slide,
    first: usize,
    count: usize,
}

/// Gives `[n, filters, (place, phase)..]` for all that follow from the phases chosen so far.
/// `filters` is `[groups, filters / groups, channels / groups, kernel..]`.
fn phases<'b>(
    x: Tensor<'b>,
    filters: Tensor<'b>,
    axes: &[Spread],
    chosen: &[Phase],
) -> Result<Tensor<'b>> {
    let axis = chosen.len();
    let Some(&Spread { slide: Slide { taps, stride, .. }, start, length }) = axes.get(axis) else {
        return convolve(x, filters, chosen);
    };
    let part = |offset: usize| {
        let (first_tap, skipped, count) = (offset % stride, offset / stride, length / stride);
        let taps = (taps - first_tap).div_ceil(stride);
        let last_tap = (first_tap + (taps - 1) * stride) as i64;
        let filters = filters.stride(3 + axis, last_tap, -(stride as i64), taps)?;
        // Libraries pad both sides alike, so one side may have a place too many.
        let pad = (taps - 1).saturating_sub(skipped);
        let pad = pad.max((count + skipped).saturating_sub(x.extent(2 + axis)));
        let slide = Slide { taps, stride: 1, dilation: 1, before: pad, after: pad };
        let phase = Phase { slide, first: pad + skipped + 1 - taps, count };
        phases(x, filters, axes, &[chosen, &[phase]].concat())
    };
    let parts: Vec<_> = (start as usize..).take(stride).map(part).collect::<Result<_>>()?;
    Tensor::concat(&parts, 3 + 2 * axis)
}

fn convolve<'b>(x: Tensor<'b>, filters: Tensor<'b>, phases: &[Phase]) -> Result<Tensor<'b>> {
    let (groups, shape) = (filters.extent(0), filters.shape());
    let filters = filters.reshape(&[&[groups * shape[1]], &shape[2..]].concat())?;
    let slides: Vec<_> = phases.iter().map(|phase| phase.slide).collect();
    let places = |(slide, axis): (&Slide, _)| x.extent(axis) + 2 * slide.before + 1 - slide.taps;
    let windows = Windows { places: slides.iter().zip(2..).map(places).collect(), slides };
    let y = filter(x, filters, &windows, groups)?;
    phases.iter().enumerate().try_fold(y, |y, (axis, phase)| {
        y.slice(2 + 2 * axis, phase.first, phase.count)?.unsqueeze(3 + 2 * axis)
    })
}

/// Multiplies each input element by every tap, and then sums what lands on each output element.
fn by_overlapping<'b>(
    x: Tensor<'b>,
    weights: Tensor<'b>,
    groups: usize,
    axes: &[Spread],
) -> Result<Tensor<'b>> {
    let (batch, depth) = (x.extent(0), x.extent(1) / groups);
    let (space, kernel) = (&x.shape()[2..], &weights.shape()[2..]);
    let rows =
        weights.reshape(&[groups, depth, weights.shape()[1..].iter().product()])?.transpose()?;
    let products = rows.matmul(x.reshape(&[batch, groups, depth, space.iter().product()])?)?;
    let y = products.reshape(&[&[batch, groups * weights.extent(1)], kernel, space].concat())?;
    // Each turn removes an axis of taps, so the next spatial axis takes this one's place.
    axes.iter().try_fold(y, |y, &spread| overlap(y, 2 + space.len(), spread))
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
    Spread { slide, start, length }: Spread,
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
