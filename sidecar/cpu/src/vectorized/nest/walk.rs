//! The positions that an index goes through, as runs with one stride.

use std::ops::Range;

use smallvec::SmallVec;
use wavegate_compiler::plan::Index;

use crate::ahead::Region;
use crate::run::split;
use crate::span::Span;

/// Starting a run, and moving an element of one that is neither dense nor constant.
const RUN_NS: f64 = 4.0;
const STRIDED_NS: f64 = 0.5;
const DENSE_NS: f64 = 0.08;
/// A run up to this long is moved together with its neighbours, if it has as many.
const NARROW: usize = 8;

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    stride: i64,
}

/// Lines of neighbouring points, each `pitch` after the last.
#[derive(Clone, Copy, Default)]
pub struct Points {
    first: usize,
    length: usize,
    lines: usize,
    pitch: usize,
}

impl From<Range<usize>> for Points {
    fn from(range: Range<usize>) -> Self {
        Self { first: range.start, length: range.len(), lines: 1, pitch: 0 }
    }
}

impl Points {
    pub fn lines(first: usize, length: usize, lines: usize, pitch: usize) -> Self {
        if length == pitch {
            (first..first + lines * length).into()
        } else {
            Self { first, length, lines, pitch }
        }
    }

    pub fn first(self) -> usize {
        self.first
    }

    pub fn count(self) -> usize {
        self.lines * self.length
    }

    pub fn each_line(self) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.lines).map(move |line| self.first + line * self.pitch);
        starts.map(move |start| start..start + self.length)
    }

    /// Cuts them into tiles of so many at most. Short lines go together, though they must then be
    /// copied, to share the cost of each instruction.
    pub fn tiles(self, most: usize) -> impl Iterator<Item = Self> {
        let together = if 3 * self.length <= most { most / self.length } else { 1 };
        split(0..self.lines, together).flat_map(move |lines| {
            let first = self.first + lines.start * self.pitch;
            split(first..first + self.length, most).map(move |line| Self {
                first: line.start,
                length: line.len(),
                lines: lines.len(),
                pitch: self.pitch,
            })
        })
    }
}

#[derive(Clone)]
pub struct Walk {
    offset: i64,
    inner: Axis,
    /// Innermost first.
    outer: SmallVec<[Axis; 3]>,
}

impl Walk {
    /// `axes` are extents and strides, outermost first.
    pub fn new(offset: i64, axes: impl DoubleEndedIterator<Item = (usize, i64)>) -> Self {
        let mut joined = SmallVec::<[Axis; 4]>::new();
        for (extent, stride) in axes.rev().filter(|&(extent, _)| extent > 1) {
            match joined.last_mut() {
                Some(last) if last.stride * last.extent as i64 == stride => last.extent *= extent,
                _ => joined.push(Axis { extent, stride }),
            }
        }
        let inner = joined.first().copied().unwrap_or(Axis { extent: 1, stride: 1 });
        Self { offset, inner, outer: joined.into_iter().skip(1).collect() }
    }

    /// An index over its first axes, without its terms.
    pub fn of(index: &Index, axes: &[usize]) -> Self {
        Self::new(index.offset, axes.iter().copied().zip(index.strides.iter().copied()))
    }

    /// Where an index starts, if it goes through neighbouring elements in order.
    pub fn dense_start(index: &Index, axes: &[usize]) -> Option<usize> {
        let points = 0..axes.iter().product();
        Self::of(index, axes).dense(points.into()).filter(|_| index.terms.is_empty())
    }

    pub fn stride(&self) -> i64 {
        self.inner.stride
    }

    /// The points in a run.
    pub fn run_length(&self) -> usize {
        self.inner.extent
    }

    /// The stride, if all the points are one run.
    pub fn only_stride(&self) -> Option<i64> {
        (self.outer.is_empty() && self.inner.extent > 1).then_some(self.inner.stride)
    }

    pub fn is_narrow(&self) -> bool {
        self.inner.extent < NARROW && self.outer.first().is_some_and(|next| next.extent >= NARROW)
    }

    /// Where each of several runs starts, and their length.
    pub fn of_runs(&self) -> (Self, usize) {
        let (inner, outer) = (self.outer[0], self.outer[1..].into());
        (Self { offset: self.offset, inner, outer }, self.inner.extent)
    }

    /// Whether each `period` of points lies as the one before does, but `pitch` further on.
    pub fn repeats(&self, period: usize, pitch: i64) -> bool {
        let mut before = 1;
        std::iter::once(&self.inner).chain(&self.outer).all(|&Axis { extent, stride }| {
            let step = before;
            before *= extent;
            let keeps_pace = stride as i128 * period as i128 == pitch as i128 * step as i128;
            period.is_multiple_of(before) || before > period && keeps_pace
        })
    }

    /// Writes the positions of some points, plus `shift`, which must leave them small.
    #[inline(always)]
    pub fn tabulate(&self, points: &Range<usize>, shift: i64, table: &mut [u32]) {
        self.runs_along(points.clone(), 0, &mut |run, start| {
            let (start, stride) = ((start + shift) as u32, self.inner.stride as u32);
            table[run].iter_mut().zip(0..).for_each(|(to, step)| *to = start + step * stride);
        });
    }

    pub fn is_constant(&self) -> bool {
        self.outer.is_empty() && (self.inner.stride == 0 || self.inner.extent == 1)
    }

