//! A top-k of elements that come in any order, from any worker, and need not be stored. Until the
//! end, each line's results are a heap with the worst at its root.

use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use wavegate_compiler::plan::Lines;
use wavegate_wave::arithmetic::Number;

use super::first;
use super::keys::{Entry, Keys, entry};
use super::sort::Order;
use crate::loops::widest;
use crate::run::{Outcome, Run, TASK_ELEMENTS, cut};
use crate::span::{Span, with_width};
use crate::team::Apart;

/// The elements that are compared with the worst kept one together.
const SIEVE: usize = 32;
/// The sieves whose best elements are found first, and bound what can be kept.
const SIEVES: usize = 1024;
const LOCKS: usize = 64;
/// The origin of a rank that holds nothing yet.
const VACANT: usize = usize::MAX;

pub struct Top {
    order: Order,
    keys: Keys,
    values: Span,
    origins: Span,
    /// Neighbouring lines share one, since they mostly come from one worker.
    locks: [Apart<Mutex<()>>; LOCKS],
    lines_per_lock: usize,
}

impl Top {
    /// `feed` must offer each element of the source once.
    pub fn select(
        run: &Run,
        order: Order,
        [values, origins]: [Span; 2],
        feed: impl FnOnce(&Self) -> Outcome,
    ) -> Outcome {
        let keys = Keys::new(order.dtype, order.descending);
        let Order { lines, keep, .. } = order;
        let locks = [const { Apart(Mutex::new(())) }; LOCKS];
        let lines_per_lock = (lines.outer * lines.inner).div_ceil(LOCKS);
        let top = Self { order, keys, values, origins, locks, lines_per_lock };
        run.pieces(lines.outer * keep * lines.inner, TASK_ELEMENTS, &|ranks| {
            // SAFETY: the pieces do not meet.
            unsafe { origins.write(ranks) }.fill(VACANT);
            Ok(())
        })?;
        feed(&top)?;
        run.pieces(lines.outer * lines.inner, TASK_ELEMENTS.div_ceil(8 * keep), &|lines| {
            with_width!(order.dtype.bytes(), B => lines.for_each(|line| top.heap(line).sort::<B>()));
            Ok(())
        })
    }

    /// Takes the elements at some positions of the source.
    ///
    /// # Safety
    /// Nothing writes them meanwhile.
    pub unsafe fn offer(&self, positions: Range<usize>, elements: Span) {
        with_width!(self.order.dtype.bytes(), Bits => {
            // SAFETY: the caller rules out writers.
            self.offer_as::<Bits>(positions.clone(), unsafe { elements.read(0..positions.len()) })
        })
    }

    fn offer_as<B: Number>(&self, positions: Range<usize>, elements: &[B]) {
        let Lines { length, inner, .. } = self.order.lines;
        for (outer, part) in cut(positions.clone(), length * inner) {
            let base = outer * length * inner;
            let elements = &elements[..base + part.end - positions.start];
            for at in part.take(inner) {
                let (line, elements) =
                    (outer * inner + at % inner, &elements[base + at - positions.start..]);
                widest(
                    #[inline(always)]
                    || self.sift(line, at / inner, elements),
                );
            }
        }
    }

    /// Takes a stretch of one line, from the place `first` on.
    #[inline(always)]
    fn sift<B: Number>(&self, line: usize, first: usize, elements: &[B]) {
        let mut bound = self.heap(line).entry::<B>(0);
        let stride = self.order.lines.inner;
        if stride > 1 {
            self.try_each(line, elements.iter().step_by(stride).zip(first..), &mut bound);
            return;
        }
        for (part, first) in elements.chunks(SIEVES * SIEVE).zip((first..).step_by(SIEVES * SIEVE))
        {
            let mut best = SmallVec::<[u64; SIEVES]>::new();
            for sieve in part.chunks(SIEVE) {
                best.push(match <&[B; SIEVE]>::try_from(sieve) {
                    Ok(whole) => self.least_key(whole),
                    Err(_) => self.least_key(sieve),
                });
            }
            // So many elements are at least this good, so none that is worse can be kept.
            if bound == Entry::MAX && best.len() >= self.order.keep {
                bound = entry(*best.clone().select_nth_unstable(self.order.keep - 1).1, VACANT);
            }
            for ((sieve, &best), first) in
                part.chunks(SIEVE).zip(&best).zip((first..).step_by(SIEVE))
            {
                if entry(best, first) < bound {
                    self.try_each(line, sieve.iter().zip(first..), &mut bound);
                }
            }
        }
    }

