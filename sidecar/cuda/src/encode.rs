//! Puts a segment's work on a stream, which either runs it or records it.

use std::ops::Range;
use std::sync::Arc;

use smallvec::smallvec;
use wavegate_compiler::schedule::{Launch, Place};
use wavegate_device::Result;
use wavegate_provider::{Executable, Location, Slice, Step};

use crate::backend::{Cuda, Gpu};
use crate::control::{self, Signal};
use crate::driver::Stream;
use crate::graph::{Graph, Loop, Node};
use crate::kernel::{Function, Invocation};
use crate::mapped::Mapped;

/// How long a loop stays on the device before it returns to the host. That ends its slice, so
/// that another run, or a call that stalls the device, can have a turn.
const LOOP_SLICE_NS: u64 = 2_000_000;
/// Up to this size one workgroup writes outputs to the host sooner than a copy engine does.
const KERNEL_COPY_BYTES: usize = 32 << 10;

/// A frame's executable, and the address of everything that it uses.
pub struct Bound {
    pub gpu: &'static Gpu,
    pub executable: Arc<Executable<Cuda>>,
    pub block: u64,
    /// The clock, then the libraries' workspace.
    pub workspace: u64,
    /// By slot; 0 where the tensor is staged.
    pub residents: Vec<u64>,
    pub mirror: Mapped,
    pub report: Signal,
    pub stop: Signal,
    /// One `u64` for each step, once a run has been profiled.
    pub step_times: Option<Mapped>,
    pub profile: bool,
}

impl Bound {
    fn address(&self, place: Place) -> u64 {
        match self.executable.layout.locate(place) {
            Location::Frame { offset } => self.block + offset as u64,
            Location::Resident { slot, offset } => self.residents[slot] + offset as u64,
        }
    }

    pub fn invocation<'a>(
        &self,
        launch: &Launch,
        function: &'a Function,
        groups: Range<u32>,
    ) -> Invocation<'a> {
        let buffers = launch.buffers.iter().map(|&place| self.address(place));
        let parameters = buffers.chain(launch.arguments.iter().map(|argument| argument.bits()));
        let stop = [self.workspace + control::SEEN_OFFSET, self.stop.address()];
        let parameters = parameters.chain(stop.into_iter().filter(|_| function.polls));
        Invocation {
            function,
            groups: groups.len() as u32,
            parameters: parameters.chain([groups.start.into()]).collect(),
        }
    }

    /// Runs a slice a launch at a time.
    pub fn launch(&self, stream: Stream, slice: &Slice) -> Result<()> {
        let mut encoder = Encoder::new(self, stream, slice.clone());
        encoder.start()?;
        encoder.turns()?;
        encoder.finish()
    }

    pub fn record_step(&self, segment: usize, step: usize) -> Result<Graph> {
        let recorder = self.gpu.recorder.lock();
        let mut encoder = Encoder::new(self, *recorder, Slice { segment, part: None });
        Ok(Graph::record(*recorder, || encoder.step(step))?.0)
    }

    /// Records a segment. Also gives each step's node, where it is one kernel.
    pub fn record(&self, segment: usize) -> Result<(Graph, Vec<Option<Node>>)> {
        let recorder = self.gpu.recorder.lock();
        let stream = *recorder;
        let mut encoder = Encoder::new(self, stream, Slice { segment, part: None });
        let shape = &self.executable.segments[segment];
        if !shape.loops {
            return Graph::record(stream, || {
                encoder.start()?;
                let nodes = shape.steps.clone().map(|step| encoder.recorded_step(step));
                let nodes = nodes.collect::<Result<_>>()?;
                encoder.finish().map(|()| nodes)
            });
        }
        let (graph, repeat) = Graph::record(stream, || {
            encoder.start()?;
            let repeat = Loop::add(self.gpu.context, stream)?;
            encoder.follows_kernel = false;
            encoder.finish().map(|()| repeat)
        })?;
        repeat.fill(&graph, stream, || {
            encoder.follows_kernel = false;
            encoder.turns()?;
            encoder.steer(&repeat)
        })?;
        Ok((graph, vec![None; shape.steps.len()]))
    }
}

struct Encoder<'a> {
    bound: &'a Bound,
    stream: Stream,
    slice: Slice,
    /// Whether the last thing on the stream is a kernel of ours, which the next may overlap.
    follows_kernel: bool,
}

