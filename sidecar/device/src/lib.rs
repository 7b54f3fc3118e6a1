//! What the sidecar asks of a back end. A [`Device`] offers [`Route`]s for a program, a route
//! makes [`Frame`]s, and a frame runs, a stage at a time.
//!
//! The sidecar decides everything else: which route, which lane, what is batched, and whether
//! there is memory for it.

pub mod apart;
pub mod gap;

use std::any::Any;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use wavegate_protocol::{
    Candidate, Candidates, DeviceInfo, DeviceTime, GraphUpdate, KernelTime, Region,
};
use wavegate_wave::limits;
use wavegate_wave::program::{Program, Value};

pub type Result<T, E = DeviceError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    /// Nothing was started, and the device is as it was.
    #[error("{0}")]
    NotSubmitted(String),
    /// A tenant's kernel is more than the device's compiler takes.
    #[error("{0}")]
    TooComplex(String),
    /// A native kernel is wrong, in a way that its tenant is told as it stands.
    #[error("{0}")]
    Refused(wavegate_wave::Error),
    /// The device may still be using what it was given, or its context is lost. The sidecar
    /// exits, since only that proves that the device has stopped.
    #[error("{0}")]
    Indeterminate(String),
}

/// One device, open. Any thread may call it.
pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Makes a gateway's arena fast to copy from. It stays mapped until the process ends.
    fn pin(&self, _arena: &Arc<Region>) -> Result<()> {
        Ok(())
    }

    /// Makes a tensor resident, and returns when it is. Nobody writes `bytes` again, so a device
    /// may keep the mapping instead of copying it. Never called on the dispatch thread.
    fn load(&self, bytes: Region) -> Result<Arc<dyn Memory>>;

    /// Memory for a resident output, which may be empty. Called on the dispatch thread, so it
    /// comes from a pool; dropping it must not stall other work either.
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// Gives up freed memory that it keeps for reuse, beyond what fits in the room that the ledger
    /// has left. Called after each charge, so it is quick when there is nothing to do.
    fn trim(&self, _room_bytes: u64) {}

    /// The ways to run a program, at least one. This compiles nothing.
    fn routes(&self, program: &Program, staging: &Staging) -> Offer;
}

/// A resident tensor's bytes. A back end downcasts to its own type.
pub trait Memory: Any + Send + Sync {
    /// Copies all of them out. No run that writes them is in flight.
    fn read(&self, into: &mut [u8]) -> Result<()>;

    /// Copies bytes into memory from [`Device::allocate`], at a place that no run is using.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Fills the start of such memory from the start of another on the same device.
    fn copy_from(&self, source: &dyn Memory, bytes: usize) -> Result<()>;
}

/// Which of a program's operands and outputs pass through host memory. The rest are resident.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Staging {
    pub operands: Vec<bool>,
    pub outputs: Vec<bool>,
}

/// Each of a device's candidates is part of a route, or is refused with a reason.
#[derive(Default)]
pub struct Offer {
    pub routes: Vec<Arc<dyn Route>>,
    pub refused: Vec<(Candidate, String)>,
}

/// One way to run one program.
pub trait Route: Send + Sync {
    fn candidates(&self) -> Candidates;

    /// For each kernel that a profile times, whose it is and the values that it stores.
    fn kernels(&self) -> Vec<(Candidate, Vec<Value>)>;

    /// A guess at the time from `bind` to completion. The planner replaces it by measuring.
    fn estimate(&self) -> Duration;

    /// A guess at how long `build` would take now: zero if it would wait for no compiler.
    fn preparation(&self) -> Duration;

    /// All the device memory that one frame takes: scratch, staging, literals and workspaces.
    fn frame_bytes(&self) -> u64;

    /// Compiles and loads what the route needs. Never called on the dispatch thread.
    fn build(&self) -> Result<()>;

    /// Makes a frame of a built route, quickly. `donor` is an idle frame of the same wave at
    /// other shapes: its memory is freed first, and its graph may be kept for an update in place.
    fn frame(&self, donor: Option<Box<dyn Frame>>) -> Result<Box<dyn Frame>>;
}

pub enum Source<'a> {
    /// A staged operand, in pieces to lay end to end; zeros fill what they leave. The pieces
    /// stay readable and unchanged until the run completes.
    Host(&'a [&'a [u8]]),
    Resident(&'a Arc<dyn Memory>),
}

pub struct Bindings<'a> {
    /// One for each of the program's operands.
    pub operands: &'a [Source<'a>],
    /// One for each of the program's outputs; `None` where it is staged.
    pub outputs: &'a [Option<Arc<dyn Memory>>],
    /// Asks for each kernel's time, even if measuring it slows this run.
    pub profile: bool,
}

/// How the end of a run becomes known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Armed {
    /// The waker is woken, so the sidecar may sleep.
    Wakes,
    /// Only by polling, which is cheap.
    Polled,
}

/// How soon a device should get to a slice. Each has lanes of its own, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Brief,
    Short,
    Long,
}

impl Urgency {
    pub fn of(run: Duration) -> Self {
        match run {
            _ if run < limits::BRIEF_RUN => Self::Brief,
            _ if run < limits::SHORT_RUN => Self::Short,
            _ => Self::Long,
        }
    }

    pub fn of_lane(lane: usize) -> Self {
        [Self::Brief, Self::Short].get(lane / limits::YOUNG_RUNS).copied().unwrap_or(Self::Long)
    }

    pub fn first_lane(self) -> usize {
        self as usize * limits::YOUNG_RUNS
    }
}

/// A run that is between two slices.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    /// What it has taken so far.
    pub device_time: DeviceTime,
    /// Whether it must go on in the same lane, which nothing else can use meanwhile.
    pub keeps_lane: bool,
}

pub struct Finished {
    pub device_time: DeviceTime,
    /// Filled when the bindings asked for a profile.
    pub kernels: Vec<KernelTime>,
    /// The run was cut short by `stop`, so its outputs mean nothing.
    pub stopped: bool,
}

/// The memory and recorded commands for one run at a time. The dispatch thread calls these in
/// order, again and again, and keeps bound memory alive until `poll` is ready. None may block
/// for long, since every tenant's waves wait meanwhile.
pub trait Frame: Any + Send {
    /// `backing-and-input-encode`.
    fn bind(&mut self, bindings: Bindings) -> Result<()>;

    /// `provider-node-encode`. Says how updating a graph went, if that was tried.
    fn encode(&mut self) -> Result<Option<GraphUpdate>>;

    /// `device-runtime-submit`, on a lane below `limits::LANES` that is otherwise idle.
    fn submit(&mut self, lane: usize) -> Result<()>;

    /// `completion-arm`.
    fn arm(&mut self, waker: &Waker) -> Result<Armed>;

    /// Ready once the device has stopped using everything that was bound.
    fn poll(&mut self) -> Poll<Result<Finished>>;

    /// About how long the next slice should be. A run that is never told this does not pause.
    fn pace(&mut self, _slice: Duration) {}

    /// After a `poll` that is pending: whether the run waits for `resume` or `stop`.
    fn pause(&self) -> Option<Pause> {
        None
    }

    /// Begins a paused run's next slice. After an error nothing of the run is on the device.
    fn resume(&mut self, _lane: usize) -> Result<()> {
        Ok(())
    }

    /// Whether its workgroups have been found to hold the device for long, however it is sliced.
    fn has_long_workgroups(&self) -> bool {
        false
    }

    /// Asks a run to end early, at its next loop turn or step.
    fn stop(&mut self);

    /// A staged output of the run that has just finished.
    fn output(&self, index: usize) -> &[u8];
}
