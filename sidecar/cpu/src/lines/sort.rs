//! Stable sorts and top-k. An element becomes an entry: a key that orders as the element does,
//! above its place in the line. Entries all differ, so any way of ordering them is stable.

use std::ops::Range;

use parking_lot::Mutex;
use wavegate_compiler::plan::Lines;
use wavegate_wave::arithmetic::Number;
use wavegate_wave::{Dtype, Scalar};

use super::first;
use crate::loops::widest;
use crate::run::{Outcome, Run, TASK_ELEMENTS, split};
use crate::span::{Span, with_width};

type Entry = u128;

/// The most entries that a worker orders in memory of its own, without a look at the stop flag.
const OWN_ENTRIES: usize = 1 << 14;
/// The elements that are compared with the worst kept one together.
const SIEVE: usize = 64;
/// The elements of a long line that one task selects from.
const PART_ELEMENTS: usize = 8 * TASK_ELEMENTS;

#[derive(Clone, Copy)]
pub struct Order {
    pub dtype: Dtype,
    pub lines: Lines,
    pub keep: usize,
    pub descending: bool,
}

/// Four different buffers.
pub struct Sort {
    pub order: Order,
    pub source: Span,
    pub values: Span,
    pub origins: Span,
    pub workspace: Span,
}

impl Order {
    /// Whether a line's entries, or all that selecting from it holds, fit a worker's own memory.
    fn is_selection(self) -> bool {
        self.lines.length.min(2 * self.keep) <= OWN_ENTRIES
    }

    pub fn workspace_bytes(self) -> usize {
        if self.is_selection() { 0 } else { self.lines.length * size_of::<Entry>() }
    }

    /// A guess at the time on one core.
    pub fn cost_ns(self) -> f64 {
        let Lines { outer, length, inner } = self.lines;
        let entries = length.min(self.keep * (1 + (length / self.keep).ilog2() as usize));
        let ordering = entries as f64 * 2.0 * f64::from(4 + self.keep.ilog2());
        (outer * inner) as f64 * (60.0 + 0.3 * length as f64 + ordering)
    }
}

impl Sort {
    pub fn run(&self, run: &Run) -> Outcome {
        with_width!(self.order.dtype.bytes(), Bits => self.run_as::<Bits>(run))
    }

    fn run_as<B: Number>(&self, run: &Run) -> Outcome {
        let Order { lines, keep, .. } = self.order;
        // SAFETY: the step only reads its source.
        let source = unsafe { self.source.read::<B>(0..lines.outer * lines.length * lines.inner) };
        let keys = Keys::new(self.order);
        let line = |index| Line {
            elements: &source[first(lines, lines.length, index)..],
            stride: lines.inner,
            keys,
        };
        if self.order.is_selection() {
            return run.pieces(
                lines.outer * lines.inner,
                TASK_ELEMENTS.div_ceil(lines.length),
                &|indices| {
                    let mut best = Vec::new();
                    for index in indices {
                        line(index).best(run, lines.length, keep, &mut best)?;
                        self.put(&line(index), index, 0, &best);
                    }
                    Ok(())
                },
            );
        }
        (0..lines.outer * lines.inner)
            .try_for_each(|index| self.sort_long(run, &line(index), index))
    }

    fn sort_long<B: Number>(&self, run: &Run, line: &Line<B>, index: usize) -> Outcome {
        let Order { lines, keep, .. } = self.order;
        run.pieces(lines.length, TASK_ELEMENTS, &|places| {
            // SAFETY: the pieces do not meet.
            let entries = unsafe { self.workspace.write::<Entry>(places.clone()) };
            entries.iter_mut().zip(places).for_each(|(entry, place)| *entry = line.entry(place));
            Ok(())
        })?;
        // SAFETY: the tasks above have ended.
        let entries = unsafe { self.workspace.write::<Entry>(0..lines.length) };
        quicksort(run, entries, keep)?;
        run.pieces(keep, TASK_ELEMENTS, &|ranks| {
            self.put(line, index, ranks.start, &entries[ranks]);
            Ok(())
        })
    }

    /// Writes entries to the results of the line at `index`, from `rank` on.
    fn put<B: Number>(&self, line: &Line<B>, index: usize, rank: usize, entries: &[Entry]) {
        let Order { lines, keep, .. } = self.order;
        let start = first(lines, keep, index) + rank * lines.inner;
        for (&entry, at) in entries.iter().zip((start..).step_by(lines.inner)) {
            let place = entry as u64 as usize;
            // SAFETY: each rank of each line belongs to one task.
            unsafe {
                self.values.write::<B>(at..at + 1)[0] = line.elements[place * line.stride];
                self.origins.write::<i64>(at..at + 1)[0] = place as i64;
            }
        }
    }
}

