//! What an executable is given while it runs.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rayon::prelude::*;
use wavegate_compiler::schedule::{Base, Place};
use wavegate_protocol::{DeviceTime, KernelTime};
use wavegate_wave::limits;

use crate::span::Span;

/// The run was asked to end early.
#[derive(Debug)]
pub struct Stopped;

pub type Outcome<T = ()> = Result<T, Stopped>;

/// The time that is worth a task of its own, and about as many elements for scalar code.
pub const TASK_NS: f64 = 25_000.0;
pub const TASK_ELEMENTS: usize = 1 << 15;

pub struct Run<'a> {
    pub operands: &'a [Span],
    pub outputs: &'a [Span],
    pub literals: Span,
    pub scratch: Span,
    pub stop: &'a AtomicBool,
    /// Whether this is one of a lane's threads, which may call on the others.
    pub parallel: bool,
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

    #[inline]
    pub fn check(&self) -> Outcome {
        if self.stop.load(Ordering::Relaxed) { Err(Stopped) } else { Ok(()) }
    }

    /// Runs tasks in any order, perhaps at once.
    pub fn each(&self, tasks: usize, task: &(dyn Fn(usize) -> Outcome + Sync)) -> Outcome {
        let checked = |index| self.check().and_then(|()| task(index));
        if self.parallel && tasks > 1 {
            (0..tasks).into_par_iter().with_max_len(1).try_for_each(checked)
        } else {
            (0..tasks).try_for_each(checked)
        }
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
            self.check()?;
            turn()?;
        }
        Ok(())
    }
}

pub fn since(start: Instant) -> DeviceTime {
    DeviceTime { ns: start.elapsed().as_nanos() as u64 }
}

/// One of the pieces of `size` that `0..count` falls into.
pub fn piece(count: usize, size: usize, index: usize) -> Range<usize> {
    index * size..count.min((index + 1) * size)
}

/// A range in pieces of `size`, the last perhaps shorter.
pub fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}
