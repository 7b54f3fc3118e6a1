//! Places temporary buffers in scratch memory, reusing the space of dead ones.
//!
//! The caller walks its steps in order and tells a [`Placer`] what each uses. Buffers that one
//! step uses never overlap.

use std::collections::{BTreeMap, BTreeSet};

/// Every offset is a multiple of this, which suits any device's vector loads and libraries.
pub const ALIGNMENT: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// One for each buffer; 0 for one that no step uses.
    pub offsets: Vec<usize>,
    pub peak_bytes: usize,
}

/// Learns buffers' lifetimes. One that is first used inside a loop must be written in each turn
/// before it is read.
#[derive(Debug, Default)]
pub struct Placer {
    lifetimes: Vec<Lifetime>,
    now: usize,
    /// The loops that have begun and not ended, outermost first.
    loops: Vec<Loop>,
}

#[derive(Debug)]
struct Lifetime {
    bytes: usize,
    /// The first and last steps that need it.
    steps: Option<(usize, usize)>,
}

#[derive(Debug)]
struct Loop {
    start: usize,
    /// Buffers from before the loop, which each turn may need again.
    held: Vec<usize>,
}

impl Placer {
    /// Declares a buffer and gives its number. They count up from 0.
    pub fn add(&mut self, bytes: usize) -> usize {
        self.lifetimes.push(Lifetime { bytes: bytes.next_multiple_of(ALIGNMENT), steps: None });
        self.lifetimes.len() - 1
    }

    /// Records the next step, with every buffer that it reads or writes.
    pub fn step(&mut self, buffers: impl IntoIterator<Item = usize>) {
        for buffer in buffers {
            let (first, last) = self.lifetimes[buffer].steps.get_or_insert((self.now, self.now));
            *last = self.now;
            if let Some(entered) = self.loops.iter_mut().find(|open| open.start > *first) {
                entered.held.push(buffer);
            }
        }
        self.now += 1;
    }

    /// The steps from here to the matching [`Self::end_loop`] may run many times.
    pub fn begin_loop(&mut self) {
        self.loops.push(Loop { start: self.now, held: Vec::new() });
    }

    pub fn end_loop(&mut self) {
        let ended = self.loops.pop().expect("a loop has begun");
        self.step(ended.held);
    }

    pub fn place(self) -> Placement {
        // Within a step, large buffers choose first, and all arrive before any leaves.
        let mut events = Vec::new();
        for (buffer, &Lifetime { bytes, steps }) in self.lifetimes.iter().enumerate() {
            if let Some((first, last)) = steps.filter(|_| bytes > 0) {
                let size = std::cmp::Reverse(bytes);
                events.extend([(first, false, size, buffer), (last, true, size, buffer)]);
            }
        }
        events.sort_unstable();
        let mut offsets = vec![0; self.lifetimes.len()];
        let mut space = Space::default();
        for (_, leaves, std::cmp::Reverse(bytes), buffer) in events {
            if leaves {
                space.release(offsets[buffer], bytes);
            } else {
                offsets[buffer] = space.take(bytes);
            }
        }
        Placement { offsets, peak_bytes: space.end }
    }
}

/// A best-fit allocator that grows at its end.
#[derive(Default)]
struct Space {
    end: usize,
    gaps_by_offset: BTreeMap<usize, usize>,
    gaps_by_size: BTreeSet<(usize, usize)>,
}

impl Space {
    fn take(&mut self, bytes: usize) -> usize {
        if let Some(&(size, offset)) = self.gaps_by_size.range((bytes, 0)..).next() {
            self.close_gap(offset);
            if size > bytes {
                self.release(offset + bytes, size - bytes);
            }
            return offset;
        }
        let offset = self.close_gap_before(self.end);
        self.end = offset + bytes;
        offset
    }

    fn release(&mut self, offset: usize, bytes: usize) {
        let end = offset + bytes + self.close_gap(offset + bytes);
        let start = self.close_gap_before(offset);
        self.gaps_by_offset.insert(start, end - start);
        self.gaps_by_size.insert((end - start, start));
    }

    /// Removes the gap that starts at `offset`, if there is one, and gives its size.
    fn close_gap(&mut self, offset: usize) -> usize {
        let size = self.gaps_by_offset.remove(&offset).unwrap_or(0);
        self.gaps_by_size.remove(&(size, offset));
        size
    }

    /// Removes the gap that ends at `end`, if there is one, and gives its start.
    fn close_gap_before(&mut self, end: usize) -> usize {
        match self.gaps_by_offset.range(..end).next_back() {
            Some((&start, &size)) if start + size == end => end - self.close_gap(start),
            _ => end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placer(buffers: usize) -> Placer {
        let mut placer = Placer::default();
        for _ in 0..buffers {
            placer.add(ALIGNMENT);
        }
        placer
    }

    #[test]
    fn a_chain_needs_two_buffers() {
        let mut placer = placer(1000);
        (1..1000).for_each(|next| placer.step([next - 1, next]));
        assert_eq!(placer.place().peak_bytes, 2 * ALIGNMENT);
    }

    #[test]
    fn a_loop_holds_what_came_before_it() {
        let mut placer = placer(3);
        placer.step([0]);
        placer.begin_loop();
        placer.step([0, 1]);
        placer.step([1, 2]);
        placer.end_loop();
        assert_eq!(placer.place().peak_bytes, 3 * ALIGNMENT);
    }

    #[test]
    fn live_buffers_never_overlap() {
        let lifetime = |buffer: usize| buffer * 7 % 50..=buffer * 7 % 50 + buffer * 11 % 9;
        let bytes = |buffer: usize| 1 + buffer * 977 % 5000;
        let live = |step| (0..200).filter(move |&buffer| lifetime(buffer).contains(&step));
        let mut placer = Placer::default();
        (0..200).for_each(|buffer| assert_eq!(placer.add(bytes(buffer)), buffer));
        (0..60).for_each(|step| placer.step(live(step)));
        let Placement { offsets, peak_bytes } = placer.place();
        for step in 0..60 {
            let mut spans: Vec<_> =
                live(step).map(|b| (offsets[b], offsets[b] + bytes(b))).collect();
            spans.push((peak_bytes, peak_bytes));
            spans.sort_unstable();
            assert!(spans.is_sorted_by(|a, b| a.1 <= b.0));
        }
    }
}
