use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use wavegate_protocol::{DeviceTime, Slot, Submission, TensorId};
use wavegate_wave::{Result, limits};

use crate::batch::Prepared;
use crate::link::Link;
use crate::plan::mismatch;
use crate::resident::Resident;
use crate::state::State;

/// A submission whose tensors agree with its plan's contract.
pub struct Job {
    pub origin: Origin,
    pub prepared: Arc<Prepared>,
    pub inputs: SmallVec<[JobInput; 2]>,
    pub outputs: SmallVec<[JobOutput; 2]>,
    pub explain: bool,
    pub check_time: Duration,
    pub queued_at: Instant,
    pub deadline: Instant,
    /// What it adds to the wait of those behind it. One that joins a batch adds next to nothing.
    pub backlog: Duration,
    /// Whether it can be run again in the sidecar for long work.
    pub may_move: bool,
    /// Set when a batch that it was in has failed.
    pub runs_alone: bool,
    pub cancelled: bool,
    /// Its part of the runs that have ended, a failed batch's included.
    pub spent: DeviceTime,
}

/// Where a job's completion goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub link: usize,
    pub ticket: u64,
}

pub enum JobInput {
    Staged(&'static [u8]),
    Resident(Arc<Resident>),
}

impl JobInput {
    pub fn resident(&self) -> Option<&Arc<Resident>> {
        match self {
            Self::Staged(_) => None,
            Self::Resident(tensor) => Some(tensor),
        }
    }
}

pub enum JobOutput {
    Staged(&'static mut [u8]),
    Resident(TensorId),
}

impl Job {
    pub fn check(
        state: &State,
        link: &Link,
        origin: Origin,
        submission: Submission,
    ) -> Result<Self> {
        let started = Instant::now();
        let prepared = state.plans.lock().get(&submission.plan).cloned();
        let prepared = prepared.ok_or_else(|| mismatch("its plan is unknown"))?;
        let (spec, output_types) = (&prepared.plan.spec, prepared.plan.contract.outputs());
        let agree = |slots: &[Slot], staged: &[bool]| {
            slots.iter().map(|slot| matches!(slot, Slot::Arena { .. })).eq(staged.iter().copied())
        };
        if !agree(&submission.inputs, &spec.staged_inputs)
            || !agree(&submission.outputs, &spec.staged_outputs)
        {
            return Err(mismatch("its tensors are not where its plan has them"));
        }
        let inputs = submission.inputs.iter().zip(&spec.inputs).map(|(slot, input)| match *slot {
            Slot::Arena { offset } => link.input(offset, input.ty.bytes()).map(JobInput::Staged),
            Slot::Resident(id) => match state.tensor(id)? {
                tensor if tensor.bytes >= input.ty.bytes() as u64 => Ok(JobInput::Resident(tensor)),
                _ => Err(mismatch("a resident input is too small")),
            },
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = submission.outputs.iter().zip(output_types).map(|(slot, ty)| match *slot {
            Slot::Arena { offset } => link.output(offset, ty.bytes()).map(JobOutput::Staged),
            Slot::Resident(id) => Ok(JobOutput::Resident(id)),
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let queued_at = Instant::now();
        let backlog = if prepared.rows.is_ok() { 0 } else { prepared.plan.planner.run_ns() };
        Ok(Self {
            origin,
            deadline: queued_at + Duration::from_micros(submission.patience_us),
            backlog: Duration::from_nanos(backlog),
            may_move: submission.may_move,
            prepared,
            inputs,
            outputs,
            explain: submission.explain,
            check_time: queued_at - started,
            queued_at,
            runs_alone: false,
            cancelled: false,
            spent: DeviceTime::default(),
        })
    }

    /// Whether waiting has left it less time than it takes, so that to run it would be a waste.
    pub fn is_too_late(&self, now: Instant) -> bool {
        let (waited, left) = (now - self.queued_at, self.deadline - now);
        let planner = &self.prepared.plan.planner;
        // It may have to share the device with the run before it.
        waited > left && planner.is_measured() && {
            let run = Duration::from_nanos(planner.run_ns());
            left < 2 * run + limits::SHORT_RUN && waited > run
        }
    }

    /// The rows that it takes in a batch.
    pub fn rows(&self) -> usize {
        self.prepared.rows.as_ref().map_or(1, |rows| rows.count())
    }

    /// What it will have spent after a run of so many rows that took `time`.
    pub fn spent_after(&self, time: DeviceTime, rows: usize) -> DeviceTime {
        DeviceTime { ns: self.spent.ns + time.ns * self.rows() as u64 / rows as u64 }
    }

    pub fn is_batched(&self, input: usize) -> bool {
        self.prepared.rows.as_ref().is_ok_and(|rows| rows.is_batched(input))
    }

    /// Whether a job of the same family differs from this one only in its rows.
    pub fn can_run_with(&self, other: &Self) -> bool {
        let same = |(index, pair)| match pair {
            _ if self.is_batched(index) => true,
            (&JobInput::Staged(mine), &JobInput::Staged(theirs)) => mine == theirs,
            (JobInput::Resident(mine), JobInput::Resident(theirs)) => Arc::ptr_eq(mine, theirs),
            _ => false,
        };
        self.prepared.rows.is_ok()
            && !self.runs_alone
            && !other.runs_alone
            && self.inputs.iter().zip(&other.inputs).enumerate().all(same)
    }
}
