//! Keeps a lane's threads on different cores.
//!
//! In a virtual machine Linux often wakes a thread on a core that is in use, though another is
//! idle, and leaves it there for longer than a run. A step with a task for each core then takes
//! twice as long.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const ASLEEP: usize = usize::MAX;

/// The core on which each thread was last seen.
#[derive(Default)]
pub struct Seating(Box<[AtomicUsize]>);

impl Seating {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| AtomicUsize::new(ASLEEP)).collect())
    }

    /// Notes the calling thread's core, and says whether another has it too.
    pub fn sit(&self, seat: usize) -> bool {
        let core = sched_getcpu();
        // Writing takes the cache line from all the others.
        if self.0[seat].load(Relaxed) != core {
            self.0[seat].store(core, Relaxed);
        }
        self.sitting_on(core) > 1
    }

    pub fn leave(&self, seat: usize) {
        self.0[seat].store(ASLEEP, Relaxed);
    }

    fn sitting_on(&self, core: usize) -> usize {
        self.0.iter().filter(|seen| seen.load(Relaxed) == core).count()
    }

    /// Takes the calling thread to a core that none of the others has. It is not bound there.
    pub fn move_apart(&self, seat: usize) {
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let here = self.0[seat].load(Relaxed);
        let mut cores = (1..CpuSet::MAX_CPU).map(|step| (here + step) % CpuSet::MAX_CPU);
        if let Some(free) = cores.find(|&core| allowed.is_set(core) && self.sitting_on(core) == 0) {
            self.0[seat].store(free, Relaxed);
            let mut only = CpuSet::new();
            only.set(free);
            // Only speed depends on it.
            _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_leaves_a_shared_core_and_stays_unbound() {
        let allowed = sched_getaffinity(None).unwrap();
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let seating = Seating::new(cores.len() + 1);
        seating.0.iter().zip(&cores).for_each(|(seen, &core)| seen.store(core, Relaxed));
        let seat = cores.len();
        assert!(seating.sit(seat));
        let shared = seating.0[seat].load(Relaxed);
        (0..seat).filter(|&other| cores[other] != shared).for_each(|other| seating.leave(other));
        seating.move_apart(seat);
        assert_eq!(seating.0[seat].load(Relaxed) != shared, cores.len() > 1);
        assert!(sched_getaffinity(None).unwrap() == allowed);
    }
}
