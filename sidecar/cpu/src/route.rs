//! What all of the CPU's candidates have in common.

use std::sync::Arc;
use std::time::Duration;

use wavegate_device::{Frame, Result, Route, Staging};
use wavegate_protocol::{Candidate, Candidates};
use wavegate_wave::TensorType;
use wavegate_wave::program::{Prim, Program, Value};

use crate::frame::CpuFrame;
use crate::lanes::Lanes;
use crate::memory::Block;
use crate::run::{Outcome, Run};

/// A run that one core should finish this soon is not worth handing to another thread.
const INLINE_NS: f64 = 100_000.0;
/// The least of a run that repays waking a thread for it.
const WORKER_NS: f64 = 50_000.0;
/// Waking a lane, and then the dispatch thread.
const HAND_OVER_NS: f64 = 15_000.0;
const STAGED_BYTES_PER_NS: f64 = 10.0;

pub trait Executable: Send + Sync {
    /// A guess at how long `build` would take now.
    fn preparation(&self) -> Duration {
        Duration::ZERO
    }

    fn build(&self) -> Result<()> {
        Ok(())
    }

    fn run(&self, run: &Run) -> Outcome;

    /// The values that each of its timed steps stores.
    fn products(&self) -> Vec<Vec<Value>>;
}

/// A candidate's way to run a program.
pub struct Draft {
    pub executable: Box<dyn Executable>,
    pub literals: Vec<u8>,
    pub scratch_bytes: usize,
    /// What each worker needs for itself.
    pub workspace_bytes: usize,
    pub cost: Cost,
}

/// A guess at a run's time, in nanoseconds. A loop's body counts once.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub alone_ns: f64,
    pub shared_ns: f64,
}

impl Cost {
    /// Adds a step that takes one core `ns`, and that so many workers can share.
    pub fn add(&mut self, ns: f64, workers: usize) {
        self.alone_ns += ns;
        self.shared_ns += ns / workers.max(1) as f64;
    }
}

/// Decides how many threads a program gets.
#[derive(Clone, Copy)]
pub struct Crew {
    pub cores: usize,
    /// Whether a run may take any time, whatever its cost.
    pub loops: bool,
}

impl Crew {
    /// Whether a run completes on the thread that submits it.
    fn is_inline(self, cost: Cost) -> bool {
        !self.loops && cost.alone_ns <= INLINE_NS
    }

    pub fn workers(self, cost: Cost) -> usize {
        match self.loops {
            _ if self.is_inline(cost) => 1,
            true => self.cores,
            false => self.cores.min((cost.alone_ns / WORKER_NS) as usize),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Port {
    pub bytes: usize,
    pub staged: bool,
}

/// What a program asks of a frame, whichever candidate runs it.
pub struct Ports {
    pub operands: Vec<Port>,
    pub outputs: Vec<Port>,
    pub loops: bool,
}

impl Ports {
    pub fn new(program: &Program, staging: &Staging) -> Self {
        let port = |(ty, &staged): (&TensorType, _)| Port { bytes: ty.bytes(), staged };
        let outputs = program.outputs.iter().map(|&output| program.ty(output));
        Self {
            operands: program.operands.iter().zip(&staging.operands).map(port).collect(),
            outputs: outputs.zip(&staging.outputs).map(port).collect(),
            loops: program
                .nodes
                .iter()
                .any(|node| matches!(node.prim, Prim::Turn | Prim::Kernel(_))),
        }
    }

    fn staged_bytes(&self) -> usize {
        let staged = self.operands.iter().chain(&self.outputs).filter(|port| port.staged);
        staged.map(|port| port.bytes).sum()
    }
}

/// What a route's frames share.
pub struct Prepared {
    pub executable: Box<dyn Executable>,
    pub literals: Block,
    pub scratch_bytes: usize,
    pub workspace_bytes: usize,
    pub ports: Arc<Ports>,
    pub lanes: Arc<Lanes>,
    /// Whether a run completes on the thread that submits it.
    pub inline: bool,
    pub workers: usize,
}

impl Prepared {
    /// Those that have a workspace, since any of a lane's may help.
    pub fn threads(&self) -> usize {
        if self.inline { 1 } else { self.lanes.cores }
    }
}

pub struct CpuRoute {
    candidate: Candidate,
    cost: Cost,
    prepared: Arc<Prepared>,
}

impl CpuRoute {
    pub fn new(candidate: Candidate, draft: Draft, ports: Arc<Ports>, lanes: Arc<Lanes>) -> Self {
        let Draft { executable, literals, scratch_bytes, workspace_bytes, cost } = draft;
        let literals = Block::copy_of(&literals);
        let crew = Crew { cores: lanes.cores, loops: ports.loops };
        let (inline, workers) = (crew.is_inline(cost), crew.workers(cost));
        let prepared = Prepared {
            executable,
            literals,
            scratch_bytes,
            workspace_bytes,
            ports,
            lanes,
            inline,
            workers,
        };
        Self { candidate, cost, prepared: Arc::new(prepared) }
    }
}

impl Route for CpuRoute {
    fn candidates(&self) -> Candidates {
        Candidates::default().with(self.candidate)
    }

    fn kernels(&self) -> Vec<(Candidate, Vec<Value>)> {
        self.prepared.executable.products().into_iter().map(|it| (self.candidate, it)).collect()
    }

    fn estimate(&self) -> Duration {
        let Cost { alone_ns, shared_ns } = self.cost;
        let shared_ns = shared_ns.max(alone_ns / self.prepared.workers as f64);
        let run_ns = if self.prepared.inline { alone_ns } else { shared_ns + HAND_OVER_NS };
        let staging_ns = self.prepared.ports.staged_bytes() as f64 / STAGED_BYTES_PER_NS;
        Duration::from_nanos((run_ns + staging_ns) as u64)
    }

    fn preparation(&self) -> Duration {
        self.prepared.executable.preparation()
    }

    fn frame_bytes(&self) -> u64 {
        let Prepared { literals, scratch_bytes, workspace_bytes, ports, .. } = &*self.prepared;
        let working_bytes = scratch_bytes + self.prepared.threads() * workspace_bytes;
        (literals.span().bytes() + working_bytes + ports.staged_bytes()) as u64
    }

    fn build(&self) -> Result<()> {
        self.prepared.executable.build()
    }

    fn frame(&self, donor: Option<Box<dyn Frame>>) -> Result<Box<dyn Frame>> {
        drop(donor);
        Ok(Box::new(CpuFrame::new(self.prepared.clone())?))
    }
}
