//! Runs a frame's segments on a lane, and watches for their ends.

use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Instant;

use ocl::core::{self as cl, CommandQueue, Event};
use ocl::ffi::{CL_FALSE, cl_mem, clEnqueueFillBuffer, clEnqueueReadBuffer, clEnqueueWriteBuffer};
use wavegate_device::{Armed, Result};
use wavegate_protocol::GraphUpdate;
use wavegate_provider::{Ended, Executable, FrameMemory, Runner, Slice, Upload, indeterminate};

use crate::backend::{OpenCl, Shared};
use crate::encode::{Encoder, Handle, Stretch};
use crate::memory::{Allocation, Pinned};
use crate::{check, event, failed};

pub struct OpenClRunner {
    shared: &'static Shared,
    encoder: Encoder,
    /// The mirror, and then a byte for a loop's flag.
    host: Pinned,
    lane: &'static CommandQueue,
    slice: Slice,
    submitted: Instant,
    /// Of the segment in flight: its start, the end of each step if they are timed, and its end.
    marks: Vec<Event>,
    /// Empty unless the run is profiled.
    step_times: Vec<u64>,
    waker: Option<Waker>,
}

impl OpenClRunner {
    pub fn new(
        shared: &'static Shared,
        executable: Arc<Executable<OpenCl>>,
        memory: &FrameMemory<Allocation>,
    ) -> Result<Self> {
        Ok(Self {
            shared,
            host: shared.heap.pinned(executable.layout.mirror_bytes() + 1)?,
            encoder: Encoder::new(shared, executable, memory)?,
            lane: &shared.lanes[0],
            slice: Slice::default(),
            submitted: Instant::now(),
            marks: Vec::new(),
            step_times: Vec::new(),
            waker: None,
        })
    }

    fn executable(&self) -> &Arc<Executable<OpenCl>> {
        &self.encoder.bound.executable
    }

    /// A segment whole, or a step at a time if each is timed.
    fn stretches(&self, segment: usize) -> impl Iterator<Item = Stretch> + use<> {
        let steps = self.executable().segments[segment].sequence().count();
        let length = if self.step_times.is_empty() { steps.max(1) } else { 1 };
        (0..steps).step_by(length).map(move |first| (segment, first..first + length))
    }

    fn enqueue(&mut self, uploads: &[Upload]) -> Result<()> {
        let (executable, segment) = (self.executable().clone(), self.slice.segment);
        let layout = &executable.layout;
        uploads.iter().try_for_each(|&upload| self.upload(upload))?;
        if self.slice.opens_run() && !layout.mirrored_operands.is_empty() {
            let source = Some(self.host.bytes().as_ptr().expose_provenance());
            self.upload(Upload { offset: 0, bytes: layout.mirrored_operands.len(), source })?;
        }
        self.marks.push(event::mark(self.lane)?);
        if self.slice.part.is_some() {
            for step in self.slice.sequence(&executable.segments) {
                self.encoder.bound.launch(&executable.steps[step], &self.slice, self.lane)?;
                self.lap()?;
            }
        } else {
            for stretch in self.stretches(segment) {
                self.encoder.enqueue(&stretch, self.lane)?;
                self.lap()?;
            }
        }
        let (flag, outputs) = (layout.mirror_bytes(), &layout.mirrored_outputs);
        let end = match executable.segments[segment].running {
            Some(running) => self.download(self.encoder.bound.address(running), flag..flag + 1)?,
            None if executable.is_last(&self.slice) && !outputs.is_empty() => {
                self.download((self.encoder.bound.block.raw(), outputs.start), outputs.clone())?
            }
            None => event::mark(self.lane)?,
        };
        self.marks.push(end);
        cl::flush(self.lane).map_err(failed)
    }

    /// Marks the end of a step, if steps are timed.
    fn lap(&mut self) -> Result<()> {
        if !self.step_times.is_empty() {
            self.marks.push(event::mark(self.lane)?);
        }
        Ok(())
    }

    fn upload(&self, Upload { offset, bytes, source }: Upload) -> Result<()> {
        let (lane, to) = (self.lane.as_ptr(), self.encoder.bound.block.raw());
        let (zero, waits, event) = (std::ptr::from_ref(&0u8).cast(), null(), null_mut());
        // SAFETY: an upload lies inside the block, and its source lasts until the run ends.
        check("an upload", unsafe {
            match source.map(std::ptr::with_exposed_provenance) {
                Some(from) => {
                    clEnqueueWriteBuffer(lane, to, CL_FALSE, offset, bytes, from, 0, waits, event)
                }
                None => clEnqueueFillBuffer(lane, to, zero, 1, offset, bytes, 0, waits, event),
            }
        })
    }

