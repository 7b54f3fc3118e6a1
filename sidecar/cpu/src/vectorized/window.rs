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
use super::strided::{every, overlapping};
use crate::loops::widest;
use crate::run::{Outcome, cut, split};
use crate::span::Span;
use crate::workspace::{carve, room};

/// Few enough for an `f32` to hold their sum well.
const TAPS: usize = 64;
/// Places that a stride skips are totalled too, and then dropped.
const STRIDE: usize = 3;
const LEAST_LINE: usize = 4;
/// The rows whose totals go to the epilogue together.
const ROWS: usize = 1024;
const TAP_NS: f64 = 0.04;
const LINE_NS: f64 = 15.0;

/// A load, split into where each line starts and where each tap lies from there.
struct Taps {
    buffer: BufferId,
    lines: Walk,
    offsets: Vec<i64>,
    stride: i64,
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
        })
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
        let slides = (1..=STRIDE as i64).contains(&source.stride)
            && source.offsets.iter().all(|&offset| offset >= 0)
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
        room::<f32>(ROWS) + room::<f32>(STRIDE * ROWS) + self.epilogue.workspace_bytes()
    }

    pub(super) fn run(&self, buffers: Buffers) -> Outcome {
        let rows_in_task = buffers.run.grain(self.pieces(), self.cost_ns) * self.rows_together();
        buffers.run.pieces(self.rows, rows_in_task, &|rows| {
            // SAFETY: this task starts no other.
            let mut memory = unsafe { buffers.run.workspace() };
            let (totals, wide) = (carve(&mut memory, ROWS), carve(&mut memory, STRIDE * ROWS));
            let mut epilogue = self.epilogue.epilogue(buffers, memory, size_of::<f32>(), None);
            let mut weights = Weights { start: None, values: [1.0; TAPS] };
            for rows in split(rows, self.rows_together()) {
                for (line, places) in cut(rows.clone(), self.line) {
                    let to = &mut totals[line * self.line + places.start - rows.start..];
                    if let Some(taps) = &self.weights {
                        weights.fetch(buffers, taps, line);
                    }
                    self.slide(buffers, line, &places, &weights).total(
                        self.op,
                        &mut to[..places.len()],
                        wide,
                    );
                }
                epilogue(rows.into(), Span::of(totals));
            }
            Ok(())
        })
    }

    fn slide<'a>(
        &'a self,
        buffers: Buffers,
        line: usize,
        places: &Range<usize>,
        weights: &'a Weights,
    ) -> Slide<'a> {
        let Taps { buffer, lines, offsets, stride } = &self.source;
        let (stride, reach) = (*stride as usize, offsets[offsets.len() - 1] as usize);
        let start = lines.position(line) as usize + places.start * stride;
        let end = start + (places.len() - 1) * stride + reach + 1;
        // SAFETY: a buffer that is loaded along the columns is not stored by the same nest.
        let from = unsafe { buffers.span(*buffer).read(start..end) };
        Slide { from, stride, offsets, weights: &weights.values }
    }
}

/// Those of the latest line, which the next one usually shares.
struct Weights {
    start: Option<i64>,
    values: [f32; TAPS],
}

impl Weights {
    fn fetch(&mut self, buffers: Buffers, taps: &Taps, line: usize) {
        let start = taps.lines.position(line);
        if self.start.replace(start) != Some(start) {
            for (value, offset) in self.values.iter_mut().zip(&taps.offsets) {
                let at = (start + offset) as usize;
                // SAFETY: only this task could write it, in the epilogue.
                *value = unsafe { buffers.span(taps.buffer).read(at..at + 1) }[0];
            }
        }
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

/// Some windows of one line. The last offset is the greatest.
struct Slide<'a> {
    from: &'a [f32],
    stride: usize,
    offsets: &'a [i64],
    weights: &'a [f32],
}

impl Slide<'_> {
    fn total(&self, op: Combine, to: &mut [f32], wide: &mut [f32]) {
        widest(
            #[inline(always)]
            || {
                let totals = if self.stride == 1 {
                    &mut *to
                } else {
                    &mut wide[..(to.len() - 1) * self.stride + 1]
                };
                match op {
                    Combine::Max => {
                        self.fold(totals, f32::NEG_INFINITY, |most, x, _| greater(most, x))
                    }
                    _ => self.fold(totals, 0.0, |sum, x, weight| x.mul_add(weight, sum)),
                }
                if self.stride > 1 {
                    every(self.stride, wide, to, |total| total);
                }
            },
        );
    }

    #[inline(always)]
    fn fold(&self, totals: &mut [f32], identity: f32, combine: impl Fn(f32, f32, f32) -> f32) {
        match totals.len() {
            32.. => self.fold_lanes::<32>(totals, identity, combine),
            16.. => self.fold_lanes::<16>(totals, identity, combine),
            8.. => self.fold_lanes::<8>(totals, identity, combine),
            4.. => self.fold_lanes::<4>(totals, identity, combine),
            _ => self.fold_lanes::<1>(totals, identity, combine),
        }
    }

    #[inline(always)]
    fn fold_lanes<const LANES: usize>(
        &self,
        totals: &mut [f32],
        identity: f32,
        combine: impl Fn(f32, f32, f32) -> f32,
    ) {
        for start in overlapping(&(0..totals.len()), LANES) {
            let mut lanes = [identity; LANES];
            for (&offset, &weight) in self.offsets.iter().zip(self.weights) {
                let tap = &self.from[start + offset as usize..][..LANES];
                for lane in 0..LANES {
                    lanes[lane] = combine(lanes[lane], tap[lane], weight);
                }
            }
            totals[start..start + LANES].copy_from_slice(&lanes);
        }
    }
}

/// Keeps a NaN. The test for one does not wait for `most`, as it would in the plain maximum.
#[inline(always)]
fn greater(most: f32, x: f32) -> f32 {
    let ordered = if x > most { x } else { most };
    if x.is_nan() { x } else { ordered }
}
