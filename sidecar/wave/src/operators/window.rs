//! The geometry of a window that slides over the spatial axes of `[n, channels, space..]`.

use super::entry::{Attribute, Kind, choice, optional};
use super::site::{Site, extent, invalid_attribute};
use crate::builder::{Tensor, along, shape_mismatch};
use crate::program::Affine;
use crate::{Result, Shape, limits};

pub const AUTO_PAD: Attribute =
    choice("auto_pad", &["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]);
pub const DILATIONS: Attribute = optional("dilations", Kind::Ints);
pub const PADS: Attribute = optional("pads", Kind::Ints);
pub const STRIDES: Attribute = optional("strides", Kind::Ints);

/// The window on one axis. No field is above [`limits::TENSOR_ELEMENTS`], nor is its span.
#[derive(Clone, Copy)]
pub struct Slide {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

/// An attribute that lists `length` counts, each at least `least`, which is also their default.
pub fn counts(n: &Site, name: &str, length: usize, least: usize) -> Result<Shape> {
    let Some(listed) = n.ints(name) else { return Ok(Shape::from_elem(least, length)) };
    let count = |&value: &i64| {
        usize::try_from(value)
            .ok()
            .filter(|count| (least..=limits::TENSOR_ELEMENTS).contains(count))
    };
    let counts =
        listed.iter().map(count).collect::<Option<Shape>>().filter(|all| all.len() == length);
    counts.ok_or_else(|| {
        invalid_attribute(name, &format!("must list {length} counts of {least} or more"))
    })
}

/// The slides of `kernel`, with the pads that are written out.
pub fn slides(n: &Site, kernel: &[usize]) -> Result<Vec<Slide>> {
    let rank = kernel.len();
    let (strides, dilations) = (counts(n, "strides", rank, 1)?, counts(n, "dilations", rank, 1)?);
    let pads = counts(n, "pads", 2 * rank, 0)?;
    if n.text("auto_pad") != "NOTSET" && pads.iter().any(|&pad| pad > 0) {
        return Err(invalid_attribute("pads", "cannot be given with auto_pad"));
    }
    let slide = |(axis, &taps): (usize, &usize)| {
        if taps == 0 {
            return Err(shape_mismatch("the kernel is empty"));
        }
        let (stride, dilation) = (strides[axis], dilations[axis]);
        extent((taps as i128 - 1) * dilation as i128 + 1)?;
        Ok(Slide { taps, stride, dilation, before: pads[axis], after: pads[rank + axis] })
    };
    kernel.iter().enumerate().map(slide).collect()
}

impl Slide {
    /// From the first tap to the last.
    pub fn span(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }
}

/// Every place of a window on one input.
pub struct Windows {
    pub slides: Vec<Slide>,
    /// How many places there are on each spatial axis.
    pub places: Shape,
}

impl Windows {
    /// With `overhang`, the last window may reach past the padding, if it starts before that.
    pub fn new(n: &Site, space: &[usize], kernel: &[usize], overhang: bool) -> Result<Self> {
        let (mut slides, auto_pad) = (slides(n, kernel)?, n.text("auto_pad"));
        let mut places = Shape::new();
        for (slide, &length) in slides.iter_mut().zip(space) {
            if auto_pad.starts_with("SAME") {
                let count = length.div_ceil(slide.stride);
                let total =
                    (count * slide.stride + slide.span()).saturating_sub(length + slide.stride);
                slide.before = if auto_pad == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
                slide.after = total - slide.before;
                places.push(count);
                continue;
            }
            let padded = slide.before + length + slide.after;
            let allowance = if overhang && auto_pad == "NOTSET" { slide.stride - 1 } else { 0 };
            let room = (padded + allowance).checked_sub(slide.span()).ok_or_else(|| {
                shape_mismatch(format!(
                    "a window of {} does not fit in {padded} elements",
                    slide.span()
                ))
            })?;
            let last = room / slide.stride;
            places
                .push(last + usize::from(!overhang || last * slide.stride < slide.before + length));
        }
        Ok(Self { slides, places })
    }

    /// Views `x` as `[n, channels, taps.., places..]`, with `filler` outside it.
    pub fn unfold<'b>(&self, mut x: Tensor<'b>, filler: Tensor<'b>) -> Result<Tensor<'b>> {
        let mut coordinates = vec![along(0), along(1)];
        for ((slide, &places), axis) in self.slides.iter().zip(&self.places).zip(2..) {
            let reach = places.saturating_sub(1) * slide.stride + slide.span();
            if slide.before > 0 || reach > x.extent(axis) {
                x = x.pad_with(axis, slide.before as i64, reach, filler)?;
            }
            let steps =
                [(axis, slide.dilation as i64), (axis + self.places.len(), slide.stride as i64)];
            coordinates.push(Affine { offset: 0, steps: steps.into() });
        }
        let taps: Shape = self.slides.iter().map(|slide| slide.taps).collect();
        x.view(&[&x.shape()[..2], &taps, &self.places].concat(), coordinates)
    }

    /// The axes of an unfolded tensor that run over one window.
    pub fn tap_axes(&self) -> Vec<usize> {
        (2..2 + self.slides.len()).collect()
    }
}
