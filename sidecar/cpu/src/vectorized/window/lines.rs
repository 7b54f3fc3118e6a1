//! Totals the windows at neighbouring places of a dense line in each vector.

use std::ops::Range;

use wavegate_wave::program::Combine;

use super::{Reduction, Taps, Window};
use crate::loops::widest;
use crate::run::{Outcome, cut, split};
use crate::span::Span;
use crate::vectorized::Buffers;
use crate::vectorized::nest::Walk;
use crate::workspace::{carve, room};

/// With more, the taps of neighbouring pieces would not stay in the cache.
const TAPS: usize = 64;
/// Places that a stride skips are loaded too.
const STRIDE: usize = 3;
const LEAST_LINE: usize = 4;
/// The rows whose totals go to the epilogue together.
const ROWS: usize = 1024;
/// A piece is so many neighbouring rows of a line, and a few are totalled at once.
const LANES: usize = 16;
const PIECES: usize = 4;
const TAP_NS: f64 = 0.04;
const LINE_NS: f64 = 5.0;

pub struct AlongLines {
    taps: Taps,
    /// Where each line's first window starts, and how far apart the others lie.
    lines: Walk,
    stride: usize,
    /// One past the source's greatest position.
    end: usize,
    rows: usize,
    line: usize,
}

impl AlongLines {
    pub(super) fn new(reduction: &Reduction) -> Option<Self> {
        let Reduction { nest, source, ref offsets, .. } = *reduction;
        let axes = reduction.axes(source);
        let (&(line, stride), lines) = axes.split_last()?;
        let fits =
            offsets.len() <= TAPS && line >= LEAST_LINE && (1..=STRIDE as i64).contains(&stride);
        fits.then(|| Self {
            taps: reduction.taps(lines.len()),
            lines: Walk::of(&source.index, &nest.rows[..lines.len()]),
            stride: stride as usize,
            end: source.index.range(&nest.axes()).1 as usize + 1,
            rows: nest.row_count(),
            line,
        })
    }

    /// Whole lines, if they are short.
    fn rows_together(&self) -> usize {
        if self.line < ROWS { ROWS - ROWS % self.line } else { ROWS }
    }

    fn total<const STEP: usize>(&self, buffers: Buffers, rows: &Range<usize>, totals: &mut [f32]) {
        let source = buffers.span(self.taps.source);
        let mut slide = Slide::<STEP> {
            op: self.taps.op,
            // SAFETY: a buffer that is loaded along the columns is not stored by the same nest.
            from: unsafe { source.read(0..self.end) },
            offsets: &self.taps.offsets,
            weights: [1.0; TAPS],
            totals,
            waiting: [Piece::default(); PIECES],
            count: 0,
        };
        let (first_line, mut fetched) = (rows.start / self.line, None);
        let mut weights = self.taps.weights.as_ref().map(|it| (it, it.starts.each(first_line)));
        widest(
            #[inline(always)]
            || {
                for (start, (line, places)) in
                    self.lines.each(first_line).zip(cut(rows.clone(), self.line))
                {
                    if let Some((weights, starts)) = &mut weights
                        && let Some(start) = starts.next()
                        && fetched.replace(start) != Some(start)
                    {
                        slide.flush();
                        let new = weights.fetch(buffers, start);
                        slide.weights.iter_mut().zip(new).for_each(|(to, weight)| *to = weight);
                    }
                    for place in places.step_by(LANES) {
                        let to = line * self.line + place - rows.start;
                        slide.push(Piece { from: start as usize + place * STEP, to });
                    }
                }
                slide.flush();
            },
        );
    }
}

impl Window for AlongLines {
    fn cost_ns(&self) -> f64 {
        let row_ns = TAP_NS * (self.stride * self.taps.offsets.len()) as f64;
        self.rows as f64 * (row_ns + LINE_NS / self.line as f64) + self.taps.epilogue.cost_ns
    }

    fn pieces(&self) -> usize {
        self.rows.div_ceil(self.rows_together())
    }

    fn workspace_bytes(&self) -> usize {
        room::<f32>(ROWS + LANES) + self.taps.epilogue.workspace_bytes()
    }