    #[inline(always)]
    fn least_key<B: Number>(&self, elements: &[B]) -> u64 {
        let mut least = u64::MAX;
        for element in elements {
            least = least.min(self.keys.of(element.to_word()));
        }
        least
    }

    #[inline(always)]
    fn try_each<'a, B: Number>(
        &self,
        line: usize,
        elements: impl Iterator<Item = (&'a B, usize)>,
        bound: &mut Entry,
    ) {
        let mut heap = None;
        for (&element, place) in elements {
            if entry(self.keys.of(element.to_word()), place) < *bound {
                let worst = heap.get_or_insert_with(|| self.heap(line)).offer(element, place);
                *bound = worst.min(*bound);
            }
        }
    }

    fn heap(&self, line: usize) -> Heap<'_> {
        let first = first(self.order.lines, self.order.keep, line);
        Heap { top: self, first, _lock: self.locks[line / self.lines_per_lock].0.lock() }
    }
}

struct Heap<'a> {
    top: &'a Top,
    first: usize,
    _lock: MutexGuard<'a, ()>,
}

impl Heap<'_> {
    #[inline(always)]
    fn at<B: Number>(&mut self, rank: usize) -> (&mut B, &mut usize) {
        let Top { values, origins, order, .. } = self.top;
        let at = self.first + rank * order.lines.inner;
        // SAFETY: the line's lock is held.
        unsafe { (&mut values.write(at..at + 1)[0], &mut origins.write(at..at + 1)[0]) }
    }

    #[inline(always)]
    fn get<B: Number>(&mut self, rank: usize) -> (B, usize) {
        let (element, place) = self.at(rank);
        (*element, *place)
    }

    #[inline(always)]
    fn set<B: Number>(&mut self, rank: usize, held: (B, usize)) {
        let (element, place) = self.at(rank);
        (*element, *place) = held;
    }

    #[inline(always)]
    fn entry<B: Number>(&mut self, rank: usize) -> Entry {
        match self.get::<B>(rank) {
            (_, VACANT) => Entry::MAX,
            (element, place) => entry(self.top.keys.of(element.to_word()), place),
        }
    }

    /// Gives the worst entry that is kept afterwards.
    fn offer<B: Number>(&mut self, element: B, place: usize) -> Entry {
        if entry(self.top.keys.of(element.to_word()), place) < self.entry::<B>(0) {
            self.replace_root((element, place), self.top.order.keep);
        }
        self.entry::<B>(0)
    }

    fn replace_root<B: Number>(&mut self, held: (B, usize), ranks: usize) {
        let (own, mut rank) = (entry(self.top.keys.of(held.0.to_word()), held.1), 0);
        let children = |rank: usize| 2 * rank + 1..ranks.min(2 * rank + 3);
        while let Some((_, child)) = children(rank)
            .map(|child| (self.entry::<B>(child), child))
            .max()
            .filter(|&(worse, _)| worse > own)
        {
            let risen = self.get::<B>(child);
            self.set(rank, risen);
            rank = child;
        }
        self.set(rank, held);
    }

    fn sort<B: Number>(mut self) {
        for last in (1..self.top.order.keep).rev() {
            let (worst, moved) = (self.get::<B>(0), self.get::<B>(last));
            self.set(last, worst);
            self.replace_root(moved, last);
        }
    }
}
