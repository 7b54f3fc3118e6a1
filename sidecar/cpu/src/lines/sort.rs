//! Stable sorts, and the first part of one.

use wavegate_compiler::plan::Lines;
use wavegate_wave::Dtype;
use wavegate_wave::arithmetic::Number;

use super::first;
use super::keys::{Entry, Keys, entry};
use super::top::Top;
use crate::run::{Outcome, Run, TASK_ELEMENTS, split};
use crate::span::{Span, with_width};
use crate::workspace::{carve, room};

/// The most entries that a worker orders alone, without a look at the stop flag.
const OWN_ENTRIES: usize = 1 << 14;
/// It takes up to so many times more, where there are that many lines to share out.
const SEVERAL: usize = 8;
/// A heap pays if a line has this many elements for each that is kept.
const SELECTIVE: usize = 32;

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
    pub entries: Span,
}

impl Order {
    /// Whether so little is kept that a [`Top`] should find it.
    pub fn is_selection(self) -> bool {
        self.keep <= OWN_ENTRIES && self.keep * SELECTIVE <= self.lines.length
    }

    /// Whether all the workers order one line together.
    fn is_long(self) -> bool {
        let Lines { outer, length, inner } = self.lines;
        !self.is_selection() && length > OWN_ENTRIES * (outer * inner).min(SEVERAL)
    }

    pub fn entries_bytes(self) -> usize {
        if self.is_long() { room::<Entry>(self.lines.length) } else { 0 }
    }

    pub fn workspace_bytes(self) -> usize {
        if self.is_selection() || self.is_long() { 0 } else { room::<Entry>(self.lines.length) }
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
        let Order { lines: Lines { outer, length, inner }, dtype, .. } = self.order;
        if !self.order.is_selection() {
            return with_width!(dtype.bytes(), Bits => self.run_as::<Bits>(run));
        }
        Top::select(run, self.order, [self.values, self.origins], |top| {
            // A line that one worker has whole is quicker to select from.
            let (count, line) = (outer * length * inner, length * inner);
            let size = if line <= 4 * TASK_ELEMENTS {
                TASK_ELEMENTS.next_multiple_of(line)
            } else {
                4 * TASK_ELEMENTS
            };
            run.pieces(count, size, &|positions| {
                let elements = self.source.skip(positions.start * dtype.bytes());
                // SAFETY: the step only reads its source.
                unsafe { top.offer(positions, elements) };
                Ok(())
            })
        })
    }

    fn run_as<B: Number>(&self, run: &Run) -> Outcome {
        let Order { lines, keep, .. } = self.order;
        // SAFETY: the step only reads its source.
        let source = unsafe { self.source.read::<B>(0..lines.outer * lines.length * lines.inner) };
        let keys = Keys::new(self.order.dtype, self.order.descending);
        let line = |index| Line {
            elements: &source[first(lines, lines.length, index)..],
            stride: lines.inner,
            keys,
        };
        let count = lines.outer * lines.inner;
        if self.order.is_long() {
            return (0..count).try_for_each(|index| self.sort_long(run, &line(index), index));
        }
        run.pieces(count, (TASK_ELEMENTS / 8).div_ceil(lines.length), &|indices| {
            // SAFETY: this task starts no other.
            let entries = carve(&mut unsafe { run.workspace() }, lines.length);
            for index in indices {
                let line = line(index);
                line.enter(0, entries);
                entries.select_nth_unstable(keep - 1).0.sort_unstable();
                self.put(&line, index, 0, &entries[..keep]);
            }
            Ok(())
        })
    }

    fn sort_long<B: Number>(&self, run: &Run, line: &Line<B>, index: usize) -> Outcome {
        let Order { lines, keep, .. } = self.order;
        run.pieces(lines.length, TASK_ELEMENTS, &|places| {
            // SAFETY: the pieces do not meet.
            line.enter(places.start, unsafe { self.entries.write(places) });
            Ok(())
        })?;
        // SAFETY: the tasks above have ended.
        let entries = unsafe { self.entries.write::<Entry>(0..lines.length) };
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

struct Line<'a, B> {
    elements: &'a [B],
    stride: usize,
    keys: Keys,
}

impl<B: Number> Line<'_, B> {
    /// Makes the entries of the places from `first` on.
    fn enter(&self, first: usize, entries: &mut [Entry]) {
        for (made, place) in entries.iter_mut().zip(first..) {
            *made = entry(self.keys.of(self.elements[place * self.stride].to_word()), place);
        }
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
    run.both(|| quicksort(run, low, keep), || quicksort(run, high, keep.saturating_sub(less)))
}
