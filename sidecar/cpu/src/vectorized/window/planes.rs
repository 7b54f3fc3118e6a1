//! Totals the windows at one place of several planes in each vector. The planes are turned on the
//! way in and out, which costs the same however short their lines are and however many the taps.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};
use pulp::{Simd, WithSimd};
use wavegate_wave::program::Combine;

use super::{Padding, Reduction, Taps, Window, is_ascending};
use crate::run::{Outcome, evenly_sized, piece};
use crate::simd::{self, Floats, MOST_LANES, Vectors};
use crate::span::Span;
use crate::vectorized::Buffers;
use crate::vectorized::nest::{Points, Walk};
use crate::vectorized::strided::overlapping;
use crate::workspace::{carve, room};

/// The positions of a plane that should be turned at once, and the most that may be.
const STAGED: usize = 1024;
const MOST_STAGED: usize = 8192;
/// The groups of planes that go through a band before the next band is laid out.
const GROUPS: usize = 4;
/// The windows that are totalled at once.
const TOGETHER: usize = 8;
/// Shorter lines would leave lanes empty if windows were totalled along them.
const LONG_LINE: usize = 16;
const TAP_NS: f64 = 0.015;
const TURN_NS: f64 = 0.12;

pub struct AcrossPlanes {
    taps: Taps,
    /// Where the source's first plane starts, and how far apart they lie.
    first: usize,
    pitch: usize,
    /// The position that each element of a plane has for the windows, and what lies between them.
    positions: Walk,
    elements: usize,
    filler: f32,
    planes: usize,
    /// The position of each place's window.
    windows: Walk,
    places: usize,
    /// The places in a band.
    band: usize,
}

impl AcrossPlanes {
    pub(super) fn new(reduction: &Reduction, padding: Option<&Padding>) -> Option<Self> {
        let Reduction { nest, source, ref offsets, .. } = *reduction;
        let (axes, reach) = (reduction.axes(source), *offsets.last()?);
        let (outer, pitch) = (1..=2).find_map(|inner| planes(&axes, inner, reach))?;
        let windows = Walk::new(0, axes[outer..].iter().copied());
        let [planes, places] =
            [&nest.rows[..outer], &nest.rows[outer..]].map(|it| it.iter().product());
        let (span, line) = (span(&windows, &(0..places), reach), nest.rows[axes.len() - 1]);
        let overlap = places * offsets.len() / span;
        let is_worthwhile = overlap >= 2 || overlap == 1 && line < LONG_LINE && places >= TOGETHER;
        let is_steady = |strides: &[i64]| strides[outer..axes.len()].iter().all(|&it| it == 0);
        let fits = planes >= MOST_LANES
            && reduction.weights.is_none_or(|weights| is_steady(&weights.index.strides));
        let unit = if axes.len() - outer == 1 { MOST_LANES } else { line };
        let band = band(&windows, places, unit, reach).filter(|_| is_worthwhile && fits)?;
        let window = Self {
            taps: reduction.taps(outer),
            first: source.index.offset as usize,
            pitch,
            positions: Walk::new(0, [(span, 1)].into_iter()),
            elements: span,
            filler: 0.0,
            planes,
            windows,
            places,
            band,
        };
        match padding {
            Some(padding) => window.padded(padding),
            None => Some(window),
        }
    }

    fn padded(self, padding: &Padding) -> Option<Self> {
        let Padding { source, first, count, ref places, filler } = *padding;
        let elements = count / self.planes;
        let fits = self.first == 0
            && count.is_multiple_of(self.planes)
            && places.repeats(elements, self.pitch as i64)
            && places.position(elements - 1) < self.pitch as i64;
        let (taps, positions) = (Taps { source, ..self.taps }, places.clone());
        fits.then_some(Self { taps, first, pitch: elements, positions, elements, filler, ..self })
    }

    fn reach(&self) -> usize {
        self.taps.offsets[self.taps.offsets.len() - 1]
    }

    /// The positions that a band's windows cover.
    fn staged(&self) -> usize {
        span(&self.windows, &(0..self.band), self.reach())
    }

    fn bands(&self) -> usize {
        self.places.div_ceil(self.band)
    }

