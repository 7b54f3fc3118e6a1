//! A frame: stages a run's operands, walks its segments, and brings its outputs back.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::{Poll, Waker, ready};
use std::thread;
use std::time::Duration;

use wavegate_device::{
    Armed, Bindings, DeviceError, Finished, Frame, Memory, Pause, Result, Source,
};
use wavegate_protocol::{DeviceTime, GraphUpdate, KernelTime};
use wavegate_wave::limits::LONE_SLICE;

use crate::resident::Resident;
use crate::slice::Cursor;
use crate::watchdog::Watch;
use crate::{Backend, Block, Ended, Executable, FrameMemory, Runner, Upload};

pub struct SegmentedFrame<B: Backend> {
    /// Ends before the runner, whose flag it has.
    watch: Option<Watch>,
    runner: B::Runner,
    executable: Arc<Executable<B>>,
    memory: FrameMemory<B::Block>,
    large_outputs: Vec<LargeOutput>,
    uploads: Vec<Upload>,
    /// Whether the block holds the literals: true once a run has got past its first segment.
    has_literals: bool,
    run: Run,
}

/// A staged output that the mirror does not hold.
struct LargeOutput {
    slot: usize,
    range: Range<usize>,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Run {
    profile: bool,
    lane: usize,
    pace: Option<Duration>,
    cursor: Cursor,
    /// While the run is paused, what its last slice has left to do.
    next: Option<Next>,
    device_ns: u64,
    stop_asked: bool,
    waker: Option<Waker>,
    /// Set while a thread reads the large outputs, after the last segment.
    download: Option<Receiver<(Vec<LargeOutput>, Result<()>)>>,
}

#[derive(Clone, Copy)]
enum Next {
    /// The beginning, also after an interruption.
    Restart,
    Segment(usize),
    Part,
}

impl<B: Backend> SegmentedFrame<B> {
    pub fn new(
        backend: &B,
        executable: Arc<Executable<B>>,
        workspace_bytes: usize,
        donor: Option<Box<dyn Frame>>,
    ) -> Result<Self> {
        let donor = donor.and_then(|frame| (frame as Box<dyn Any>).downcast::<Self>().ok());
        // The rest of the donor ends here, so its memory is free before more is taken.
        let donor = donor.map(|frame| frame.runner);
        let memory = FrameMemory {
            block: Arc::new(backend.allocate(executable.layout.bytes)?),
            workspace: backend.allocate(workspace_bytes)?,
        };
        let large = executable.layout.large_outputs();
        let large = large.map(|(slot, range)| LargeOutput { slot, range, bytes: Vec::new() });
        Ok(Self {
            watch: None,
            large_outputs: large.collect(),
            runner: backend.runner(executable.clone(), &memory, donor)?,
            executable,
            memory,
            uploads: Vec::new(),
            has_literals: false,
            run: Run::default(),
        })
    }

    fn stage(&mut self, slot: usize, pieces: &[&[u8]]) -> Result<()> {
        let layout = &self.executable.layout;
        let given: usize = pieces.iter().map(|piece| piece.len()).sum();
        let range = layout.staged(slot).filter(|range| given <= range.len());
        let range = range.ok_or_else(|| misbound(slot))?;
        let mut offset = range.start;
        if layout.is_mirrored(&range) {
            let mirror = self.runner.mirror_mut();
            for piece in pieces {
                mirror[offset..][..piece.len()].copy_from_slice(piece);
                offset += piece.len();
            }
            mirror[offset..range.end].fill(0);
        } else {
            for piece in pieces {
                self.uploads.push(upload(offset, piece));
                offset += piece.len();
            }
            self.uploads.push(Upload { offset, bytes: range.end - offset, source: None });
        }
        Ok(())
    }

    fn bind_resident(&mut self, slot: usize, memory: &Arc<dyn Memory>) -> Result<()> {
        let block = (&**memory as &dyn Any).downcast_ref().map(Resident::block);
        let block = block.filter(|_| self.executable.layout.staged(slot).is_none());
        self.runner.bind(slot, block.ok_or_else(|| misbound(slot))?);
        Ok(())
    }

