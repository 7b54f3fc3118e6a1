//! Reductions over a tile, compiled for each width of SIMD.

use std::convert::identity;

use bytemuck::{Zeroable, cast_slice};
use pulp::{Simd, WithSimd};
use wavegate_wave::arithmetic::Number;
use wavegate_wave::program::Combine;
use wavegate_wave::{Dtype, with_number};

use crate::loops::widest;
use crate::simd::{self, Floats, MOST_LANES, Stored};
use crate::span::Span;
use crate::total::Totalled;

/// Combines each row of a tile into that row's total.
pub struct Fold(Box<FoldLoop>);
type FoldLoop = dyn Fn(Span, Span, Grid) + Send + Sync;

#[derive(Clone, Copy)]
pub struct Grid {
    pub rows: usize,
    pub columns: usize,
    /// Whether the tile has a column after another, or else a row after another.
    pub by_column: bool,
}

impl Fold {
    pub fn new(op: Combine, dtype: Dtype) -> Self {
        let any = with_number!(dtype, A => match op {
            Combine::Add => folding(A::plus, A::to_total, Number::plus),
            Combine::Mul => folding(A::times, identity, A::times),
            Combine::Max => folding(<A as Number>::maximum, identity, Number::maximum),
            Combine::Min => folding(<A as Number>::minimum, identity, Number::minimum),
        });
        if dtype != Dtype::F32 || !matches!(op, Combine::Add | Combine::Max) {
            return Self(any);
        }
        let arch = simd::arch();
        Self(Box::new(move |totals, tile, grid| match grid {
            Grid { by_column: false, columns: MOST_LANES.., .. } => {
                arch.dispatch(Singles { op, totals, tile, grid })
            }
            _ => any(totals, tile, grid),
        }))
    }

    /// # Safety
    /// `totals` is the caller's alone, and nothing writes `tile`.
    pub unsafe fn call(&self, totals: Span, tile: Span, grid: Grid) {
        self.0(totals, tile, grid);
    }
}

fn folding<A: Number, T: Number>(
    combine: impl Fn(A, A) -> A + Copy + Send + Sync + 'static,
    to_total: impl Fn(A) -> T + Copy + Send + Sync + 'static,
    accumulate: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
) -> Box<FoldLoop> {
    Box::new(move |totals, tile, Grid { rows, columns, by_column }| {
        // SAFETY: as `Fold::call` requires.
        let (totals, tile) =
            unsafe { (totals.write::<T>(0..rows), tile.read::<A>(0..rows * columns)) };
        widest(
            #[inline(always)]
            move || {
                if by_column || columns == 1 {
                    for column in tile.chunks_exact(rows) {
                        for at in 0..totals.len().min(column.len()) {
                            totals[at] = accumulate(totals[at], to_total(column[at]));
                        }
                    }
                    return;
                }
                for (totals, rows) in totals.chunks_mut(ROWS).zip(tile.chunks(ROWS * columns)) {
                    for (total, folded) in totals.iter_mut().zip(fold_rows(rows, columns, combine))
                    {
                        *total = accumulate(*total, to_total(folded));
                    }
                }
            },
        );
    })
}

/// The sums or the maxima of rows of `f32` that fill a vector.
struct Singles {
    op: Combine,
    totals: Span,
    tile: Span,
    grid: Grid,
}

impl WithSimd for Singles {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, v: S) {
        // The last vector of a row overlaps the one before, which would matter to a sum.
        let new = simd::lanes(v, S::F32_LANES - self.grid.columns % S::F32_LANES..MOST_LANES);
        match self.op {
            Combine::Add => self.fold(
                v,
                new,
                #[inline(always)]
                |a, b| v.add_f32s(a, b),
                |total: f64, sum| total + f64::from(sum),
            ),
            _ => self.fold(
                v,
                simd::lanes(v, 0..MOST_LANES),
                #[inline(always)]
                |a, b| simd::greater(v, a, b),
                <f32 as Number>::maximum,
            ),
        }
    }
}

