//! Fetches memory into the cache a little at a time, while other work goes on.
//!
//! A step's operands are mostly in the caches of the cores that made them, and the memory for its
//! results in those that last read it. They are in pieces too many and too short for the processor
//! to foresee, and a core that waits for them gets only a few bytes in a nanosecond.

use smallvec::SmallVec;

use crate::workspace::CACHE_LINE;

/// Credit for one cache line.
const WHOLE: usize = 1 << 16;
/// More cache lines for each multiplication of vectors would only make a core wait.
const MOST_RATE: usize = WHOLE / 32;

#[derive(Clone, Copy)]
pub enum Hint {
    Near,
    /// Only into the second cache, which can wait for more lines at once.
    Far,
    /// Takes the line from the other cores that have it.
    ToWrite,
}

/// Asks for the cache line at any address, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8, hint: Hint) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        use std::arch::asm;
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match hint {
            Hint::Near => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            Hint::Far => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
            // The intrinsic gives a plain prefetch unless the whole build may use this.
            Hint::ToWrite => {
                asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (address, hint);
}

/// Evenly spaced stretches of memory, which need not be valid.
#[derive(Clone, Copy, Default)]
pub struct Region {
    pub address: usize,
    pub count: usize,
    pub bytes: usize,
    pub pitch: isize,
    pub is_written: bool,
}

pub type Regions = SmallVec<[Region; 6]>;

impl Region {
    fn cache_lines(&self) -> usize {
        self.count * (self.bytes / CACHE_LINE + 1)
    }

    /// Asks for all of it at once.
    #[inline]
    pub fn fetch(self) {
        for at in 0..self.count {
            let start = self.address.wrapping_add_signed(at as isize * self.pitch);
            (start & !(CACHE_LINE - 1)..start + self.bytes)
                .step_by(CACHE_LINE)
                .for_each(|it| self.ask(it));
        }
    }

    #[inline(always)]
    fn ask(&self, address: usize) {
        match self.is_written {
            true => prefetch(address as *const u8, Hint::ToWrite),
            false => prefetch(address as *const u8, Hint::Far),
        }
    }
}

#[derive(Default)]
pub struct Ahead {
    /// The next is last.
    waiting: Regions,
    /// What is left of the region in hand, and the next cache line of its first stretch.
    region: Region,
    next: usize,
    rate: usize,
    credit: usize,
}

impl Ahead {
    /// Spreads the regions, in order, over most of so many multiplications of vectors.
    pub fn new(mut waiting: Regions, multiplications: usize) -> Self {
        waiting.retain(|region| region.count > 0 && region.bytes > 0);
        waiting.reverse();
        let cache_lines: usize = waiting.iter().map(Region::cache_lines).sum();
        let rate = MOST_RATE.min(cache_lines * (WHOLE / 4 * 5) / multiplications);
        let mut ahead = Self { waiting, rate, ..Self::default() };
        ahead.take_next();
        ahead
    }

    #[inline(always)]
    pub fn fetch(&mut self, multiplications: usize) {
        let (mut credit, mut next) = (self.credit + self.rate * multiplications, self.next);
        while credit >= WHOLE {
            self.region.ask(next);
            (credit, next) = (credit - WHOLE, next + CACHE_LINE);
            if next >= self.region.address + self.region.bytes {
                self.region.address = self.region.address.wrapping_add_signed(self.region.pitch);
                self.region.count -= 1;
                if self.region.count == 0 {
                    return self.take_next();
                }
                next = self.region.address & !(CACHE_LINE - 1);
            }
        }
        (self.credit, self.next) = (credit, next);
    }

    /// It is inlined because a call would spill the caller's vectors.
    #[inline(always)]
    fn take_next(&mut self) {
        self.credit = 0;
        match self.waiting.pop() {
            Some(region) => (self.region, self.next) = (region, region.address & !(CACHE_LINE - 1)),
            None => self.rate = 0,
        }
    }
}
