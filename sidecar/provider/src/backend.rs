//! What a driver must supply.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Poll, Waker};
use std::time::Duration;

use wavegate_compiler::ir::Kernel;
use wavegate_compiler::schedule::{Command, NativeLaunch, Work};
use wavegate_compiler::target::{Libraries, Target};
use wavegate_device::{Armed, DeviceError, Result};
use wavegate_protocol::{Candidate, Candidates, DeviceInfo, GraphUpdate, Region};
use wavegate_wave::TensorType;
use wavegate_wave::program::Window;

use crate::{Executable, Layout, Slice};

/// One open device's driver.
pub trait Backend: Sized + Send + Sync + 'static {
    type Block: Block;
    /// A compiled and loaded kernel.
    type Kernel: Send + Sync;
    /// A library call with its algorithm chosen and loaded.
    type Call: Send + Sync;
    type Runner: Runner<Block = Self::Block>;

    fn info(&self) -> &DeviceInfo;

    fn features(&self) -> &Features;

    fn pin(&self, _arena: &Region) -> Result<()> {
        Ok(())
    }

    /// At least one byte of device memory, with unspecified contents.
    fn allocate(&self, bytes: usize) -> Result<Self::Block>;

    fn load(&self, bytes: &Region) -> Result<Self::Block>;

    fn compile(&self, kernel: &Kernel) -> Result<Self::Kernel>;

    /// The workspace that a library command needs, or why the library cannot serve it.
    fn workspace_bytes(&self, call: &Command, layout: &Layout) -> Result<usize, String>;

    /// What the driver will set aside for a native kernel by itself, such as its threads' stacks.
    fn driver_bytes(&self, _launch: &NativeLaunch) -> usize {
        0
    }

    fn prepare(&self, call: &Command) -> Result<Self::Call>;

    /// `donor` has given up its memory, and may pass on what it recorded.
    fn runner(
        &self,
        executable: Arc<Executable<Self>>,
        memory: &FrameMemory<Self::Block>,
        donor: Option<Self::Runner>,
    ) -> Result<Self::Runner>;
}

/// What routes are chosen from.
#[derive(Clone, Debug)]
pub struct Features {
    /// With the libraries that are installed.
    pub target: Target,
    /// Whether a library takes a convolution, given its input, weights, output and window.
    pub convolves: Option<fn([&TensorType; 3], &Window) -> bool>,
    pub graphs: Graphs,
    /// The most that one allocation may hold.
    pub block_bytes: usize,
    /// What the runner keeps for itself at the start of each frame's workspace.
    pub runner_bytes: usize,
    pub rates: Rates,
}

/// What a device can record and replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Graphs {
    Nothing,
    /// Kernels but no library calls, which may or may not be faster than launching them.
    Kernels,
    /// Everything, and replaying is always faster.
    Everything,
}

impl Features {
    /// The same with no libraries and no graphs.
    pub(crate) fn plain(&self) -> Self {
        let target = Target { libraries: Libraries::default(), ..self.target.clone() };
        Self { target, convolves: None, graphs: Graphs::Nothing, ..*self }
    }

    pub fn has_library(&self) -> bool {
        !self.target.libraries.matmul.is_empty() || self.convolves.is_some()
    }

    pub fn candidates(&self) -> Candidates {
        let library = self.has_library().then_some(Candidate::ProviderLibrary);
        let graph = (self.graphs != Graphs::Nothing).then_some(Candidate::ProviderGraph);
        let always = [Candidate::ProviderOperation, Candidate::ProviderFusion];
        always.into_iter().chain(library).chain(graph).collect()
    }
}

/// Rough speeds, for first estimates only.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// From submission to completion, with nothing to do.
    pub run: Duration,
    pub launch: Duration,
    pub replayed_launch: Duration,
    /// What a library call costs beyond a launch.
    pub call: Duration,
    pub compile: Duration,
    /// Choosing and loading the algorithm of one library call.
    pub prepare_call: Duration,
    pub memory_bytes_per_ns: f64,
    pub staged_bytes_per_ns: f64,
    pub operations_per_ns: f64,
    pub library_operations_per_ns: f64,
}

impl Rates {
    /// The time that some work keeps the device busy.
    pub(crate) fn busy(&self, work: Work, calls: usize, graph: bool) -> Duration {
        let launch = if graph { self.replayed_launch } else { self.launch };
        let speed = if calls > 0 { self.library_operations_per_ns } else { self.operations_per_ns };
        let memory_ns = work.bytes as f64 / self.memory_bytes_per_ns;
        let arithmetic_ns = work.operations as f64 / speed;
        launch.mul_f64(work.launches as f64)
            + self.call.mul_f64(calls as f64)
            + Duration::from_nanos(memory_ns.max(arithmetic_ns) as u64)
    }
}

/// One allocation of device memory.
pub trait Block: Send + Sync + 'static {
    /// Copies bytes out, and returns when they have arrived.
    fn read_at(&self, offset: usize, into: &mut [u8]) -> Result<()>;

    /// Copies bytes in, and returns when every lane can see them.
    fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Likewise, from the start of another block to the start of this one.
    fn copy_from(&self, source: &Self, bytes: usize) -> Result<()>;
}

/// All the device memory of one frame. A runner may use it while the frame lives.
pub struct FrameMemory<Block> {
    /// Divided as the executable's [`Layout`](crate::Layout) says.
    pub block: Arc<Block>,
    /// [`Features::runner_bytes`], then the libraries' workspace.
    pub workspace: Block,
}

/// A copy into the frame's block, from memory that stays unchanged until the run completes.
#[derive(Clone, Copy, Debug)]
pub struct Upload {
    pub offset: usize,
    pub bytes: usize,
    /// The host address, with its provenance exposed; `None` writes zeros.
    pub source: Option<usize>,
}

/// How a slice ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub device_ns: u64,
    /// Whether the segment's `running` byte was set; false if it has none.
    pub running: bool,
}

/// The driver's side of a frame, which runs one slice at a time. The first slice copies the
/// mirror's operands in, and the last copies its outputs out.
///
/// An error other than `Indeterminate` means that nothing of the run is left on the device.
pub trait Runner: Send + 'static {
    type Block;

    /// The host's copy of the start of the frame's block. No segment is in flight.
    fn mirror(&self) -> &[u8];

    fn mirror_mut(&mut self) -> &mut [u8];

    /// Gives a [`Location::Resident`](crate::Location::Resident) slot its memory for one run.
    fn bind(&mut self, slot: usize, block: &Self::Block);

    /// Readies a run, whose steps are timed if `profile` is set.
    fn encode(&mut self, profile: bool) -> Result<Option<GraphUpdate>>;

    /// Starts the uploads and then a slice. A whole segment that loops may take any number of turns.
    fn submit(&mut self, lane: usize, uploads: &[Upload], slice: &Slice) -> Result<()>;

    /// Arms the completion of this and later slices of the run.
    fn arm(&mut self, waker: &Waker) -> Armed;

    fn poll(&mut self) -> Poll<Result<Ended>>;

    /// Setting it ends a loop on the device, and a kernel that polls. Encoding lowers it.
    fn stop_flag(&self) -> Option<&'static AtomicU64>;

    /// The nanoseconds that each step has taken in a profiled run.
    fn step_times(&self) -> Vec<u64>;
}

/// For an error after which the device may still be running.
pub fn indeterminate(error: DeviceError) -> DeviceError {
    DeviceError::Indeterminate(error.to_string())
}
