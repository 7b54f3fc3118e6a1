//! Fetches memory into the cache a little at a time, while other work goes on. Lines of a matrix
//! are too many and too short for the processor to foresee.

use std::cell::RefCell;

use smallvec::SmallVec;

use crate::loops::prefetch;
use crate::workspace::CACHE_LINE;

/// Evenly spaced lines, at any address.
#[derive(Default)]
pub struct Ahead {
    address: usize,
    lines: usize,
    line_bytes: usize,
    pitch_bytes: isize,
    done_bytes: usize,
}

impl Ahead {
    pub fn new(address: usize, lines: usize, line_bytes: usize, pitch_bytes: isize) -> Self {
        Self { address, lines, line_bytes, pitch_bytes, done_bytes: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.lines == 0
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        const AT_ONCE: usize = 4;
        let bursts = KNOBS[0].load(std::sync::atomic::Ordering::Relaxed);
        let far = KNOBS[1].load(std::sync::atomic::Ordering::Relaxed) > 0;
        for _ in 0..bursts {
            if self.is_done() {
                return;
            }
            for line in 0..AT_ONCE {
                let address = self.address.wrapping_add(self.done_bytes + line * CACHE_LINE);
                if far {
                    unsafe {
                        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(
                            address as *const i8,
                        )
                    };
                } else {
                    prefetch(address as *const u8);
                }
            }
            self.done_bytes += AT_ONCE * CACHE_LINE;
            if self.done_bytes >= self.line_bytes {
                self.address = self.address.wrapping_add_signed(self.pitch_bytes);
                (self.lines, self.done_bytes) = (self.lines - 1, 0);
            }
        }
    }
}

/// What to fetch when nothing is more urgent. The latest comes first.
#[derive(Default)]
pub struct Later(RefCell<SmallVec<[Ahead; 4]>>);

impl Later {
    pub fn push(&self, ahead: Ahead) {
        if !ahead.is_done() {
            self.0.borrow_mut().push(ahead);
        }
    }

    pub fn pop(&self) -> Option<Ahead> {
        self.0.borrow_mut().pop()
    }
}

pub static KNOBS: [std::sync::atomic::AtomicUsize; 8] =
    [const { std::sync::atomic::AtomicUsize::new(0) }; 8];
pub fn knob(at: usize) -> usize {
    KNOBS[at].load(std::sync::atomic::Ordering::Relaxed)
}
pub fn read_knobs() {
    let text = std::env::var("K").unwrap_or("3,1,1,1".into());
    for (knob, value) in KNOBS.iter().zip(text.split(',')) {
        knob.store(value.parse().unwrap(), std::sync::atomic::Ordering::Relaxed)
    }
}
