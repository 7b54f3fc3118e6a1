//! The positions that an index goes through, as runs with one stride.

use std::ops::Range;

use smallvec::SmallVec;

/// Starting a run, and moving an element of one that is neither dense nor constant.
const RUN_NS: f64 = 4.0;
const STRIDED_NS: f64 = 0.5;
const DENSE_NS: f64 = 0.08;

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    stride: i64,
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

    pub fn stride(&self) -> i64 {
        self.inner.stride
    }

    /// A guess at the time to move one element.
    pub fn cost_ns(&self) -> f64 {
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

    /// Where these points lie, if they lie one after another.
    #[inline]
    pub fn dense(&self, points: &Range<usize>) -> Option<usize> {
        let in_one_run = || {
            self.outer.is_empty()
                || points.start % self.inner.extent + points.len() <= self.inner.extent
        };
        (self.stride() == 1 && in_one_run()).then(|| self.position(points.start) as usize)
    }

    /// Calls `visit` with each run: its points, counted from the first, and its first position.
    #[inline(always)]
    pub fn runs(&self, points: Range<usize>, mut visit: impl FnMut(Range<usize>, i64)) {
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
            visit(done..end, start + skipped as i64 * stride);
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
