//! A convolution's input as a matrix that is never written out: a row for each channel and tap of
//! the window, and a column for each place of the output.

use std::ops::Range;

use bytemuck::Zeroable;
use smallvec::SmallVec;
use wavegate_compiler::plan::Conv;

use super::operand::{Area, widen};
use super::simd::{Stored, Vectors};
use crate::span::Span;

/// One spatial axis.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    output: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
}

impl Axis {
    /// The input's coordinate, which is outside it in the padding.
    fn source(self, output: usize, tap: usize) -> i64 {
        (output * self.stride + tap * self.dilation) as i64 - self.pad as i64
    }
}

pub struct Patches {
    /// Innermost first.
    axes: Vec<Axis>,
    pub taps: usize,
    /// The elements in one channel of the input.
    pub channel: usize,
}

/// Neighbouring columns that read along one line of a channel.
struct Stretch {
    columns: Range<usize>,
    source: usize,
}

impl Patches {
    pub fn new(Conv { input, weights, output, window }: &Conv) -> Self {
        let axis = |axis: usize| Axis {
            input: input.1[axis + 2],
            output: output.1[axis + 2],
            taps: weights.1[axis + 2],
            stride: window.strides[axis],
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

    /// Where one tap finds these columns, counted from the first. The others are padding.
    fn stretches(&self, tap: usize, columns: &Range<usize>, found: &mut SmallVec<[Stretch; 16]>) {
        let inner = self.axes[0];
        found.clear();
        for line in columns.start / inner.output..columns.end.div_ceil(inner.output) {
            let Some(start) = self.line_start(line, tap / inner.taps) else { continue };
            let origin = inner.source(0, tap % inner.taps);
            let reaching = |source: i64| {
                ((source - origin).max(0) as usize).div_ceil(inner.stride).min(inner.output)
            };
            let base = line * inner.output;
            let first = columns.start.max(base + reaching(0));
            let end = columns.end.min(base + reaching(inner.input as i64));
            if first < end {
                let source = start + inner.source(first - base, tap % inner.taps) as usize;
                found.push(Stretch { columns: first - columns.start..end - columns.start, source });
            }
        }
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
        to[..(rows.len() - 1) * pitch + columns.len()].fill(Zeroable::zeroed());
        let mut stretches = SmallVec::new();
        for first in rows.clone().take(self.taps) {
            self.stretches(first % self.taps, columns, &mut stretches);
            for (row, channel) in (first..rows.end).step_by(self.taps).zip(first / self.taps..) {
                let (from, to) =
                    (&input[channel * self.channel..], &mut to[(row - rows.start) * pitch..]);
                for Stretch { columns, source } in &stretches {
                    let (from, to) = (&from[*source..], &mut to[columns.clone()]);
                    match self.axes[0].stride {
                        1 => widen(vectors, &from[..to.len()], to),
                        2 => every(2, from, to),
                        stride => every(stride, from, to),
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn every<E: Stored>(stride: usize, from: &[E], to: &mut [E::Number]) {
    let last = to.len() - 1;
    for (number, elements) in to.iter_mut().zip(from[..last * stride].chunks_exact(stride)) {
        *number = elements[0].widen();
    }
    to[last] = from[last * stride].widen();
}