    /// How many of a plane's elements lie before a position.
    fn elements_before(&self, position: usize) -> usize {
        let (mut low, mut high) = (0, self.elements);
        while low < high {
            let middle = low.midpoint(high);
            let is_before = (self.positions.position(middle) as usize) < position;
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}

/// If all but so many axes go evenly through planes that no window leaves, their number and pitch.
fn planes(axes: &[(usize, i64)], inner: usize, reach: usize) -> Option<(usize, usize)> {
    let (outer, inner) = axes.split_at(axes.len().checked_sub(inner)?);
    let pitch = Walk::new(0, outer.iter().copied()).only_stride()?;
    let last: i64 = inner.iter().map(|&(extent, stride)| (extent as i64 - 1) * stride).sum();
    (is_ascending(inner) && last + (reach as i64) < pitch).then_some((outer.len(), pitch as usize))
}

fn span(windows: &Walk, places: &Range<usize>, reach: usize) -> usize {
    (windows.position(places.end - 1) - windows.position(places.start)) as usize + reach + 1
}

/// The places to take at once, in whole units. Few should be read again for the next band.
fn band(windows: &Walk, places: usize, unit: usize, reach: usize) -> Option<usize> {
    let span = |units: usize| span(windows, &(0..places.min(units * unit)), reach);
    let most = STAGED.max(4 * reach).min(MOST_STAGED);
    let all = places.div_ceil(unit);
    let units = (1..=all).take_while(|&units| span(units) <= most).last().unwrap_or(1);
    (span(units) <= MOST_STAGED).then(|| places.min(evenly_sized(all, units) * unit))
}

impl Window for AcrossPlanes {
    fn cost_ns(&self) -> f64 {
        let turning = TURN_NS * (self.bands() * self.staged() + self.places) as f64;
        let totalling = TAP_NS * (self.places * self.taps.offsets.len()) as f64;
        self.planes as f64 * (turning + totalling) + self.taps.epilogue.cost_ns
    }

    fn pieces(&self) -> usize {
        self.planes.div_ceil(MOST_LANES) * self.bands()
    }

    fn workspace_bytes(&self) -> usize {
        let vectors = self.staged() + self.taps.offsets.len() + self.band + 1;
        let tables = room::<u32>(self.staged()) + room::<u32>(self.band + MOST_LANES);
        room::<[f32; MOST_LANES]>(vectors) + tables + self.taps.epilogue.workspace_bytes()
    }

    fn run(&self, buffers: Buffers) -> Outcome {
        let (run, pieces) = (buffers.run, self.pieces());
        run.pieces(pieces, run.grain(pieces, self.cost_ns()), &|pieces| {
            simd::arch().dispatch(Task { window: self, buffers, pieces });
            Ok(())
        })
    }
}

struct Task<'a> {
    window: &'a AcrossPlanes,
    buffers: Buffers<'a>,
    pieces: Range<usize>,
}

impl WithSimd for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { window, buffers, pieces } = self;
        // SAFETY: this task starts no other.
        let mut memory = unsafe { buffers.run.workspace() };
        let mut stage = Stage::new(window, Floats::new(simd), &mut memory);
        let totals = carve::<f32>(&mut memory, (window.band + 1) * MOST_LANES);
        let mut epilogue = window.taps.epilogue.epilogue(buffers, memory, size_of::<f32>(), None);
        let (groups, bands) = (window.planes.div_ceil(MOST_LANES), window.bands());
        for index in pieces {
            let some = piece(groups, GROUPS, index / (GROUPS * bands));
            let within = index - some.start * bands;
            let (band, group) = (within / some.len(), within % some.len());
            let places = piece(window.places, window.band, band);
            stage.lay_out(&places);
            let planes = piece(window.planes, MOST_LANES, some.start + group);
            for start in planes.clone().step_by(S::F32_LANES) {
                // The last planes are taken with some that have been done.
                let first = start.min(window.planes - S::F32_LANES);
                stage.total(buffers, first, totals);
                let (count, skipped) =
                    (first + S::F32_LANES - start, (start - first) * places.len());
                let point = start * window.places + places.start;
                let points = Points::lines(point, places.len(), count, window.places);
                epilogue(points, Span::of(&mut totals[skipped..]));
            }
        }
    }
}

/// A band of some planes, with a vector for each position.
struct Stage<'a, S: Simd> {
    window: &'a AcrossPlanes,
    vectors: Floats<S, f32>,
    staged: &'a mut [S::f32s],
    weights: &'a mut [S::f32s],
    places: Range<usize>,
    elements: Range<usize>,
    /// Where in `staged` each of the elements goes, and where each place's window starts.
    slots: &'a mut [u32],
    starts: &'a mut [u32],
}

impl<'a, S: Simd> Stage<'a, S> {
    #[inline(always)]
    fn new(window: &'a AcrossPlanes, vectors: Floats<S, f32>, memory: &mut &'a mut [u8]) -> Self {
        let (staged, weights) =
            (carve(memory, window.staged()), carve(memory, window.taps.offsets.len()));
        weights.fill(vectors.splat(1.0));
        let (slots, starts) =
            (carve(memory, window.staged()), carve(memory, window.band + MOST_LANES));
        Self { window, vectors, staged, weights, places: 0..0, elements: 0..0, slots, starts }
    }