    fn go_on(&mut self, next: Next) -> Result<()> {
        let (Executable { timings, segments, .. }, run) = (&*self.executable, &mut self.run);
        let pace = run.pace.unwrap_or(LONE_SLICE);
        match next {
            Next::Restart => run.cursor = timings.begin(segments, 0, pace),
            Next::Segment(segment) => run.cursor = timings.begin(segments, segment, pace),
            Next::Part => timings.advance(segments, &mut run.cursor, pace),
        }
        let uploads = if let Next::Restart = next { &self.uploads[..] } else { &[] };
        self.watch.iter().for_each(Watch::note_poll);
        self.runner.submit(run.lane, uploads, &run.cursor.slice).inspect_err(|_| self.watch = None)
    }

    /// What follows a slice that has ended, unless that was the last.
    fn after(&mut self, ended: Ended) -> Option<Next> {
        let (Executable { timings, segments, .. }, run) = (&*self.executable, &mut self.run);
        if self.watch.as_ref().is_some_and(Watch::take_interruption) {
            return Some(Next::Restart);
        }
        timings.record(segments, &mut run.cursor, ended.device_ns);
        let (slice, segment) = (&run.cursor.slice, &segments[run.cursor.slice.segment]);
        let following = if ended.running { segment.next_if_running } else { segment.next };
        let next = if slice.closes() { Next::Segment(following) } else { Next::Part };
        (!self.executable.is_last(slice)).then_some(next)
    }

    fn stopped(&mut self) -> Poll<Result<Finished>> {
        (self.watch, self.run.next) = (None, None);
        Poll::Ready(Ok(self.finished(true)))
    }

    /// Copies to pageable memory block their caller, so they get a thread.
    fn start_download(&mut self) -> Result<()> {
        let outputs = self.large_outputs.iter_mut().map(|output| LargeOutput {
            slot: output.slot,
            range: output.range.clone(),
            bytes: std::mem::take(&mut output.bytes),
        });
        let mut outputs: Vec<_> = outputs.collect();
        let (block, waker) = (self.memory.block.clone(), self.run.waker.clone());
        let (sender, receiver) = mpsc::channel();
        let download = move || {
            let read = outputs.iter_mut().try_for_each(|output| {
                if output.bytes.is_empty() {
                    output.bytes = vec![0; output.range.len()];
                }
                block.read_at(output.range.start, &mut output.bytes)
            });
            drop(block);
            // Nobody listens only if the frame is gone.
            let _ = sender.send((outputs, read));
            waker.into_iter().for_each(Waker::wake);
        };
        thread::Builder::new().name("download".into()).spawn(download).map_err(|error| {
            DeviceError::NotSubmitted(format!("cannot start a thread to read outputs: {error}"))
        })?;
        self.run.download = Some(receiver);
        Ok(())
    }

    fn finished(&self, stopped: bool) -> Finished {
        let times = if self.run.profile { self.runner.step_times() } else { Vec::new() };
        let kernels = self.executable.steps.iter().zip(times).map(|(step, ns)| KernelTime {
            kernel: step.label().into(),
            device_ns: DeviceTime { ns },
        });
        let device_time = DeviceTime { ns: self.run.device_ns };
        Finished { device_time, kernels: kernels.collect(), stopped }
    }
}

impl<B: Backend> Frame for SegmentedFrame<B> {
    fn bind(&mut self, bindings: Bindings) -> Result<()> {
        self.run = Run { profile: bindings.profile, pace: self.run.pace, ..Run::default() };
        self.uploads.clear();
        if !self.has_literals {
            let offset = self.executable.layout.literals_offset();
            self.uploads.push(upload(offset, &self.executable.literals));
        }
        for (slot, source) in bindings.operands.iter().enumerate() {
            match source {
                Source::Host(pieces) => self.stage(slot, pieces)?,
                Source::Resident(memory) => self.bind_resident(slot, memory)?,
            }
        }
        for (index, output) in bindings.outputs.iter().enumerate() {
            let slot = self.executable.layout.output_slot(index);
            match output {
                Some(memory) => self.bind_resident(slot, memory)?,
                None if self.executable.layout.staged(slot).is_some() => {}
                None => return Err(misbound(slot)),
            }
        }
        self.uploads.retain(|upload| upload.bytes > 0);
        Ok(())
    }

