//! A convolution's input as a matrix that is never written out: a row for each channel and tap of
//! the window, and a column for each place of the output.

use std::ops::Range;

use bytemuck::Pod;
use wavegate_compiler::plan::Conv;

use super::operand::{Area, widen};
use crate::run::cut;
use crate::simd::{MOST_LANES, Stored, Vectors};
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
    #[inline(always)]
    pub fn source(self, output: usize, tap: usize) -> i64 {
        (output * self.stride + tap * self.dilation) as i64 - self.pad as i64
    }

    /// The whole strides from a window's first tap to its last.
    #[inline(always)]
    pub fn reach(self) -> usize {
        (self.taps - 1) * self.dilation / self.stride
    }

    /// Those of some outputs at which a tap is not in the padding.
    #[inline(always)]
    fn inside(self, tap: usize, outputs: &Range<usize>) -> Range<usize> {
        let reaching = |source: i64| {
            let output = ((source - self.source(0, tap)).max(0) as usize).div_ceil(self.stride);
            output.max(outputs.start).min(outputs.end)
        };
        reaching(0)..reaching(self.input as i64)
    }
}

pub struct Patches {
    /// Innermost first.
    pub axes: Vec<Axis>,
    pub taps: usize,
    /// The elements in one channel of the input.
    pub channel: usize,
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

    /// The start of the input's line for a line of the output and of the window, unless padding.
    #[inline(always)]
    pub fn line_start(&self, mut line: usize, mut tap: usize) -> Option<usize> {
        let (mut start, mut pitch) = (0, self.axes[0].input);
        for axis in &self.axes[1..] {
            let source = usize::try_from(axis.source(line % axis.output, tap % axis.taps)).ok();
            start += source.filter(|&source| source < axis.input)? * pitch;
            (line, tap, pitch) = (line / axis.output, tap / axis.taps, pitch * axis.input);
        }
        Some(start)
    }

    /// The part of a channel that the windows at some places lie in, unless they are a small part
    /// of it.
    pub fn read_for(&self, places: &Range<usize>) -> Range<usize> {
        let Some((outer, inner)) = self.axes.split_last() else { return 0..0 };
        let each: usize = inner.iter().map(|axis| axis.output).product();
        let edge = |place: usize, tap, past: i64| {
            let source = outer.source(place / each, tap) + past;
            source.clamp(0, outer.input as i64) as usize * (self.channel / outer.input)
        };
        let part = edge(places.start, 0, 0)..edge(places.end - 1, outer.taps - 1, 1);
        if part.len() <= 4 * places.len() * self.taps { part } else { 0..0 }
    }

    /// It may also write past the area's columns, within the pitch.
    #[inline(always)]
    pub fn pack<E: Stored, V: Vectors<Number = E::Number>>(
        &self,
        vectors: V,
        input: Span,
        area: &Area,
        to: &mut [E::Number],
        pitch: usize,
    ) {
        match self.axes[0].stride {
            1 => self.pack_by::<E, V, 1>(vectors, input, area, to, pitch),
            2 => self.pack_by::<E, V, 2>(vectors, input, area, to, pitch),
            _ => self.pack_by::<E, V, 0>(vectors, input, area, to, pitch),
        }
    }

