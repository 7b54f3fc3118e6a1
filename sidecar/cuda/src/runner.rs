//! Runs a frame's segments on a lane, and watches for their ends.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use wavegate_device::{Armed, DeviceError, Result};
use wavegate_protocol::GraphUpdate;
use wavegate_provider::{Ended, Executable, FrameMemory, Runner, Slice, Upload, indeterminate};

use crate::backend::{Cuda, Gpu};
use crate::control::Signal;
use crate::driver::{Stream, call};
use crate::encode::Bound;
use crate::memory::Allocation;
use crate::recording::Recordings;

/// A segment that faults never reports, so one that is late is asked after this often.
const FAULT_CHECK: Duration = Duration::from_millis(1);
/// Segments recorded before a run starts. Later ones are as they come up, between other work.
const SEGMENTS_RECORDED_AHEAD: usize = 4;

pub struct CudaRunner {
    /// By segment: the plain graphs, and those that time each step.
    recordings: [Vec<Recordings>; 2],
    bound: Bound,
    lane: Stream,
    /// When the segment in flight was submitted, or last found to be running.
    checked: Instant,
}

impl CudaRunner {
    pub fn new(
        gpu: &'static Gpu,
        executable: Arc<Executable<Cuda>>,
        memory: &FrameMemory<Allocation>,
        donor: Option<Self>,
    ) -> Result<Self> {
        let mut recordings = donor.map(|donor| donor.recordings).unwrap_or_default();
        for recordings in &mut recordings {
            let segments = if executable.graph { executable.segments.len() } else { 0 };
            recordings.resize_with(segments, Recordings::default);
            recordings.iter_mut().for_each(Recordings::donate);
        }
        let pool = &gpu.heap.mapped;
        let bound = Bound {
            gpu,
            block: memory.block.address(),
            workspace: memory.workspace.address(),
            residents: vec![0; executable.layout.slots()],
            mirror: pool.take(executable.layout.mirror_bytes())?,
            report: Signal::new(pool)?,
            stop: Signal::new(pool)?,
            step_times: None,
            profile: false,
            executable,
        };
        Ok(Self { recordings, bound, lane: gpu.lanes[0], checked: Instant::now() })
    }

    fn enqueue(&mut self, uploads: &[Upload], slice: &Slice) -> Result<()> {
        let (bound, lane) = (&self.bound, self.lane);
        for &Upload { offset, bytes, source } in uploads {
            let to = bound.block + offset as u64;
            // SAFETY: an upload lies inside the block, and its source lasts until the run ends.
            unsafe {
                match source {
                    Some(from) => call!(cuMemcpyHtoDAsync_v2(to, from as _, bytes, lane.raw()))?,
                    None => call!(cuMemsetD8Async(to, 0, bytes, lane.raw()))?,
                }
            }
        }
        let held = self.recordings[usize::from(bound.profile)].get_mut(slice.segment);
        let Some(held) = held.filter(|_| slice.part.is_none()) else {
            return bound.launch(lane, slice);
        };
        held.refresh(bound, slice.segment)?;
        // SAFETY: the graph names only the frame's memory and what is bound to it now.
        unsafe { held.replay().launch(lane) }
    }

    /// Finds out whether a segment that has not reported has faulted.
    fn check_lane(&self) -> Result<()> {
        self.bound.gpu.context.enter()?;
        if self.lane.is_idle()? && self.bound.report.report().is_none() {
            return Err(DeviceError::Indeterminate("a segment ended without reporting".into()));
        }
        Ok(())
    }
}

impl Runner for CudaRunner {
    type Block = Allocation;

    fn mirror(&self) -> &[u8] {
        self.bound.mirror.bytes()
    }

    fn mirror_mut(&mut self) -> &mut [u8] {
        self.bound.mirror.bytes_mut()
    }

    fn bind(&mut self, slot: usize, block: &Allocation) {
        self.bound.residents[slot] = block.address();
    }

    fn encode(&mut self, profile: bool) -> Result<Option<GraphUpdate>> {
        let bound = &mut self.bound;
        bound.gpu.context.enter()?;
        bound.stop.set(0);
        bound.profile = profile;
        if profile {
            let bytes = bound.executable.steps.len() * size_of::<u64>();
            let times = bound.step_times.take();
            let times = times.map_or_else(|| bound.gpu.heap.mapped.take(bytes), Ok)?;
            bound.step_times.insert(times).bytes_mut().fill(0);
        }
        let recordings = self.recordings[usize::from(profile)].iter_mut();
        let mut outcome = None;
        for (segment, held) in recordings.take(SEGMENTS_RECORDED_AHEAD).enumerate() {
            let update = held.refresh(bound, segment)?;
            // A refusal says more than a success.
            if matches!(outcome, None | Some(GraphUpdate::Success)) {
                outcome = update.or(outcome);
            }
        }
        Ok(outcome)
    }

    fn submit(&mut self, lane: usize, uploads: &[Upload], slice: &Slice) -> Result<()> {
        self.bound.gpu.context.enter()?;
        self.lane = self.bound.gpu.lanes[lane];
        self.bound.report.set(0);
        let enqueued = self.enqueue(uploads, slice);
        self.checked = Instant::now();
        // Part of the segment may have started, and an error must leave nothing on the device.
        enqueued.or_else(|error| self.lane.wait().map_err(indeterminate).and(Err(error)))
    }

    fn arm(&mut self, _waker: &Waker) -> Armed {
        Armed::Polled
    }

    fn poll(&mut self) -> Poll<Result<Ended>> {
        if let Some(ended) = self.bound.report.report() {
            return Poll::Ready(Ok(ended));
        }
        if self.checked.elapsed() > FAULT_CHECK {
            self.check_lane().map_err(indeterminate)?;
            self.checked = Instant::now();
        }
        Poll::Pending
    }

    fn stop_flag(&self) -> Option<&'static AtomicU64> {
        Some(self.bound.stop.word())
    }

    fn step_times(&self) -> Vec<u64> {
        let bytes = self.bound.step_times.as_ref().map(|times| times.bytes()).unwrap_or_default();
        bytes.as_chunks().0.iter().map(|&time| u64::from_le_bytes(time)).collect()
    }
}