impl Singles {
    /// `kept` is the lanes of each row's last vector that count.
    #[inline(always)]
    fn fold<S: Simd, T: Number>(
        &self,
        v: S,
        kept: S::f32s,
        combine: impl Fn(S::f32s, S::f32s) -> S::f32s + Copy,
        accumulate: impl Fn(T, f32) -> T,
    ) {
        let (Grid { rows, columns, .. }, lanes) = (self.grid, S::F32_LANES);
        // SAFETY: as `Fold::call` requires.
        let (totals, tile) =
            unsafe { (self.totals.write::<T>(0..rows), self.tile.read::<f32>(0..rows * columns)) };
        let vectors = Floats::<S, f32>::new(v);
        let mut folded = [S::f32s::zeroed(); MOST_LANES];
        for (group, totals) in totals.chunks_mut(lanes).enumerate() {
            for (at, folded) in folded.iter_mut().enumerate().take(totals.len()) {
                let row = &tile[(group * lanes + at) * columns..][..columns];
                *folded = v.and_f32s(f32::load(vectors, &row[columns - lanes..]), kept);
                // Four at a time, so that each step does not wait for the one before.
                let mut fours = row.chunks_exact(4 * lanes);
                for four in &mut fours {
                    let mut loaded = [S::f32s::zeroed(); 4];
                    simd::load_rows(vectors, four, lanes, &mut loaded);
                    let [a, b, c, d] = loaded;
                    *folded = combine(*folded, combine(combine(a, b), combine(c, d)));
                }
                for other in fours.remainder().chunks_exact(lanes) {
                    *folded = combine(*folded, f32::load(vectors, other));
                }
            }
            // Each round halves the lanes that a row has, and the vectors too while there are several.
            let spread = totals.len().next_power_of_two();
            let mut count = spread;
            for _ in 0..lanes.ilog2() {
                let half = count / 2;
                count = half.max(1);
                for at in 0..count {
                    let [low, high] = simd::zip::<Floats<S, f32>>([folded[at], folded[at + half]]);
                    folded[at] = combine(low, high);
                }
            }
            let (results, step): (&[f32], _) = (cast_slice(&folded[..1]), lanes >> spread.ilog2());
            for (at, total) in totals.iter_mut().enumerate() {
                *total = accumulate(*total, results[at * step]);
            }
        }
    }
}

/// A row is folded in so many lanes side by side, which vectorises without reordering anything.
const LANES: usize = 16;
/// The rows whose lanes are then folded together.
const ROWS: usize = 8;

#[repr(align(64))]
struct Aligned<T>(T);

/// Folds each of up to [`ROWS`] rows.
#[inline(always)]
fn fold_rows<A: Number>(
    rows: &[A],
    columns: usize,
    combine: impl Fn(A, A) -> A + Copy,
) -> [A; ROWS] {
    let mut totals = [rows[0]; ROWS];
    let done = if columns < LANES {
        totals.iter_mut().zip(rows.chunks_exact(columns)).for_each(|(total, row)| *total = row[0]);
        1
    } else {
        let mut lanes = Aligned([[rows[0]; LANES]; ROWS]);
        for (lanes, row) in lanes.0.iter_mut().zip(rows.chunks_exact(columns)) {
            *lanes = fold_lanes(row.as_chunks().0, combine);
        }
        let eights = halve::<A, { 8 * ROWS }>(lanes.0.as_flattened(), combine);
        let fours = halve::<A, { 4 * ROWS }>(&eights.0, combine);
        totals = halve(&halve::<A, { 2 * ROWS }>(&fours.0, combine).0, combine).0;
        columns - columns % LANES
    };
    for (total, row) in totals.iter_mut().zip(rows.chunks_exact(columns)) {
        for &element in &row[done..] {
            *total = combine(*total, element);
        }
    }
    totals
}

#[inline(always)]
fn fold_lanes<A: Number>(row: &[[A; LANES]], combine: impl Fn(A, A) -> A) -> [A; LANES] {
    let mut lanes = row[0];
    // Four at a time, so that each step does not wait for the one before.
    let (fours, others) = row[1..].as_chunks::<4>();
    for [a, b, c, d] in fours {
        for lane in 0..LANES {
            let four = combine(combine(a[lane], b[lane]), combine(c[lane], d[lane]));
            lanes[lane] = combine(lanes[lane], four);
        }
    }
    for other in others {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], other[lane]);
        }
    }
    lanes
}

/// Combines each pair of neighbours.
#[inline(always)]
fn halve<A: Number, const HALF: usize>(
    lanes: &[A],
    combine: impl Fn(A, A) -> A,
) -> Aligned<[A; HALF]> {
    // Seeing through this, the compiler would narrow all the vectors to match the last.
    let pairs = &std::hint::black_box(lanes).as_chunks::<2>().0[..HALF];
    let mut half = Aligned([pairs[0][0]; HALF]);
    for (lane, &[a, b]) in half.0.iter_mut().zip(pairs) {
        *lane = combine(a, b);
    }
    half
}
