//! The arithmetic over a tile, compiled for each width of SIMD.

use std::convert::identity;

use pulp::Arch;
use wavegate_wave::arithmetic::{self, Number, Visitor};
use wavegate_wave::program::{Combine, Op};
use wavegate_wave::{Dtype, with_number};

use crate::span::Span;
use crate::total::Totalled;

/// Runs `work`, which must be inlined always, with the widest SIMD that the CPU has. Without this
/// bound a closure would be called through a shim, which is compiled for the narrowest.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}

/// Asks for the cache line at any address, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// As [`prefetch`], but only into the second cache, which can wait for more lines at once.
#[inline(always)]
pub fn prefetch_far(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Sets so many elements of the first span from those of the arguments.
pub struct Map(Box<MapLoop>);
type MapLoop = dyn Fn(Span, [Span; 3], usize) + Send + Sync;

impl Map {
    pub fn new(op: Op, argument: Dtype, result: Dtype) -> Self {
        Self(arithmetic::visit(op, argument, result, Looping))
    }

    /// # Safety
    /// `to` is the caller's alone, and nothing writes the arguments.
    pub unsafe fn call(&self, to: Span, args: [Span; 3], count: usize) {
        self.0(to, args, count);
    }
}

/// The least that an elementary function costs. Every simple operation on floats costs less.
pub const FUNCTION_NS: f64 = 0.3;

/// A guess at the time that an operation takes on one element.
pub fn cost_ns(op: Op, argument: Dtype) -> f64 {
    use Op::*;
    match op {
        Exp | Expm1 | Log | Log1p | Erf | Tanh if argument == Dtype::F32 => FUNCTION_NS,
        Sin | Cos if argument == Dtype::F32 => 3.0 * FUNCTION_NS,
        Exp | Expm1 | Log | Log1p | Erf | Tanh | Sin | Cos | Tan | Asin | Acos | Atan | Sinh
        | Cosh => 10.0,
        Pow | Rem if argument.is_float() => 25.0,
        Pow | Div | Rem if argument.is_integer() => 4.0,
        Div | Sqrt | Cast => 0.035 * argument.bytes() as f64,
        _ => 0.01 * argument.bytes() as f64,
    }
}

struct Looping;

impl Visitor for Looping {
    type Output = Box<MapLoop>;

    fn unary<A: Number, R: Number>(
        self,
        function: impl Fn(A) -> R + Copy + Send + Sync + 'static,
    ) -> Box<MapLoop> {
        Box::new(move |to, [a, ..], count| {
            // SAFETY: as `Map::call` requires.
            let (to, a) = unsafe { (to.write::<R>(0..count), a.read::<A>(0..count)) };
            widest(
                #[inline(always)]
                move || {
                    for at in 0..to.len().min(a.len()) {
                        to[at] = function(a[at]);
                    }
                },
            );
        })
    }

    fn binary<A: Number, R: Number>(
        self,
        function: impl Fn(A, A) -> R + Copy + Send + Sync + 'static,
    ) -> Box<MapLoop> {
        Box::new(move |to, [a, b, _], count| {
            // SAFETY: as `Map::call` requires.
            let (to, a, b) =
                unsafe { (to.write::<R>(0..count), a.read::<A>(0..count), b.read::<A>(0..count)) };
            widest(
                #[inline(always)]
                move || {
                    for at in 0..to.len().min(a.len()).min(b.len()) {
                        to[at] = function(a[at], b[at]);
                    }
                },
            );
        })
    }

    fn select<A: Number>(self) -> Box<MapLoop> {
        Box::new(move |to, [choices, a, b], count| {
            // SAFETY: as `Map::call` requires.
            let (to, choices, a, b) = unsafe {
                (
                    to.write::<A>(0..count),
                    choices.read::<u8>(0..count),
                    a.read::<A>(0..count),
                    b.read::<A>(0..count),
                )
            };
            widest(
                #[inline(always)]
                move || {
                    for at in 0..to.len().min(choices.len()).min(a.len()).min(b.len()) {
                        to[at] = std::hint::select_unpredictable(choices[at] != 0, a[at], b[at]);
                    }
                },
            );
        })
    }
}

/// Combines each row of a tile, of so many rows and columns, into that row's total.
pub struct Fold(Box<FoldLoop>);
type FoldLoop = dyn Fn(Span, Span, usize, usize) + Send + Sync;

impl Fold {
    pub fn new(op: Combine, dtype: Dtype) -> Self {
        Self(with_number!(dtype, A => match op {
            Combine::Add => folding(A::plus, A::to_total, Number::plus),
            Combine::Mul => folding(A::times, identity, A::times),
            Combine::Max => folding(<A as Number>::maximum, identity, Number::maximum),
            Combine::Min => folding(<A as Number>::minimum, identity, Number::minimum),
        }))
    }

    /// # Safety
    /// `totals` is the caller's alone, and nothing writes `tile`.
    pub unsafe fn call(&self, totals: Span, tile: Span, rows: usize, columns: usize) {
        self.0(totals, tile, rows, columns);
    }
}

fn folding<A: Number, T: Number>(
    combine: impl Fn(A, A) -> A + Copy + Send + Sync + 'static,
    to_total: impl Fn(A) -> T + Copy + Send + Sync + 'static,
    accumulate: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
) -> Box<FoldLoop> {
    Box::new(move |totals, tile, rows, columns| {
        // SAFETY: as `Fold::call` requires.
        let (totals, tile) =
            unsafe { (totals.write::<T>(0..rows), tile.read::<A>(0..rows * columns)) };
        widest(
            #[inline(always)]
            move || {
                if columns == 1 {
                    for at in 0..totals.len().min(tile.len()) {
                        totals[at] = accumulate(totals[at], to_total(tile[at]));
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