    fn download(&mut self, (from, offset): (cl_mem, usize), to: Range<usize>) -> Result<Event> {
        let (lane, bytes, mut event) = (self.lane.as_ptr(), to.len(), null_mut());
        let to = self.host.bytes_mut()[to].as_mut_ptr().cast();
        // SAFETY: the host's bytes are left alone until the event, which is new, has completed.
        unsafe {
            let status =
                clEnqueueReadBuffer(lane, from, CL_FALSE, offset, bytes, to, 0, null(), &mut event);
            check("a download", status).map(|()| Event::from_raw_create_ptr(event))
        }
    }

    fn end(&self) -> &Event {
        self.marks.last().expect("a segment is in flight")
    }

    fn ended(&mut self) -> Ended {
        let times: Vec<_> = self.marks.iter().map(event::ended_ns).collect();
        let between = |start: Option<u64>, end: Option<u64>| end?.checked_sub(start?);
        let executable = self.executable().clone();
        let segment = &executable.segments[self.slice.segment];
        if !self.step_times.is_empty() {
            for (step, span) in self.slice.sequence(&executable.segments).zip(times.windows(2)) {
                self.step_times[step] += between(span[0], span[1]).unwrap_or(0);
            }
        }
        let flag = self.host.bytes()[executable.layout.mirror_bytes()];
        // The device cannot have taken longer than the host has waited.
        let waited_ns = self.submitted.elapsed().as_nanos() as u64;
        let device_ns =
            between(times[0], times[times.len() - 1]).map_or(waited_ns, |ns| ns.min(waited_ns));
        Ended { device_ns, running: segment.running.is_some() && flag != 0 }
    }
}

impl Runner for OpenClRunner {
    type Block = Allocation;

    fn mirror(&self) -> &[u8] {
        self.host.bytes()
    }

    fn mirror_mut(&mut self) -> &mut [u8] {
        self.host.bytes_mut()
    }

    fn bind(&mut self, slot: usize, block: &Allocation) {
        self.encoder.bind(slot, Handle::of(block));
    }

    /// A command buffer whose memory has moved is recorded again, so no update is tried.
    fn encode(&mut self, profile: bool) -> Result<Option<GraphUpdate>> {
        self.waker = None;
        self.shared.default_queue.ready_for(&self.executable().steps)?;
        self.stop_flag().iter().for_each(|flag| flag.store(0, Ordering::Release));
        self.step_times = vec![0; if profile { self.executable().steps.len() } else { 0 }];
        self.stretches(0).try_for_each(|stretch| self.encoder.record(&stretch).map(drop))?;
        Ok(None)
    }

    fn submit(&mut self, lane: usize, uploads: &[Upload], slice: &Slice) -> Result<()> {
        (self.lane, self.slice) = (&self.shared.lanes[lane], slice.clone());
        self.submitted = Instant::now();
        self.marks.clear();
        let enqueued = self.enqueue(uploads).and_then(|()| match &self.waker {
            Some(waker) => event::wake_after(self.end(), waker),
            None => Ok(()),
        });
        // Part of the segment may have started, and an error must leave nothing on the device.
        enqueued.or_else(|error| {
            cl::finish(self.lane).map_err(failed).map_err(indeterminate).and(Err(error))
        })
    }

    fn arm(&mut self, waker: &Waker) -> Armed {
        // Polling is how a tenant's kernel is known not to be holding up the dispatch thread.
        let calls_back = self.shared.calls_back && !self.executable().polls;
        if !calls_back || event::wake_after(self.end(), waker).is_err() {
            return Armed::Polled;
        }
        self.waker = Some(waker.clone());
        Armed::Wakes
    }

    fn poll(&mut self) -> Poll<Result<Ended>> {
        if !event::is_complete(self.end()).map_err(indeterminate)? {
            return Poll::Pending;
        }
        Poll::Ready(Ok(self.ended()))
    }

    fn stop_flag(&self) -> Option<&'static AtomicU64> {
        self.encoder.bound.stop.as_ref().map(|flag| flag.word())
    }

    fn step_times(&self) -> Vec<u64> {
        self.step_times.clone()
    }
}