impl<'a> Encoder<'a> {
    fn new(bound: &'a Bound, stream: Stream, slice: Slice) -> Self {
        Self { bound, stream, slice, follows_kernel: false }
    }

    fn kernel(&mut self, invocation: &Invocation) -> Result<()> {
        let early = std::mem::replace(&mut self.follows_kernel, true) && self.bound.gpu.overlaps;
        // Workgroups that start early crowd the multiprocessors that are free first. A tenant's may
        // then stay for long, and take twice the time.
        let early = early && !invocation.function.polls;
        // SAFETY: every address is of the frame's own memory or of memory bound to it, at a place
        // that the schedule keeps inside its buffer; both outlive the run.
        unsafe { invocation.launch(self.stream, early) }
    }

    fn start(&mut self) -> Result<()> {
        let Bound { gpu, executable, block, workspace, mirror, .. } = self.bound;
        let operands = &executable.layout.mirrored_operands;
        let words = if self.slice.opens_run() { words(operands) } else { 0 };
        self.kernel(&Invocation {
            function: &gpu.control.start,
            groups: (words as u32).div_ceil(control::WORKGROUP).max(1),
            parameters: smallvec![
                *workspace,
                *block,
                mirror.address(),
                words,
                executable.polls.into()
            ],
        })
    }

    fn turns(&mut self) -> Result<()> {
        self.slice.sequence(&self.bound.executable.segments).try_for_each(|step| {
            self.step(step)?;
            self.lap(step)
        })
    }

    fn recorded_step(&mut self, step: usize) -> Result<Option<Node>> {
        let node = Node::added(self.stream, || self.step(step))?;
        self.lap(step).map(|()| node)
    }

    fn step(&mut self, step: usize) -> Result<()> {
        let bound = self.bound;
        match &bound.executable.steps[step] {
            Step::Launch(launch, function) => {
                self.kernel(&bound.invocation(launch, function, self.slice.groups(launch.groups)))
            }
            Step::Call { call, .. } => {
                self.follows_kernel = false;
                let workspace = bound.workspace + control::CLOCK_BYTES as u64;
                // SAFETY: as for a kernel. The workspace is as large as any call asked for.
                unsafe { call.launch(self.stream, &|place| bound.address(place), workspace) }
            }
        }
    }

    fn lap(&mut self, step: usize) -> Result<()> {
        let Bound { gpu, workspace, step_times: Some(times), profile: true, .. } = self.bound
        else {
            return Ok(());
        };
        let total = times.address() + (step * size_of::<u64>()) as u64;
        let parameters = smallvec![*workspace, total];
        self.kernel(&Invocation { function: &gpu.control.lap, groups: 1, parameters })
    }

    fn steer(&mut self, repeat: &Loop) -> Result<()> {
        let Bound { gpu, workspace, stop, .. } = self.bound;
        let parameters =
            smallvec![*workspace, repeat.condition, self.running(), stop.address(), LOOP_SLICE_NS];
        self.kernel(&Invocation { function: &gpu.control.steer, groups: 1, parameters })
    }

    fn finish(&mut self) -> Result<()> {
        let Bound { gpu, executable, block, workspace, mirror, report, .. } = self.bound;
        let outputs = &executable.layout.mirrored_outputs;
        let (to, from) = (mirror.address() + outputs.start as u64, block + outputs.start as u64);
        let mut words = if executable.is_last(&self.slice) { words(outputs) } else { 0 };
        if words > 0 && outputs.len() > KERNEL_COPY_BYTES {
            // SAFETY: the range lies in both the block and the mirror, which outlive the run.
            unsafe { self.stream.copy(to, from, outputs.len())? };
            (words, self.follows_kernel) = (0, false);
        }
        let parameters = smallvec![*workspace, to, from, words, self.running(), report.address()];
        self.kernel(&Invocation { function: &gpu.control.finish, groups: 1, parameters })
    }

    /// The address of the segment's flag, or null.
    fn running(&self) -> u64 {
        let running = self.bound.executable.segments[self.slice.segment].running;
        running.map_or(0, |place| self.bound.address(place))
    }
}

fn words(range: &Range<usize>) -> u64 {
    (range.len() / control::WORD_BYTES) as u64
}
