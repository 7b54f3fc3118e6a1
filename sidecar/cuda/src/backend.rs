//! One open GPU.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wavegate_compiler::ir::Kernel;
use wavegate_compiler::schedule::{Command, NativeLaunch};
use wavegate_compiler::target::Target;
use wavegate_compiler::write;
use wavegate_device::gap::GAPS;
use wavegate_device::{DeviceError, Result, Urgency};
use wavegate_protocol::{DeviceId, DeviceInfo, DeviceKind, Enqueue, Region};
use wavegate_provider::{
    ANY_TENANT, Backend, DiskCache, Executable, Features, FrameMemory, Graphs, Layout, Rates,
};
use wavegate_wave::limits::LANES;

use crate::control::{self, Control};
use crate::driver::{Card, Context, Stream, call};
use crate::kernel::{Function, Module};
use crate::library::{self, Call, Libraries};
use crate::memory::{Allocation, Heap};
use crate::native::{self, Natives};
use crate::nvrtc::Nvrtc;
use crate::runner::CudaRunner;

/// The first compute capability with the matrix instructions that generated kernels use.
const MATRIX_ARCHITECTURE: u32 = 80;
/// Those whose matrix units have sixteen times the speed of `f32` arithmetic, and not two or four.
const FAST_MATRIX_ARCHITECTURES: [u32; 2] = [80, 90];
/// The first on which a kernel can start while the one before it runs.
const OVERLAPPING_ARCHITECTURE: u32 = 90;

pub struct Cuda {
    info: DeviceInfo,
    features: Features,
    loader: Loader,
    natives: Natives,
    gpu: &'static Gpu,
}

/// What frames and memory share. Like the context, it lasts until the process ends.
pub struct Gpu {
    pub context: Context,
    pub heap: Heap,
    pub lanes: Vec<Stream>,
    /// Graphs are recorded on this, so that recording needs no lane.
    pub recorder: Mutex<Stream>,
    pub control: Control,
    pub overlaps: bool,
    libraries: Libraries,
}

/// Turns source into a loaded module, through the disk cache.
struct Loader {
    context: Context,
    nvrtc: Nvrtc,
    disk: DiskCache,
}

/// What a GPU with so many multiprocessors offers when no library is installed.
pub fn features(multiprocessors: usize) -> Features {
    let size = multiprocessors as f64;
    Features {
        target: Target::cuda(multiprocessors),
        convolves: None,
        graphs: Graphs::Everything,
        block_bytes: usize::MAX,
        runner_bytes: control::CLOCK_BYTES,
        rates: Rates {
            run: Duration::from_micros(9),
            launch: Duration::from_micros(3),
            replayed_launch: Duration::from_micros(1),
            call: Duration::from_micros(2),
            compile: Duration::from_millis(50),
            prepare_call: Duration::from_millis(5),
            memory_bytes_per_ns: 20.0 * size,
            staged_bytes_per_ns: 10.0,
            operations_per_ns: 150.0 * size,
            library_operations_per_ns: 400.0 * size,
        },
    }
}

pub fn describe(ordinal: usize, card: Card) -> Result<(DeviceInfo, Features)> {
    let mut features = features(card.multiprocessors()?);
    features.target.matrix_units = card.architecture()? >= MATRIX_ARCHITECTURE;
    features.target.multiplies_in_pieces =
        FAST_MATRIX_ARCHITECTURES.contains(&card.architecture()?);
    library::add_features(&mut features);
    let info = DeviceInfo {
        id: DeviceId { kind: DeviceKind::Cuda, ordinal },
        name: card.name()?,
        memory: card.pci_address()?,
        memory_bytes: card.memory_bytes()? as u64,
        candidates: features.candidates(),
        enqueue: Enqueue { native: native::enqueue(), emulated: true },
        native_languages: vec!["cuda".into(), "ptx".into()],
    };
    Ok((info, features))
}

impl Cuda {
    pub fn open(ordinal: usize, card: Card, cache: &Path) -> Result<Self> {
        let (mut info, mut features) = describe(ordinal, card)?;
        let architecture = card.architecture()?;
        let nvrtc = Nvrtc::new(architecture).map_err(DeviceError::NotSubmitted)?;
        let context = Context::retain(card)?;
        let loader = Loader { context, disk: DiskCache::new(cache, &nvrtc.identity()), nvrtc };
        let gpu = Gpu {
            context,
            heap: Heap::new(card, context)?,
            lanes: (0..LANES)
                .map(|lane| context.lane(Urgency::of_lane(lane)))
                .collect::<Result<_>>()?,
            recorder: Mutex::new(context.stream()?),
            control: Control::new(&loader.load(control::SOURCE, false)?)?,
            overlaps: architecture >= OVERLAPPING_ARCHITECTURE,
            libraries: Libraries::open(context, &mut features)?,
        };
        info.candidates = features.candidates();
        Ok(Self {
            info,
            features,
            loader,
            natives: Natives::new(context, card)?,
            gpu: Box::leak(Box::new(gpu)),
        })
    }
}

impl Loader {
    fn load(&self, source: &str, is_a_tenants: bool) -> Result<Arc<Module>> {
        let owner = is_a_tenants.then_some(ANY_TENANT);
        if let Some(cubin) = self.disk.get(owner, source) {
            return Module::load(self.context, &cubin);
        }
        let cubin = match is_a_tenants {
            true => self.nvrtc.compile_apart(source)?,
            false => self.nvrtc.compile(source).map_err(DeviceError::NotSubmitted)?,
        };
        self.disk.put(owner, source, &cubin);
        Module::load(self.context, &cubin)
    }
}

impl Backend for Cuda {
    type Block = Allocation;
    type Kernel = Function;
    type Call = Call;
    type Runner = CudaRunner;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn features(&self) -> &Features {
        &self.features
    }

    fn pin(&self, arena: &Region) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: an arena stays mapped until the process ends.
        match unsafe { call!(cuMemHostRegister_v2(arena.as_ptr().cast(), arena.len(), 0)) } {
            Err(DeviceError::NotSubmitted(error)) => {
                tracing::warn!(%error, "large inputs will be copied slowly, from pageable memory");
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        self.gpu.heap.allocate(bytes)
    }

    fn load(&self, bytes: &Region) -> Result<Allocation> {
        // SAFETY: nobody writes a tensor that is being made resident.
        self.gpu.heap.load(unsafe { bytes.slice(0, bytes.len()) })
    }

    fn compile(&self, kernel: &Kernel) -> Result<Function> {
        let module =
            self.loader.load(&write::source(kernel, write::Dialect::Cuda), kernel.polls)?;
        let mut function = module.function(write::ENTRY, kernel.workgroup)?;
        function.polls = kernel.polls;
        Ok(function)
    }

    fn workspace_bytes(&self, call: &Command, _layout: &Layout) -> Result<usize, String> {
        Ok(library::workspace_bytes(call))
    }

    fn driver_bytes(&self, launch: &NativeLaunch) -> usize {
        self.natives.driver_bytes(launch)
    }

    fn prepare(&self, call: &Command) -> Result<Call> {
        self.gpu.context.enter()?;
        if let Command::Native(launch) = call {
            return self.natives.prepare(launch).map(Call::Native);
        }
        GAPS.stall(|| self.gpu.libraries.prepare(call))
    }

    fn runner(
        &self,
        executable: Arc<Executable<Self>>,
        memory: &FrameMemory<Allocation>,
        donor: Option<CudaRunner>,
    ) -> Result<CudaRunner> {
        CudaRunner::new(self.gpu, executable, memory, donor)
    }
}
