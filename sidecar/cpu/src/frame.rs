//! One run at a time: on the submitting thread if it is tiny, and otherwise on a lane.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use wavegate_device::{
    Armed, Bindings, DeviceError, Finished, Frame, Memory, Pause, Result, Source,
};
use wavegate_protocol::GraphUpdate;

use crate::memory::{Block, Resident};
use crate::pacer::Pacer;
use crate::route::{Port, Prepared};
use crate::run::Run;
use crate::span::Span;
use crate::team::Team;

pub struct CpuFrame {
    /// Away with a lane's thread while that runs it.
    job: Option<Box<Job>>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    stop: AtomicBool,
    pacer: Pacer,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    returned: Option<Box<Job>>,
    waker: Option<Waker>,
}

/// All that a run uses, so that none of it can be freed under a lane.
struct Job {
    prepared: Arc<Prepared>,
    scratch: Block,
    workspaces: Block,
    operands: Tensors,
    outputs: Tensors,
    bound: Vec<Arc<dyn Memory>>,
    profile: bool,
    finished: Option<Finished>,
}

struct Tensors {
    staged: Vec<Option<Block>>,
    spans: Vec<Span>,
}

impl Tensors {
    fn new(ports: &[Port]) -> Result<Self> {
        let stage = |port: &Port| port.staged.then(|| Block::new(port.bytes)).transpose();
        let staged: Vec<_> = ports.iter().map(stage).collect::<Result<_>>()?;
        let spans = staged.iter().map(|block| block.as_ref().map(Block::span).unwrap_or_default());
        Ok(Self { spans: spans.collect(), staged })
    }
}

impl CpuFrame {
    pub fn new(prepared: Arc<Prepared>) -> Result<Self> {
        let job = Job {
            scratch: Block::new(prepared.scratch_bytes)?,
            workspaces: Block::new(prepared.threads() * prepared.workspace_bytes)?,
            operands: Tensors::new(&prepared.ports.operands)?,
            outputs: Tensors::new(&prepared.ports.outputs)?,
            prepared,
            bound: Vec::new(),
            profile: false,
            finished: None,
        };
        Ok(Self { job: Some(Box::new(job)), signals: Arc::default() })
    }

    fn idle(&mut self) -> &mut Job {
        self.job.as_mut().expect("no run is in flight")
    }
}

impl Job {
    fn bind(&mut self, Bindings { operands, outputs, profile }: Bindings) -> Result<()> {
        let ports = &self.prepared.ports;
        if (operands.len(), outputs.len()) != (ports.operands.len(), ports.outputs.len()) {
            return Err(misfit());
        }
        self.bound.clear();
        let mut hold = |memory: &Arc<dyn Memory>, port: Port| {
            let span = Resident::of(memory)?.span();
            self.bound.push(memory.clone());
            if span.bytes() >= port.bytes { Ok(span) } else { Err(misfit()) }
        };
        for (at, source) in operands.iter().enumerate() {
            match (source, &mut self.operands.staged[at]) {
                (Source::Host(pieces), Some(block)) => lay_end_to_end(pieces, block.bytes_mut())?,
                (Source::Resident(memory), None) => {
                    self.operands.spans[at] = hold(memory, ports.operands[at])?
                }
                _ => return Err(misfit()),
            }
        }
        for (at, output) in outputs.iter().enumerate() {
            match (output, &self.outputs.staged[at]) {
                (None, Some(_)) => {}
                (Some(memory), None) => self.outputs.spans[at] = hold(memory, ports.outputs[at])?,
                _ => return Err(misfit()),
            }
        }
        self.profile = profile;
        Ok(())
    }

    fn run(&mut self, Signals { stop, pacer, .. }: &Signals, team: Option<&Arc<Team>>) {
        let run = Run {
            operands: &self.operands.spans,
            outputs: &self.outputs.spans,
            literals: self.prepared.literals.span(),
            scratch: self.scratch.span(),
            stop,
            pacer,
            workspaces: self.workspaces.span(),
            team,
            workers: self.prepared.workers,
            profile: self.profile.then(Mutex::default),
        };
        let (stopped, device_time) = pacer.time(|| self.prepared.executable.run(&run).is_err());
        let kernels = run.profile.map(Mutex::into_inner).unwrap_or_default();
        self.finished = Some(Finished { device_time, kernels, stopped });
        self.bound.clear();
    }
}

fn lay_end_to_end(pieces: &[&[u8]], mut rest: &mut [u8]) -> Result<()> {
    for piece in pieces {
        rest.split_off_mut(..piece.len()).ok_or_else(misfit)?.copy_from_slice(piece);
    }
    rest.fill(0);
    Ok(())
}

fn misfit() -> DeviceError {
    DeviceError::NotSubmitted("the bindings do not fit the program".into())
}

impl Frame for CpuFrame {
    fn bind(&mut self, bindings: Bindings) -> Result<()> {
        self.signals.stop.store(false, Ordering::Relaxed);
        self.idle().bind(bindings).inspect_err(|_| self.idle().bound.clear())
    }

    fn encode(&mut self) -> Result<Option<GraphUpdate>> {
        Ok(None)
    }

    fn submit(&mut self, lane: usize) -> Result<()> {
        let job = self.job.as_mut().expect("no run is in flight");
        if job.prepared.inline {
            job.run(&self.signals, None);
            return Ok(());
        }
        let lanes = job.prepared.lanes.clone();
        let lane = lanes.get(lane).inspect_err(|_| job.bound.clear())?;
        let (mut job, signals) =
            (self.job.take().expect("it was there above"), self.signals.clone());
        lane.start(move |team| {
            team.attend(|| job.run(&signals, Some(team)));
            let mut mailbox = signals.mailbox.lock();
            mailbox.returned = Some(job);
            let waker = mailbox.waker.take();
            drop(mailbox);
            waker.into_iter().for_each(Waker::wake);
        });
        Ok(())
    }

    fn arm(&mut self, waker: &Waker) -> Result<Armed> {
        let mut mailbox = self.signals.mailbox.lock();
        if self.job.is_some() || mailbox.returned.is_some() {
            return Ok(Armed::Polled);
        }
        mailbox.waker = Some(waker.clone());
        self.signals.pacer.set_waker(waker);
        Ok(Armed::Wakes)
    }

    fn poll(&mut self) -> Poll<Result<Finished>> {
        if self.job.is_none() {
            self.job = self.signals.mailbox.lock().returned.take();
        }
        let finished = self.job.as_mut().and_then(|job| job.finished.take());
        finished.map_or(Poll::Pending, |finished| Poll::Ready(Ok(finished)))
    }

    fn pace(&mut self, slice: Duration) {
        self.signals.pacer.set_slice(slice);
    }

    fn pause(&self) -> Option<Pause> {
        self.signals.pacer.pause().map(|device_time| Pause { device_time, keeps_lane: true })
    }

    fn resume(&mut self, _lane: usize) -> Result<()> {
        self.signals.pacer.resume();
        Ok(())
    }

    fn stop(&mut self) {
        self.signals.stop.store(true, Ordering::Relaxed);
        self.signals.pacer.release();
    }

    fn output(&self, index: usize) -> &[u8] {
        let job = self.job.as_ref().expect("no run is in flight");
        let span = job.outputs.staged[index].as_ref().expect("the output is staged").span();
        // SAFETY: the frame owns the block, and cannot run while it is borrowed.
        unsafe { span.read(0..span.bytes()) }
    }
}

impl Drop for CpuFrame {
    fn drop(&mut self) {
        self.stop();
    }
}
