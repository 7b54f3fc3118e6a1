//! Takes a frame through its stages, as the sidecar does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use wavegate_device::{Armed, Bindings, Device, Finished, Frame, Memory, Route, Source, Staging};
use wavegate_protocol::{GraphUpdate, Region};
use wavegate_wave::limits::LANES;
use wavegate_wave::program::Program;
use wavegate_wave::{HostTensor, TensorType};

/// A run that takes longer has hung, or has lost its wake-up.
const PATIENCE: Duration = Duration::from_secs(300);

/// A program's operands and outputs, in the memory that its staging asks for.
pub struct Bound {
    operands: Vec<(HostTensor, Option<Arc<dyn Memory>>)>,
    output_types: Vec<TensorType>,
    outputs: Vec<Option<Arc<dyn Memory>>>,
    waker: Waker,
    /// Set while a run is in flight.
    lane: Option<(MutexGuard<'static, ()>, Armed)>,
    /// Of the last run.
    pub update: Option<GraphUpdate>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Bound {
    pub fn new(
        device: &dyn Device,
        program: &Program,
        staging: &Staging,
        operands: &[HostTensor],
    ) -> Self {
        let operands = operands.iter().zip(&staging.operands);
        let output_types: Vec<_> =
            program.outputs.iter().map(|&at| program.ty(at).clone()).collect();
        let outputs = output_types.iter().zip(&staging.outputs);
        Self {
            operands: operands
                .map(|(tensor, staged)| (tensor.clone(), (!staged).then(|| load(device, tensor))))
                .collect(),
            outputs: outputs
                .map(|(ty, staged)| (!staged).then(|| device.allocate(ty.bytes()).unwrap()))
                .collect(),
            output_types,
            waker: Arc::new(Unpark(thread::current())).into(),
            lane: None,
            update: None,
        }
    }

    /// Gives each resident output new memory, as each job gets.
    pub fn renew_outputs(&mut self, device: &dyn Device) {
        for (output, ty) in self.outputs.iter_mut().zip(&self.output_types) {
            output.iter_mut().for_each(|memory| *memory = device.allocate(ty.bytes()).unwrap());
        }
    }

    pub fn run(&mut self, frame: &mut dyn Frame, profile: bool) -> Finished {
        self.start(frame, profile);
        self.finish(frame)
    }

    pub fn finish(&mut self, frame: &mut dyn Frame) -> Finished {
        self.wait(frame, PATIENCE).expect("the run ends")
    }

    pub fn start(&mut self, frame: &mut dyn Frame, profile: bool) {
        let pieces: Vec<_> = self.operands.iter().map(|(tensor, _)| [tensor.bytes()]).collect();
        let operands = self.operands.iter().zip(&pieces).map(|((_, resident), pieces)| {
            resident.as_ref().map_or(Source::Host(pieces), Source::Resident)
        });
        let operands: Vec<_> = operands.collect();
        frame.bind(Bindings { operands: &operands, outputs: &self.outputs, profile }).unwrap();
        self.launch(frame);
    }

    /// Starts a frame that has been bound.
    pub fn launch(&mut self, frame: &mut dyn Frame) {
        self.update = frame.encode().unwrap();
        let (lane, held) = take_lane();
        frame.submit(lane).unwrap();
        self.lane = Some((held, frame.arm(&self.waker).unwrap()));
    }

    /// Gives up after `patience`, and leaves the run in flight.
    pub fn wait(&mut self, frame: &mut dyn Frame, patience: Duration) -> Option<Finished> {
        let deadline = Instant::now() + patience;
        let armed = self.lane.as_ref().expect("a run is in flight").1;
        loop {
            if let Poll::Ready(finished) = frame.poll() {
                self.lane = None;
                return Some(finished.unwrap());
            }
            if armed == Armed::Wakes {
                thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
            }
            if Instant::now() >= deadline {
                return None;
            }
        }
    }

    pub fn outputs(&self, frame: &dyn Frame) -> Vec<HostTensor> {
        let outputs = self.output_types.iter().zip(&self.outputs).enumerate();
        let read = outputs.map(|(index, (ty, resident))| {
            let mut bytes = vec![0; ty.bytes()];
            match resident {
                Some(memory) => memory.read(&mut bytes).unwrap(),
                None => bytes.copy_from_slice(frame.output(index)),
            }
            HostTensor::new(ty.clone(), bytes).unwrap()
        });
        read.collect()
    }
}

/// A lane runs one thing at a time, however many threads test.
fn take_lane() -> (usize, MutexGuard<'static, ()>) {
    static HELD: [Mutex<()>; LANES] = [const { Mutex::new(()) }; LANES];
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let free = HELD.iter().enumerate().find_map(|(lane, held)| Some((lane, held.try_lock()?)));
    free.unwrap_or_else(|| {
        let lane = NEXT.fetch_add(1, Ordering::Relaxed) % LANES;
        (lane, HELD[lane].lock())
    })
}

fn load(device: &dyn Device, tensor: &HostTensor) -> Arc<dyn Memory> {
    let (region, _file) = Region::create(tensor.bytes().len()).unwrap();
    // SAFETY: nothing else has the region yet.
    unsafe { region.slice_mut(0, region.len()) }.copy_from_slice(tensor.bytes());
    device.load(region).unwrap()
}

/// A route's candidates, joined by `+`.
pub fn name(route: &dyn Route) -> String {
    let names: Vec<_> = route.candidates().iter().map(|candidate| candidate.to_string()).collect();
    names.join("+").replace("+provider-", "+")
}