    fn run(&self, buffers: Buffers) -> Outcome {
        let rows_in_task = buffers.run.grain(self.pieces(), self.cost_ns()) * self.rows_together();
        buffers.run.pieces(self.rows, rows_in_task, &|rows| {
            // SAFETY: this task starts no other.
            let mut memory = unsafe { buffers.run.workspace() };
            let totals = carve(&mut memory, ROWS + LANES);
            let mut epilogue = self.taps.epilogue.epilogue(buffers, memory, size_of::<f32>(), None);
            for rows in split(rows, self.rows_together()) {
                match self.stride {
                    1 => self.total::<1>(buffers, &rows, totals),
                    2 => self.total::<2>(buffers, &rows, totals),
                    _ => self.total::<STRIDE>(buffers, &rows, totals),
                }
                epilogue(rows.into(), Span::of(totals));
            }
            Ok(())
        })
    }
}

/// Where a piece's first window starts, and where its first total goes. Lanes past the end of its
/// line are totalled too, and the next piece overwrites them.
#[derive(Clone, Copy, Default)]
struct Piece {
    from: usize,
    to: usize,
}

/// Totals windows that lie `STEP` apart.
struct Slide<'a, const STEP: usize> {
    op: Combine,
    from: &'a [f32],
    /// None is negative, and the last is the greatest.
    offsets: &'a [usize],
    weights: [f32; TAPS],
    totals: &'a mut [f32],
    waiting: [Piece; PIECES],
    count: usize,
}

impl<const STEP: usize> Slide<'_, STEP> {
    #[inline(always)]
    fn push(&mut self, piece: Piece) {
        self.waiting[self.count] = piece;
        self.count += 1;
        if self.count == PIECES {
            self.flush();
        }
    }

    #[inline(always)]
    fn flush(&mut self) {
        match self.op {
            _ if self.count == 0 => {}
            Combine::Max => self.fold(f32::NEG_INFINITY, |most, x, _| greater(most, x)),
            _ => self.fold(0.0, |sum, x, weight| x.mul_add(weight, sum)),
        }
        self.count = 0;
    }

    #[inline(always)]
    fn fold(&mut self, identity: f32, combine: impl Fn(f32, f32, f32) -> f32 + Copy) {
        let reach = self.offsets[self.offsets.len() - 1] + LANES * STEP;
        if self.waiting.iter().any(|piece| piece.from + reach > self.from.len()) {
            return self.fold_at_the_end(identity, combine);
        }
        let mut totals = [[identity; LANES]; PIECES];
        for (&offset, &weight) in self.offsets.iter().zip(&self.weights) {
            for (totals, piece) in totals.iter_mut().zip(&self.waiting) {
                let first = self.from.as_ptr().wrapping_add(piece.from + offset);
                // SAFETY: the piece's reach has been checked.
                let tap = unsafe { first.cast::<[[f32; STEP]; LANES]>().read() };
                for lane in 0..LANES {
                    totals[lane] = combine(totals[lane], tap[lane][0], weight);
                }
            }
        }
        for (totals, piece) in totals.iter().zip(&self.waiting).take(self.count) {
            self.totals[piece.to..][..LANES].copy_from_slice(totals);
        }
    }

    /// Leaves out the taps of spare lanes that lie past the source.
    #[inline(always)]
    fn fold_at_the_end(&mut self, identity: f32, combine: impl Fn(f32, f32, f32) -> f32) {
        for piece in &self.waiting[..self.count] {
            for (lane, total) in self.totals[piece.to..][..LANES].iter_mut().enumerate() {
                *total = identity;
                for (&offset, &weight) in self.offsets.iter().zip(&self.weights) {
                    let tap = self.from.get(piece.from + lane * STEP + offset);
                    *total = tap.map_or(*total, |&x| combine(*total, x, weight));
                }
            }
        }
    }
}

/// Keeps a NaN. The test for one does not wait for `most`, as it would in the plain maximum.
#[inline(always)]
fn greater(most: f32, x: f32) -> f32 {
    let ordered = if x > most { x } else { most };
    if x.is_nan() { x } else { ordered }
}