/// Turns an element's bits into a number that orders as the element should.
#[derive(Clone, Copy)]
struct Keys {
    /// The sign bit, or 0.
    sign: u64,
    /// The bits of infinity, or 0 for an integer.
    infinity: u64,
    flip: u64,
}

impl Keys {
    fn new(Order { dtype, descending, .. }: Order) -> Self {
        let is_signed = dtype.is_float() || dtype.is_signed_integer();
        let infinity = Scalar::from_f64(dtype, f64::INFINITY).bits();
        Self {
            sign: u64::from(is_signed) << (8 * dtype.bytes() - 1),
            infinity: if dtype.is_float() { infinity } else { 0 },
            flip: if descending { u64::MAX } else { 0 },
        }
    }

    #[inline(always)]
    fn of(self, bits: u64) -> u64 {
        let size = bits & !self.sign;
        let number = if bits == size { self.sign + size } else { self.sign - size };
        let float = if size > self.infinity { u64::MAX } else { number };
        (if self.infinity == 0 { bits ^ self.sign } else { float }) ^ self.flip
    }
}

struct Line<'a, B> {
    elements: &'a [B],
    stride: usize,
    keys: Keys,
}

impl<B: Number> Line<'_, B> {
    #[inline(always)]
    fn entry(&self, place: usize) -> Entry {
        Entry::from(self.keys.of(self.elements[place * self.stride].to_word())) << 64
            | place as Entry
    }

    /// Leaves the line's first `keep` entries in `best`, in order.
    fn best(&self, run: &Run, length: usize, keep: usize, best: &mut Vec<Entry>) -> Outcome {
        best.clear();
        if length <= PART_ELEMENTS {
            self.select(0..length, keep, best);
        } else {
            let shared = Mutex::new(&mut *best);
            run.pieces(length, PART_ELEMENTS, &|places| {
                let mut own = Vec::new();
                self.select(places, keep, &mut own);
                let mut shared = shared.lock();
                shared.append(&mut own);
                trim(&mut shared, keep);
                Ok(())
            })?;
        }
        best.sort_unstable();
        Ok(())
    }

    /// Leaves the first `keep` entries of these places in `best`, in any order.
    fn select(&self, places: Range<usize>, keep: usize, best: &mut Vec<Entry>) {
        let mut bound = Entry::MAX;
        widest(
            #[inline(always)]
            || {
                for places in split(places, SIEVE) {
                    if self.stride == 1 && self.least_key(places.clone()) > (bound >> 64) as u64 {
                        continue;
                    }
                    best.extend(
                        places.map(|place| self.entry(place)).filter(|&entry| entry < bound),
                    );
                    if best.len() >= 2 * keep {
                        trim(best, keep);
                        bound = best[keep - 1];
                    }
                }
            },
        );
        trim(best, keep);
    }

    #[inline(always)]
    fn least_key(&self, places: Range<usize>) -> u64 {
        let mut least = u64::MAX;
        for element in &self.elements[places] {
            least = least.min(self.keys.of(element.to_word()));
        }
        least
    }
}

/// Keeps the least `keep` entries. If any is dropped, the greatest that is kept comes last.
fn trim(entries: &mut Vec<Entry>, keep: usize) {
    if entries.len() > keep {
        entries.select_nth_unstable(keep - 1);
        entries.truncate(keep);
    }
}

/// Orders the first `keep` entries. A library's sort could not be stopped. The pivots are random,
/// so no input is slow, and they cannot affect the result.
fn quicksort(run: &Run, entries: &mut [Entry], keep: usize) -> Outcome {
    if keep == 0 {
        return Ok(());
    }
    if entries.len() <= OWN_ENTRIES {
        entries.sort_unstable();
        return run.check();
    }
    let mut sample: [Entry; 31] =
        std::array::from_fn(|_| entries[fastrand::usize(..entries.len())]);
    let pivot = *sample.select_nth_unstable(15).1;
    let mut less = 0;
    for places in split(0..entries.len(), TASK_ELEMENTS) {
        run.check()?;
        for place in places {
            entries.swap(less, place);
            less += usize::from(entries[less] < pivot);
        }
    }
    let (low, high) = entries.split_at_mut(less);
    let halves = [Mutex::new((low, keep)), Mutex::new((high, keep.saturating_sub(less)))];
    run.each(2, &|half| {
        let (entries, keep) = &mut *halves[half].lock();
        quicksort(run, entries, *keep)
    })
}
