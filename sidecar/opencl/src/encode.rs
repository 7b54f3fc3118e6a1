//! Puts a frame's steps on a queue, one by one or as recorded command buffers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use ocl::core::CommandQueue;
use ocl::ffi::cl_mem;
use wavegate_compiler::schedule::Place;
use wavegate_device::Result;
use wavegate_provider::{Executable, FrameMemory, Location, Slice, Step};

use crate::backend::{Call, OpenCl, Shared};
use crate::clblast;
use crate::command_buffer::CommandBuffer;
use crate::memory::Allocation;
use crate::stop::StopFlag;

/// A buffer that someone else keeps alive while it is in use.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Handle {
    address: usize,
    serial: u64,
}

impl Handle {
    pub fn of(allocation: &Allocation) -> Self {
        let buffer = allocation.buffer();
        Self { address: buffer.memory.as_ptr().expose_provenance(), serial: buffer.serial }
    }

    pub fn raw(self) -> cl_mem {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

/// A frame's executable, and the memory object of everything that it uses.
pub struct Bound {
    pub executable: Arc<Executable<OpenCl>>,
    pub block: Handle,
    workspace: Handle,
    /// By slot.
    residents: Vec<Handle>,
    /// There if a kernel polls.
    pub stop: Option<StopFlag>,
}

/// A segment, and some positions in its sequence of steps.
pub type Stretch = (usize, Range<usize>);

pub struct Encoder {
    shared: &'static Shared,
    pub bound: Bound,
    /// All made for the memory that is bound now.
    recordings: HashMap<Stretch, CommandBuffer>,
}

impl Bound {
    pub fn address(&self, place: Place) -> (cl_mem, usize) {
        match self.executable.layout.locate(place) {
            Location::Frame { offset } => (self.block.raw(), offset),
            Location::Resident { slot, offset } => (self.residents[slot].raw(), offset),
        }
    }

    fn steps(&self, (segment, positions): &Stretch) -> impl Iterator<Item = &Step<OpenCl>> {
        let sequence = self.executable.segments[*segment].sequence();
        sequence.take(positions.end).skip(positions.start).map(|step| &self.executable.steps[step])
    }

    /// `slice` says which of a launch's workgroups run.
    pub fn launch(&self, step: &Step<OpenCl>, slice: &Slice, queue: &CommandQueue) -> Result<()> {
        let at = |place| self.address(place);
        // SAFETY: every place is in the frame's own memory or in memory bound to it, and both
        // outlive the run. The workspace is as large as any call asked for.
        unsafe {
            match step {
                Step::Launch(launch, function) => {
                    function.invoke(launch, &at, self.stop.as_ref(), |invocation| {
                        invocation.launch(slice.groups(launch.groups), queue)
                    })
                }
                Step::Call { call: Call::Native(call), .. } => {
                    call.launch(queue, &at, self.workspace.raw())
                }
                Step::Call { call: Call::MatMul(call), .. } => {
                    clblast::launch(call, queue, &at, self.workspace.raw())
                }
            }
        }
    }

    fn record(&self, step: &Step<OpenCl>, buffer: &mut CommandBuffer) -> Result<()> {
        let Step::Launch(launch, function) = step else {
            unreachable!("a schedule with library calls is not recorded")
        };
        // SAFETY: as for a launch.
        unsafe { buffer.add(launch, function, &|place| self.address(place), self.stop.as_ref()) }
    }
}

impl Encoder {
    pub fn new(
        shared: &'static Shared,
        executable: Arc<Executable<OpenCl>>,
        memory: &FrameMemory<Allocation>,
    ) -> Result<Self> {
        let flags = shared.stop_flags.as_ref().filter(|_| executable.polls);
        let bound = Bound {
            stop: flags.map(|flags| flags.take()).transpose()?,
            block: Handle::of(&memory.block),
            workspace: Handle::of(&memory.workspace),
            residents: vec![Handle::default(); executable.layout.slots()],
            executable,
        };
        Ok(Self { shared, bound, recordings: HashMap::new() })
    }

    pub fn bind(&mut self, slot: usize, handle: Handle) {
        if std::mem::replace(&mut self.bound.residents[slot], handle) != handle {
            self.recordings.clear();
        }
    }

    /// The stretch's command buffer, unless its steps are launched one by one.
    pub fn record(&mut self, stretch: &Stretch) -> Result<Option<&mut CommandBuffer>> {
        let Self { shared, bound, recordings } = self;
        let wanted = bound.executable.graph && !stretch.1.is_empty();
        let Some(extension) = shared.command_buffers.as_ref().filter(|_| wanted) else {
            return Ok(None);
        };
        Ok(Some(match recordings.entry(stretch.clone()) {
            Entry::Occupied(held) => held.into_mut(),
            Entry::Vacant(absent) => {
                absent.insert(extension.record(&shared.lanes[0], |buffer| {
                    bound.steps(stretch).try_for_each(|step| bound.record(step, buffer))
                })?)
            }
        }))
    }

    pub fn enqueue(&mut self, stretch: &Stretch, queue: &CommandQueue) -> Result<()> {
        if let Some(recording) = self.record(stretch)? {
            // SAFETY: it names only the frame's memory and what is bound to it now.
            return unsafe { recording.replay(queue) };
        }
        self.bound
            .steps(stretch)
            .try_for_each(|step| self.bound.launch(step, &Slice::default(), queue))
    }
}
