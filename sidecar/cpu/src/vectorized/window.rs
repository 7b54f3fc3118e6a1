//! A reduction over a few taps that slide along dense lines: pooling, or a depthwise convolution.
//! Neighbouring rows are totalled side by side, in registers. The rest of the nest is an epilogue.

use std::ops::Range;

use wavegate_compiler::fuse;
use wavegate_compiler::fuse::axes::indices_mut;
use wavegate_compiler::plan::{Access, BufferId, Nest, TermId, TermKind};
use wavegate_wave::Dtype;
use wavegate_wave::program::{Combine, Op};

use super::Buffers;
use super::nest::{TiledNest, Walk};
use crate::loops::widest;
use crate::run::{Outcome, cut, split};
use crate::span::Span;
use crate::workspace::{carve, room};

/// Few enough for an `f32` to hold their sum well.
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

/// A load, split into where each line starts and where each tap lies from there.
struct Taps {
    buffer: BufferId,
    lines: Walk,
    offsets: Vec<i64>,
    stride: i64,
    /// One past the greatest position.
    end: usize,
}

impl Taps {
    fn of(nest: &Nest, term: TermId) -> Option<Self> {
        let TermKind::Load(Access { buffer, index }) = &nest.terms[term.0].kind else {
            return None;
        };
        let axes: Vec<_> = nest.axes().into_iter().zip(index.strides.iter().copied()).collect();
        let (rows, columns) = axes.split_at(nest.rows.len());
        let (&(_, stride), lines) = rows.split_last().filter(|_| index.terms.is_empty())?;
        let taps = Walk::new(0, columns.iter().copied());
        Some(Self {
            buffer: *buffer,
            lines: Walk::new(index.offset, lines.iter().copied()),
            offsets: (0..nest.column_count()).map(|tap| taps.position(tap)).collect(),
            stride,
            end: index.range(&nest.axes()).1 as usize + 1,
        })
    }

    /// Loads the taps of the line at `start`.
    #[inline(always)]
    fn fetch(&self, buffers: Buffers, start: i64, values: &mut [f32]) {
        for (value, offset) in values.iter_mut().zip(&self.offsets) {
            let at = (start + offset) as usize;
            // SAFETY: only this task could write it, in the epilogue.
            *value = unsafe { buffers.span(self.buffer).read(at..at + 1) }[0];
        }
    }
}

pub struct Window {
    op: Combine,
    source: Taps,
    /// What a sum's taps are multiplied by. They are the same all along a line.
    weights: Option<Taps>,
    rows: usize,
    line: usize,
    epilogue: TiledNest,
    /// A guess at the time on one core.
    pub cost_ns: f64,
}

impl Window {
    pub fn new(nest: &Nest) -> Option<Self> {
        let mut reductions = nest.terms.iter().enumerate().filter_map(|(at, term)| {
            if let TermKind::Reduce(op, source) = term.kind { Some((at, op, source)) } else { None }
        });
        let ((at, op, source), line) = (reductions.next()?, *nest.rows.last()?);
        let fits = reductions.next().is_none()
            && nest.terms[at].dtype == Dtype::F32
            && nest.column_count() <= TAPS
            && line >= LEAST_LINE
            && !nest.stores.iter().any(|store| nest.follows_columns(&store.to.index));
        let (source, weights) = match (fits.then_some(op)?, &nest.terms[source.0].kind) {
            (Combine::Add, TermKind::Map(Op::Mul, args)) => {
                let (a, b) = (Taps::of(nest, args[0])?, Taps::of(nest, args[1])?);
                if a.stride == 0 { (b, Some(a)) } else { (a, Some(b)) }
            }
            (Combine::Add | Combine::Max, _) => (Taps::of(nest, source)?, None),
            _ => return None,
        };
        let reach = *source.offsets.last().filter(|&&reach| reach > 0)?;
        let slides = (1..=STRIDE as i64).contains(&source.stride)
            && source.offsets.iter().all(|offset| (0..=reach).contains(offset))
            && weights.as_ref().is_none_or(|weights| weights.stride == 0);
        let (epilogue, rows) = (slides.then(|| epilogue(nest, at))?, nest.row_count());
        let row_ns = TAP_NS * source.stride as f64 * source.offsets.len() as f64;
        let cost_ns = rows as f64 * (row_ns + LINE_NS / line as f64) + epilogue.cost_ns;
        Some(Self { op, source, weights, rows, line, epilogue, cost_ns })
    }

