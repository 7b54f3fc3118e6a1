//! One open OpenCL device.

use std::path::Path;
use std::sync::Arc;

use ocl::core::{self as cl, CommandQueue, CommandQueueProperties};
use wavegate_compiler::ir::Kernel;
use wavegate_compiler::schedule::{Command, LibraryMatMul};
use wavegate_device::{DeviceError, Result};
use wavegate_protocol::{DeviceInfo, Region};
use wavegate_provider::{Backend, Executable, Features, FrameMemory, Graphs, Layout};
use wavegate_wave::limits::LANES;

use crate::adapter::Adapter;
use crate::command_buffer::Extension;
use crate::device_queue::DefaultQueue;
use crate::kernel::{Compiler, Function};
use crate::memory::{Allocation, Heap};
use crate::native::{self, Natives};
use crate::runner::OpenClRunner;
use crate::stop::StopFlags;
use crate::{clblast, failed};

pub struct OpenCl {
    info: DeviceInfo,
    features: Features,
    compiler: Compiler,
    natives: Natives,
    rehearsals: CommandQueue,
    shared: &'static Shared,
}

/// What frames and memory share. Like the context, it lasts until the process ends.
pub struct Shared {
    pub heap: Heap,
    pub lanes: Vec<CommandQueue>,
    pub command_buffers: Option<Extension>,
    pub stop_flags: Option<StopFlags>,
    pub default_queue: DefaultQueue,
    /// Polling would take a core from a CPU device, while a GPU's driver calls back late.
    pub calls_back: bool,
}

pub enum Call {
    MatMul(LibraryMatMul),
    Native(native::Launch),
}

impl OpenCl {
    pub fn open(ordinal: usize, adapter: Adapter, cache: &Path) -> Result<Self> {
        let context = &*Box::leak(Box::new(adapter.context().map_err(failed)?));
        let timed = Some(CommandQueueProperties::PROFILING_ENABLE);
        let queue = || cl::create_command_queue(context, adapter.handle, timed).map_err(failed);
        // One kernel keeps all of a CPU's cores busy, and PoCL up to 5.0 aborts if two queues run
        // the same kernel at once on grids of different sizes. Waves take turns between segments.
        let only = adapter.is_cpu().then(queue).transpose()?;
        let kernel_queue = || only.clone().map_or_else(queue, Ok);
        let shared = Shared {
            heap: Heap::new(context, queue()?)?,
            lanes: (0..LANES).map(|_| kernel_queue()).collect::<Result<_>>()?,
            command_buffers: Extension::find(adapter),
            stop_flags: StopFlags::new(context, adapter, &queue()?).unwrap_or_else(|error| {
                tracing::warn!(%error, "tenants' kernels cannot run on this device");
                None
            }),
            default_queue: DefaultQueue::new(context, adapter),
            calls_back: adapter.is_cpu(),
        };
        let mut features = adapter.features();
        features.target.stops &= shared.stop_flags.is_some();
        if shared.command_buffers.is_none() {
            features.graphs = Graphs::Nothing;
        }
        Ok(Self {
            info: adapter.info(ordinal, &features),
            features,
            compiler: Compiler::new(context, ordinal, adapter, cache),
            natives: Natives::new(context, adapter),
            rehearsals: kernel_queue()?,
            shared: Box::leak(Box::new(shared)),
        })
    }
}

impl Backend for OpenCl {
    type Block = Allocation;
    type Kernel = Function;
    type Call = Call;
    type Runner = OpenClRunner;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn features(&self) -> &Features {
        &self.features
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        self.shared.heap.allocate(bytes)
    }

    fn load(&self, bytes: &Region) -> Result<Allocation> {
        // SAFETY: nobody writes a tensor that is being made resident.
        self.shared.heap.load(unsafe { bytes.slice(0, bytes.len()) })
    }

    fn compile(&self, kernel: &Kernel) -> Result<Function> {
        self.compiler.compile(kernel)
    }

    fn workspace_bytes(&self, call: &Command, layout: &Layout) -> Result<usize, String> {
        if let Command::Native(launch) = call {
            return Ok(self.natives.workspace_bytes(launch, layout));
        }
        clblast::workspace_bytes(product(call)?, layout, &self.rehearsals)
    }

    fn prepare(&self, call: &Command) -> Result<Call> {
        if let Command::Native(launch) = call {
            return self.natives.prepare(launch).map(Call::Native);
        }
        let product = product(call).map_err(DeviceError::NotSubmitted)?;
        clblast::rehearse(product, &self.shared.heap, &self.rehearsals)?;
        Ok(Call::MatMul(product.clone()))
    }

    fn runner(
        &self,
        executable: Arc<Executable<Self>>,
        memory: &FrameMemory<Allocation>,
        _donor: Option<OpenClRunner>,
    ) -> Result<OpenClRunner> {
        OpenClRunner::new(self.shared, executable, memory)
    }
}

fn product(call: &Command) -> Result<&LibraryMatMul, String> {
    match call {
        Command::MatMul(product) => Ok(product),
        _ => Err("no library makes this call".into()),
    }
}
