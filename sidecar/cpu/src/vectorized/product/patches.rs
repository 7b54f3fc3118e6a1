//! A convolution's input as a matrix that is never written out: a row for each channel and tap of
//! the window, and a column for each place of the output.

use std::ops::Range;

use bytemuck::Zeroable;
use smallvec::SmallVec;
use wavegate_compiler::plan::Conv;

use super::operand::{Area, widen};
use super::simd::{Stored, Vectors};
use crate::span::Span;
use crate::vectorized::strided::every;

/// One spatial axis.
#[derive(Clone, Copy)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad: usize,
}

impl Axis {
    /// The input's coordinate, which is outside it in the padding.
    fn source(self, output: usize, tap: usize) -> i64 {
        (output * self.stride + tap * self.dilation) as i64 - self.pad as i64
    }
}

pub struct Patches {
    /// Innermost first.
    pub axes: Vec<Axis>,
    pub taps: usize,
    /// The elements in one channel of the input.
    pub channel: usize,
}

/// Neighbouring columns that read along one line of a channel.
struct Stretch {
    columns: Range<usize>,
    source: usize,
}

/// How one tap fills a row.
#[derive(Default)]
struct Recipe {
    stretches: SmallVec<[Stretch; 16]>,
    /// The columns in the padding, to be zeroed afterwards. A stretch may run over them.
    gaps: SmallVec<[Range<usize>; 16]>,
    end: usize,
}

impl Recipe {
    fn pad_to(&mut self, column: usize) {
        if self.end < column {
            self.gaps.push(self.end..column);
        }
    }

    fn add(&mut self, stretch: Stretch, stride: usize) {
        self.pad_to(stretch.columns.start);
        self.end = stretch.columns.end;
        match self.stretches.last_mut() {
            Some(last)
                if last.source + (stretch.columns.start - last.columns.start) * stride
                    == stretch.source =>
            {
                last.columns.end = stretch.columns.end;
            }
            _ => self.stretches.push(stretch),
        }
    }
}

impl Patches {
    pub fn new(Conv { input, weights, output, window }: &Conv) -> Self {
        let axis = |axis: usize| Axis {
            input: input.1[axis + 2],
            output: output.1[axis + 2],
            taps: weights.1[axis + 2],
            // A stride that is never taken may be too large to multiply.
            stride: if output.1[axis + 2] > 1 { window.strides[axis] } else { 1 },
            dilation: window.dilations[axis],
            pad: window.pads[axis].0,
        };
        let axes = (0..window.strides.len()).rev().map(axis).collect();
        Self { axes, taps: weights.1[2..].iter().product(), channel: input.1[2..].iter().product() }
    }

    /// Whether the matrix is the input as it lies.
    pub fn is_input(&self) -> bool {
        self.axes
            .iter()
            .all(|axis| (axis.taps, axis.stride, axis.pad, axis.output) == (1, 1, 0, axis.input))
    }

    /// Where one tap finds these columns, which the recipe counts from the first.
    fn recipe(&self, tap: usize, columns: &Range<usize>) -> Recipe {
        let (inner, mut recipe) = (self.axes[0], Recipe::default());
        let (outer_tap, origin) = (tap / inner.taps, inner.source(0, tap % inner.taps));
        let [entering, leaving] = [0, inner.input as i64].map(|source| {
            ((source - origin).max(0) as usize).div_ceil(inner.stride).min(inner.output)
        });
        for line in columns.start / inner.output..columns.end.div_ceil(inner.output) {
            let base = line * inner.output;
            let (first, end) =
                (columns.start.max(base + entering), columns.end.min(base + leaving));
            if let Some(start) = self.line_start(line, outer_tap).filter(|_| first < end) {
                let source = (origin + (start + (first - base) * inner.stride) as i64) as usize;
                recipe.add(
                    Stretch { columns: first - columns.start..end - columns.start, source },
                    inner.stride,
                );
            }
        }
        recipe.pad_to(columns.len());
        recipe
    }

    /// The start of the input's line for a line of the output and of the window, unless padding.
    fn line_start(&self, mut line: usize, mut tap: usize) -> Option<usize> {
        let (mut start, mut pitch) = (0, self.axes[0].input);
        for axis in &self.axes[1..] {
            let source = usize::try_from(axis.source(line % axis.output, tap % axis.taps)).ok();
            start += source.filter(|&source| source < axis.input)? * pitch;
            (line, tap, pitch) = (line / axis.output, tap / axis.taps, pitch * axis.input);
        }
        Some(start)
    }

    #[inline(always)]
    pub fn pack<E: Stored, V: Vectors<Number = E::Number>>(
        &self,
        vectors: V,
        input: Span,
        Area { rows, columns }: &Area,
        to: &mut [E::Number],
        pitch: usize,
    ) {
        // SAFETY: a convolution does not write its input.
        let input = unsafe { input.read::<E>(0..rows.end.div_ceil(self.taps) * self.channel) };

        for first in rows.clone().take(self.taps) {
            let Recipe { stretches, gaps, .. } = self.recipe(first % self.taps, columns);
            let (stretches, gaps) = (&stretches[..], &gaps[..]);
            for (row, channel) in (first..rows.end).step_by(self.taps).zip(first / self.taps..) {
                let (from, to) =
                    (&input[channel * self.channel..], &mut to[(row - rows.start) * pitch..]);
                for Stretch { columns, source } in stretches {
                    let (from, to) = (&from[*source..], &mut to[columns.clone()]);
                    match self.axes[0].stride {
                        1 => widen(vectors, &from[..to.len()], to),
                        stride => every(stride, from, to, E::widen),
                    }
                }
                for gap in gaps {
                    match &mut to[gap.clone()] {
                        [one] => *one = Zeroable::zeroed(),
                        several => several.fill(Zeroable::zeroed()),
                    }
                }
            }
        }
    }
}