    #[inline(always)]
    fn lay_out(&mut self, places: &Range<usize>) {
        if self.places == *places {
            return;
        }
        let window = self.window;
        let first = window.windows.position(places.start);
        let end = first as usize + span(&window.windows, places, window.reach());
        self.places = places.clone();
        self.elements = window.elements_before(first as usize)..window.elements_before(end);
        self.starts.fill(0);
        window.windows.tabulate(places, -first, self.starts);
        window.positions.tabulate(&self.elements, -first, self.slots);
        let last = self.starts.iter().fold(0, |last, &start| start.max(last));
        assert!(last as usize + window.reach() < self.staged.len());
        if self.elements.len() < end - first as usize {
            self.staged.fill(self.vectors.splat(window.filler));
        }
    }

    /// Leaves a row of totals for each plane from `first` on.
    #[inline(always)]
    fn total(&mut self, buffers: Buffers, first: usize, totals: &mut [f32]) {
        let (window, v) = (self.window, self.vectors.simd());
        let start = window.first + first * window.pitch;
        let end = start + (S::F32_LANES - 1) * window.pitch + self.elements.end;
        let source = buffers.span(window.taps.source);
        // SAFETY: a window is not made of a nest that stores to its source.
        let source = unsafe { source.read(start + self.elements.start..end) };
        let may_have_nan = self.turn_in(source);
        if let Some(weights) = &window.taps.weights {
            let table: &mut [f32] = cast_slice_mut(self.weights);
            for (lane, start) in weights.starts.each(first).take(S::F32_LANES).enumerate() {
                for (tap, weight) in weights.fetch(buffers, start).enumerate() {
                    table[tap * S::F32_LANES + lane] = weight;
                }
            }
        }
        match window.taps.op {
            Combine::Max if may_have_nan => self.fold(
                totals,
                f32::NEG_INFINITY,
                #[inline(always)]
                |most, x, _| simd::greater(v, most, x),
            ),
            Combine::Max => self.fold(
                totals,
                f32::NEG_INFINITY,
                #[inline(always)]
                |most, x, _| v.max_f32s(x, most),
            ),
            _ => self.fold(
                totals,
                0.0,
                #[inline(always)]
                |sum, x, weight| v.mul_add_e_f32s(x, weight, sum),
            ),
        }
    }

    /// Gives false only if there is no NaN.
    #[inline(always)]
    fn turn_in(&mut self, source: &[f32]) -> bool {
        let (vectors, pitch, slots) =
            (self.vectors, self.window.pitch, &self.slots[..self.elements.len()]);
        if slots.len() < S::F32_LANES {
            for (at, &slot) in slots.iter().enumerate() {
                let lanes = cast_slice_mut(std::slice::from_mut(&mut self.staged[slot as usize]));
                lanes
                    .iter_mut()
                    .zip(source[at..].iter().step_by(pitch))
                    .for_each(|(lane, &x)| *lane = x);
            }
            return true;
        }
        let mut sums = [vectors.splat(self.window.filler), Zeroable::zeroed()];
        for at in overlapping(&(0..slots.len()), S::F32_LANES) {
            let mut square = [S::f32s::zeroed(); MOST_LANES];
            simd::load_rows(vectors, &source[at..], pitch, &mut square[..S::F32_LANES]);
            simd::transpose::<Floats<S, f32>>(&mut square);
            let slots = &slots[at..][..S::F32_LANES];
            for lane in 0..S::F32_LANES {
                self.staged[slots[lane] as usize] = square[lane];
                sums[lane % 2] = vectors.add(sums[lane % 2], square[lane]);
            }
        }
        vectors.sum(vectors.add(sums[0], sums[1])).is_nan()
    }

    #[inline(always)]
    fn fold(
        &self,
        totals: &mut [f32],
        identity: f32,
        combine: impl Fn(S::f32s, S::f32s, S::f32s) -> S::f32s,
    ) {
        let (count, identity) = (self.places.len(), self.vectors.splat(identity));
        // A row's last vector goes past it, so the next row's first must come later.
        for at in (0..count.div_ceil(S::F32_LANES)).rev().map(|at| at * S::F32_LANES) {
            let mut square = [identity; MOST_LANES];
            for part in 0..S::F32_LANES.div_ceil(TOGETHER) {
                if at + part * TOGETHER >= count {
                    break;
                }
                let starts = &self.starts[at + part * TOGETHER..][..TOGETHER];
                let windows: [_; TOGETHER] = std::array::from_fn(|at| {
                    self.staged.as_ptr().wrapping_add(starts[at] as usize)
                });
                let mut made = [identity; TOGETHER];
                for (&offset, &weight) in self.window.taps.offsets.iter().zip(&*self.weights) {
                    for (total, window) in made.iter_mut().zip(windows) {
                        // SAFETY: `lay_out` has checked the greatest start with the greatest offset.
                        *total = combine(*total, unsafe { window.add(offset).read() }, weight);
                    }
                }
                square[part * TOGETHER..][..TOGETHER].copy_from_slice(&made);
            }
            simd::transpose::<Floats<S, f32>>(&mut square);
            simd::store_rows::<Floats<S, f32>>(&square[..S::F32_LANES], &mut totals[at..], count);
        }
    }
}
