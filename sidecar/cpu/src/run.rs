//! What an executable is given while it runs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use wavegate_compiler::schedule::{Base, Place};
use wavegate_protocol::{DeviceTime, KernelTime};
use wavegate_wave::limits;

use crate::pacer::Pacer;
use crate::span::Span;
use crate::team::Team;

/// The run was asked to end early.
#[derive(Debug)]
pub struct Stopped;

pub type Outcome<T = ()> = Result<T, Stopped>;

/// The time that is worth a task of its own, and about as many elements for scalar code.
pub const TASK_NS: f64 = 25_000.0;
pub const TASK_ELEMENTS: usize = 1 << 15;
/// Tasks get this short where workers would otherwise have none.
pub const LEAST_TASK_NS: f64 = 2_000.0;

/// The tasks or workgroups for each worker after which a long step may first pause.
const FIRST_PART_ITEMS: usize = 64;

pub struct Run<'a> {
    pub operands: &'a [Span],
    pub outputs: &'a [Span],
    pub literals: Span,
    pub scratch: Span,
    pub stop: &'a AtomicBool,
    pub pacer: &'a Pacer,
    /// An equal part for each of the team's threads.
    pub workspaces: Span,
    /// There is none unless this is one of a lane's threads.
    pub team: Option<&'a Arc<Team>>,
    /// How many of them the run is worth.
    pub workers: usize,
    pub profile: Option<Mutex<Vec<KernelTime>>>,
}

impl Run<'_> {
    #[inline]
    pub fn at(&self, place: Place) -> Span {
        let base = match place.base {
            Base::Operand(position) => self.operands[position],
            Base::Output(position) => self.outputs[position],
            Base::Literals => self.literals,
            Base::Scratch => self.scratch,
        };
        base.skip(place.offset)
    }

    /// The calling worker's own memory.
    ///
    /// # Safety
    /// It is taken once in a task, which starts no other while it has it.
    #[expect(clippy::mut_from_ref, reason = "no other thread has this part")]
    pub unsafe fn workspace(&self) -> &mut [u8] {
        let (worker, threads) = self.team.map_or((0, 1), |team| (team.seat(), team.threads()));
        let bytes = self.workspaces.bytes() / threads;
        // SAFETY: each of a lane's threads has its own index.
        unsafe { self.workspaces.write(worker * bytes..(worker + 1) * bytes) }
    }

    #[inline]
    pub fn check(&self) -> Outcome {
        if self.stop.load(Ordering::Relaxed) { Err(Stopped) } else { Ok(()) }
    }

    /// Runs tasks in any order, perhaps at once.
    pub fn each(&self, tasks: usize, task: &(dyn Fn(usize) -> Outcome + Sync)) -> Outcome {
        self.in_parts(tasks, |part| self.together(part.len(), &|index| task(part.start + index)))
    }

    /// Does `0..count` a part at a time, and may pause before each. Quick parts grow.
    pub fn in_parts(&self, count: usize, work: impl Fn(Range<usize>) -> Outcome) -> Outcome {
        let (mut start, mut size) = (0, FIRST_PART_ITEMS * self.workers);
        self.give_way();
        while count - start > 2 * size {
            let began = Instant::now();
            work(start..start + size)?;
            start += size;
            size *= if began.elapsed() < limits::SHARED_SLICE / 2 { 4 } else { 1 };
            self.give_way();
        }
        work(start..count)
    }

    /// A run that has no team is on the thread that would have to resume it.
    fn give_way(&self) {
        if self.team.is_some() {
            self.pacer.give_way();
        }
    }

    fn together(&self, tasks: usize, task: &(dyn Fn(usize) -> Outcome + Sync)) -> Outcome {
        let checked = |index| self.check().and_then(|()| task(index));
        match self.team.filter(|_| tasks.min(self.workers) > 1) {
            Some(team) => {
                team.each(tasks, self.workers, &checked);
                self.check()
            }
            None => (0..tasks).try_for_each(checked),
        }
    }

    /// Runs two tasks, perhaps at once, which may themselves call this.
    pub fn both(
        &self,
        first: impl FnOnce() -> Outcome + Send,
        second: impl FnOnce() -> Outcome + Send,
    ) -> Outcome {
        let (first, second) =
            if self.team.is_some() { rayon::join(first, second) } else { (first(), second()) };
        first.and(second)
    }

    /// How many of `count` equal items make a task, if one core takes `cost_ns` for them all.
    pub fn grain(&self, count: usize, cost_ns: f64) -> usize {
        let tasks = match self.workers {
            1 => (cost_ns / TASK_NS) as usize,
            workers => {
                let enough = ((cost_ns / TASK_NS) as usize).max(2 * workers);
                enough.min((cost_ns / LEAST_TASK_NS) as usize)
            }
        };
        count.div_ceil(tasks.max(1))
    }

    /// Cuts `0..count` into pieces of `size`, and makes each a task.
    pub fn pieces(
        &self,
        count: usize,
        size: usize,
        task: &(dyn Fn(Range<usize>) -> Outcome + Sync),
    ) -> Outcome {
        self.each(count.div_ceil(size), &|index| task(piece(count, size, index)))
    }

    /// Runs a step, and times it if a profile was asked for.
    pub fn timed(&self, label: &'static str, step: impl FnOnce() -> Outcome) -> Outcome {
        let Some(profile) = &self.profile else { return step() };
        let start = Instant::now();
        step()?;
        let time = KernelTime { kernel: label.into(), device_ns: since(start) };
        let mut profile = profile.lock();
        if profile.len() < limits::TRACED_KERNELS {
            profile.push(time);
        }
        Ok(())
    }

    /// Runs `turn` while the `bool` at `running` is true.
    pub fn repeat(&self, running: Place, turn: impl Fn() -> Outcome) -> Outcome {
        // SAFETY: no step is in progress between turns.
        while unsafe { self.at(running).read::<u8>(0..1) }[0] != 0 {
            self.give_way();
            self.check()?;
            turn()?;
        }
        Ok(())
    }
}

fn since(start: Instant) -> DeviceTime {
    DeviceTime { ns: start.elapsed().as_nanos() as u64 }
}

/// One of the pieces of `size` that `0..count` falls into.
pub fn piece(count: usize, size: usize, index: usize) -> Range<usize> {
    index * size..count.min((index + 1) * size)
}

/// The size that cuts `count` into as few pieces as `most` does, but more evenly.
pub fn evenly_sized(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most))
}

/// A range in pieces of `size`, the last perhaps shorter.
pub fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// The lines of `length` that a range meets, each with the places in it that the range covers.
#[inline]
pub fn cut(
    range: Range<usize>,
    length: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
    (range.start / length..range.end.div_ceil(length)).map(move |line| {
        (line, range.start.saturating_sub(line * length)..length.min(range.end - line * length))
    })
}