    /// `STEP` is the innermost stride, or 0 for any.
    #[inline(always)]
    fn pack_by<E: Stored, V: Vectors<Number = E::Number>, const STEP: usize>(
        &self,
        vectors: V,
        input: Span,
        Area { rows, columns }: &Area,
        to: &mut [E::Number],
        pitch: usize,
    ) {
        // SAFETY: a convolution does not write its input.
        let input = unsafe { input.read::<E>(0..rows.end.div_ceil(self.taps) * self.channel) };
        let x = if STEP > 0 { Axis { stride: STEP, ..self.axes[0] } } else { self.axes[0] };
        let (to, whole) = (&mut to[..rows.len() * pitch], rows.len() / self.taps);
        for (line, places) in cut(columns.clone(), x.output) {
            let (mut channel, first_tap) = (rows.start / self.taps, rows.start % self.taps);
            let (mut outer_tap, mut tap) = (first_tap / x.taps, first_tap % x.taps);
            let mut start = self.line_start(line, outer_tap);
            let column = |place: usize| line * x.output + place - columns.start;
            for row in 0..rows.len().min(self.taps) {
                let mut filling = TapRows {
                    to: &mut to[row * pitch..],
                    count: whole + usize::from(whole * self.taps + row < rows.len()),
                    pitch: self.taps * pitch,
                    width: pitch,
                };
                let inside = start.map_or(places.end..places.end, |_| x.inside(tap, &places));
                filling.zero(column(places.start)..column(inside.start));
                if let Some(start) = start.filter(|_| !inside.is_empty()) {
                    let first =
                        channel * self.channel + start + x.source(inside.start, tap) as usize;
                    let columns = column(inside.start)..column(inside.end);
                    filling.copy::<E, V, STEP>(
                        vectors,
                        &input[first..],
                        [self.channel, x.stride],
                        columns,
                    );
                }
                filling.zero(column(inside.end)..column(places.end));
                tap += 1;
                if tap == x.taps {
                    (tap, outer_tap) = (0, outer_tap + 1);
                    if outer_tap * x.taps == self.taps {
                        (outer_tap, channel) = (0, channel + 1);
                    }
                    start = self.line_start(line, outer_tap);
                }
            }
        }
    }
}

/// The rows of one tap, a channel each. They are filled from left to right, so whole vectors may be
/// written where a row is wide enough.
struct TapRows<'a, N> {
    to: &'a mut [N],
    count: usize,
    pitch: usize,
    width: usize,
}

impl<N: Pod> TapRows<'_, N> {
    #[inline(always)]
    fn zero(&mut self, columns: Range<usize>) {
        for column in columns.step_by(MOST_LANES) {
            let length = self.width - column;
            for row in 0..self.count {
                match &mut self.to[row * self.pitch + column..][..length] {
                    wide if length >= MOST_LANES => wide[..MOST_LANES].fill(N::zeroed()),
                    narrow => narrow.fill(N::zeroed()),
                }
            }
        }
    }

    /// The elements of rows lie `channel` apart, and those of columns `stride` apart.
    #[inline(always)]
    fn copy<E: Stored<Number = N>, V: Vectors<Number = N>, const STEP: usize>(
        &mut self,
        vectors: V,
        from: &[E],
        [channel, stride]: [usize; 2],
        columns: Range<usize>,
    ) {
        let length = columns.len().next_multiple_of(MOST_LANES);
        let is_wide = STEP > 0
            && columns.start + length <= self.width
            && (self.count - 1) * self.pitch + self.width <= self.to.len();
        // The last channel may end too soon.
        let mut wide_rows = if is_wide { self.count } else { 0 };
        while wide_rows > 0 && (wide_rows - 1) * channel + length * STEP > from.len() {
            wide_rows -= 1;
        }
        for done in (0..length).step_by(MOST_LANES) {
            for row in 0..wide_rows {
                // SAFETY: the last of these rows has been checked, in both slices.
                let (elements, to) = unsafe {
                    let from = from.as_ptr().add(row * channel + done * STEP);
                    let to = self.to.as_mut_ptr().add(row * self.pitch + columns.start + done);
                    (&*from.cast::<[[E; STEP]; MOST_LANES]>(), &mut *to.cast::<[N; MOST_LANES]>())
                };
                let mut firsts = [E::zeroed(); MOST_LANES];
                for lane in 0..MOST_LANES {
                    firsts[lane] = elements[lane][0];
                }
                widen(vectors, &firsts, to);
            }
        }
        for row in wide_rows..self.count {
            let (from, to) =
                (&from[row * channel..], &mut self.to[row * self.pitch..][columns.clone()]);
            match stride {
                1 => widen(vectors, &from[..to.len()], to),
                _ => every(stride, from, to, E::widen),
            }
        }
    }
}