    fn encode(&mut self) -> Result<Option<GraphUpdate>> {
        self.runner.encode(self.run.profile)
    }

    fn submit(&mut self, lane: usize) -> Result<()> {
        self.run.lane = lane;
        self.watch = self.runner.stop_flag().filter(|_| self.executable.polls).map(Watch::new);
        self.go_on(Next::Restart)
    }

    fn arm(&mut self, waker: &Waker) -> Result<Armed> {
        if !self.large_outputs.is_empty() {
            self.run.waker = Some(waker.clone());
        }
        Ok(self.runner.arm(waker))
    }

    fn poll(&mut self) -> Poll<Result<Finished>> {
        if let Some(download) = &self.run.download {
            let (outputs, read) = match download.try_recv() {
                Ok(downloaded) => downloaded,
                Err(TryRecvError::Empty) => return Poll::Pending,
                Err(TryRecvError::Disconnected) => {
                    let cause = "the thread that reads outputs died";
                    return Poll::Ready(Err(DeviceError::Indeterminate(cause.into())));
                }
            };
            self.large_outputs = outputs;
            return Poll::Ready(read.map(|()| self.finished(false)));
        }

        if self.run.next.is_some() {
            return if self.run.stop_asked { self.stopped() } else { Poll::Pending };
        }
        self.watch.iter().for_each(Watch::note_poll);
        let ended = ready!(self.runner.poll())?;
        self.has_literals = true;
        self.run.device_ns += ended.device_ns;
        let last = self.executable.is_last(&self.run.cursor.slice);
        let is_whole = last && self.large_outputs.is_empty() && !self.executable.polls;
        if self.run.stop_asked && !is_whole {
            return self.stopped();
        }
        match self.after(ended) {
            Some(next) if self.run.pace.is_some() => self.run.next = Some(next),
            Some(next) => self.go_on(next)?,
            None => {
                self.watch = None;
                if self.large_outputs.is_empty() {
                    return Poll::Ready(Ok(self.finished(false)));
                }
                self.start_download()?;
            }
        }
        Poll::Pending
    }

    fn pace(&mut self, slice: Duration) {
        self.run.pace = Some(slice);
    }

    fn pause(&self) -> Option<Pause> {
        let device_time = DeviceTime { ns: self.run.device_ns };
        self.run.next.map(|_| Pause { device_time, keeps_lane: false })
    }

    fn resume(&mut self, lane: usize) -> Result<()> {
        self.run.lane = lane;
        let next = self.run.next.take().expect("the run is paused");
        self.go_on(next)
    }

    fn has_long_workgroups(&self) -> bool {
        self.run.cursor.has_long_workgroups
    }

    fn stop(&mut self) {
        self.run.stop_asked = true;
        self.runner.stop_flag().iter().for_each(|flag| flag.store(1, Ordering::Release));
    }

    fn output(&self, index: usize) -> &[u8] {
        let slot = self.executable.layout.output_slot(index);
        match self.large_outputs.iter().find(|output| output.slot == slot) {
            Some(output) => &output.bytes,
            None => &self.runner.mirror()[self.executable.layout.staged(slot).unwrap_or_default()],
        }
    }
}

fn upload(offset: usize, bytes: &[u8]) -> Upload {
    Upload { offset, bytes: bytes.len(), source: Some(bytes.as_ptr().expose_provenance()) }
}

fn misbound(slot: usize) -> DeviceError {
    DeviceError::NotSubmitted(format!("binding {slot} does not match the route's staging"))
}