    /// A guess at the time to move one element.
    pub fn cost_ns(&self) -> f64 {
        if self.is_narrow() {
            return STRIDED_NS + RUN_NS / self.outer[0].extent as f64;
        }
        let each = if matches!(self.stride(), 0 | 1) { DENSE_NS } else { STRIDED_NS };
        let lines = if self.stride().abs() >= 16 { 2.0 } else { 1.0 };
        each * lines + RUN_NS / self.inner.extent as f64
    }

    #[inline]
    pub fn position(&self, point: usize) -> i64 {
        let (mut position, mut rest) = (self.offset, point);
        let mut last = self.inner;
        for &axis in &self.outer {
            position += (rest % last.extent) as i64 * last.stride;
            (rest, last) = (rest / last.extent, axis);
        }
        position + rest as i64 * last.stride
    }

    /// The positions from a point on.
    #[inline(always)]
    pub fn each(&self, first: usize) -> impl Iterator<Item = i64> {
        let (mut position, mut left_in_run) = (0, 0);
        (first..).map(move |point| {
            position += self.inner.stride;
            if left_in_run == 0 {
                position = self.position(point);
                left_in_run = self.inner.extent - point % self.inner.extent;
            }
            left_in_run -= 1;
            position
        })
    }

    /// Where these points lie, if they lie one after another.
    #[inline]
    pub fn dense(&self, points: Points) -> Option<usize> {
        let in_one_run = || {
            self.outer.is_empty()
                || points.first % self.inner.extent + points.length <= self.inner.extent
        };
        let is_dense = self.stride() == 1 && points.lines == 1 && in_one_run();
        is_dense.then(|| self.position(points.first) as usize)
    }

    /// About where some points lie in a buffer, if their lines are nearly dense.
    pub fn region(&self, buffer: Span, width: usize, points: Points) -> Option<Region> {
        let first = (self.stride() == 1).then(|| self.position(points.first))?;
        let span =
            usize::try_from(self.position(points.first + points.length - 1) + 1 - first).ok()?;
        let next =
            if points.lines > 1 { self.position(points.first + points.pitch) } else { first };
        (span <= 2 * points.length).then(|| Region {
            address: buffer.address() + first as usize * width,
            count: if next == first { 1 } else { points.lines },
            bytes: span * width,
            pitch: (next - first) as isize * width as isize,
            is_written: false,
        })
    }

    /// How far apart the lines lie, if each is one run and they are evenly spaced.
    #[inline]
    fn line_stride(&self, points: Points) -> Option<i64> {
        let (mut first, mut pitch, mut reach) = (points.first, points.pitch, points.length - 1);
        for &Axis { extent, stride } in std::iter::once(&self.inner).chain(&self.outer) {
            let room = (extent - first % extent).checked_sub(reach + 1)?;
            if pitch % extent != 0 {
                return (pitch * (points.lines - 1) <= room).then_some(pitch as i64 * stride);
            }
            (first, pitch, reach) = (first / extent, pitch / extent, 0);
        }
        None
    }

    /// Calls `visit` with each run: its points, counted from the first, and its first position.
    #[inline(always)]
    pub fn runs(&self, points: Points, mut visit: impl FnMut(Range<usize>, i64)) {
        if points.lines > 1
            && let Some(line_stride) = self.line_stride(points)
        {
            let start = self.position(points.first);
            for line in 0..points.lines {
                let done = line * points.length;
                visit(done..done + points.length, start + line as i64 * line_stride);
            }
            return;
        }
        for (line, along) in points.each_line().enumerate() {
            self.runs_along(along, line * points.length, &mut visit);
        }
    }

    /// `before` is the count of the points that came earlier.
    #[inline(always)]
    fn runs_along(
        &self,
        points: Range<usize>,
        before: usize,
        visit: &mut impl FnMut(Range<usize>, i64),
    ) {
        let Axis { extent, stride } = self.inner;
        let (mut skipped, mut rest) = (points.start % extent, points.start / extent);
        let mut start = self.offset;
        let mut coordinates = SmallVec::<[usize; 8]>::new();
        for axis in &self.outer {
            coordinates.push(rest % axis.extent);
            start += (rest % axis.extent) as i64 * axis.stride;
            rest /= axis.extent;
        }
        let mut done = 0;
        while done < points.len() {
            let end = points.len().min(done + extent - skipped);
            visit(before + done..before + end, start + skipped as i64 * stride);
            (done, skipped) = (end, 0);
            for (coordinate, axis) in coordinates.iter_mut().zip(&self.outer) {
                *coordinate += 1;
                start += axis.stride;
                if *coordinate < axis.extent {
                    break;
                }
                *coordinate = 0;
                start -= axis.stride * axis.extent as i64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cover_tiles_of_lines_in_order() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..5000 {
            let axes: Vec<_> = (0..3).map(|_| (rng.usize(1..=6), rng.i64(-2..=9))).collect();
            let (walk, count) = (
                Walk::new(7, axes.iter().copied()),
                axes.iter().map(|axis| axis.0).product::<usize>(),
            );
            let (first, pitch) = (rng.usize(..count), rng.usize(1..=12));
            let length = rng.usize(1..=pitch.min(count - first));
            let lines = rng.usize(1..=(count - first - length) / pitch + 1);
            let mut found = Vec::new();
            for tile in Points::lines(first, length, lines, pitch).tiles(rng.usize(1..40)) {
                let before = found.len();
                walk.runs(tile, |run, start| {
                    assert_eq!(before + run.start, found.len());
                    found.extend((0..run.len() as i64).map(|step| start + step * walk.stride()));
                });
            }
            let points = (0..lines * length).map(|at| first + at / length * pitch + at % length);
            assert_eq!(found, points.map(|point| walk.position(point)).collect::<Vec<_>>());
        }
    }
}