    /// Whole lines, if they are short.
    fn rows_together(&self) -> usize {
        if self.line < ROWS { ROWS - ROWS % self.line } else { ROWS }
    }

    /// The most workers that can share it.
    pub fn pieces(&self) -> usize {
        self.rows.div_ceil(self.rows_together())
    }

    pub fn workspace_bytes(&self) -> usize {
        room::<f32>(ROWS + LANES) + self.epilogue.workspace_bytes()
    }

    pub(super) fn run(&self, buffers: Buffers) -> Outcome {
        let rows_in_task = buffers.run.grain(self.pieces(), self.cost_ns) * self.rows_together();
        buffers.run.pieces(self.rows, rows_in_task, &|rows| {
            // SAFETY: this task starts no other.
            let mut memory = unsafe { buffers.run.workspace() };
            let totals = carve(&mut memory, ROWS + LANES);
            let mut epilogue = self.epilogue.epilogue(buffers, memory, size_of::<f32>(), None);
            for rows in split(rows, self.rows_together()) {
                match self.source.stride {
                    1 => self.total::<1>(buffers, &rows, totals),
                    2 => self.total::<2>(buffers, &rows, totals),
                    _ => self.total::<STRIDE>(buffers, &rows, totals),
                }
                epilogue(rows.into(), Span::of(totals));
            }
            Ok(())
        })
    }

    fn total<const STEP: usize>(&self, buffers: Buffers, rows: &Range<usize>, totals: &mut [f32]) {
        let source = buffers.span(self.source.buffer);
        let mut slide = Slide::<STEP> {
            op: self.op,
            // SAFETY: a buffer that is loaded along the columns is not stored by the same nest.
            from: unsafe { source.read(0..self.source.end) },
            offsets: &self.source.offsets,
            weights: [1.0; TAPS],
            totals,
            waiting: [Piece::default(); PIECES],
            count: 0,
        };
        let (first_line, mut fetched) = (rows.start / self.line, None);
        let mut weights = self.weights.as_ref().map(|taps| (taps, taps.lines.each(first_line)));
        widest(
            #[inline(always)]
            || {
                for (start, (line, places)) in
                    self.source.lines.each(first_line).zip(cut(rows.clone(), self.line))
                {
                    if let Some((taps, starts)) = &mut weights
                        && let Some(start) = starts.next()
                        && fetched.replace(start) != Some(start)
                    {
                        slide.flush();
                        taps.fetch(buffers, start, &mut slide.weights);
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

/// What a nest does with the reduction at `position`.
fn epilogue(nest: &Nest, position: usize) -> TiledNest {
    let mut rest = nest.clone();
    rest.terms[position].kind = TermKind::Product;
    rest.columns.clear();
    fuse::prune(&mut rest);
    indices_mut(&mut rest).for_each(|index| index.strides.truncate(nest.rows.len()));
    TiledNest::as_it_is(&rest)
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
    offsets: &'a [i64],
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
        let reach = self.offsets[self.offsets.len() - 1] as usize + LANES * STEP;
        if self.waiting.iter().any(|piece| piece.from + reach > self.from.len()) {
            return self.fold_at_the_end(identity, combine);
        }
        let mut totals = [[identity; LANES]; PIECES];
        for (&offset, &weight) in self.offsets.iter().zip(&self.weights) {
            for (totals, piece) in totals.iter_mut().zip(&self.waiting) {
                let first = self.from.as_ptr().wrapping_add(piece.from + offset as usize);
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
                    let tap = self.from.get(piece.from + lane * STEP + offset as usize);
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
