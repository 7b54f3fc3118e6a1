//! Building kernels through the disk cache, and giving them their arguments.

use std::ffi::CString;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::Path;

use ocl::core::{self as cl, CommandQueue, Context, Program, ProgramInfo, ProgramInfoResult};
use ocl::ffi::{cl_mem, clSetKernelArg};
use parking_lot::Mutex;
use wavegate_compiler::ir::Kernel;
use wavegate_compiler::schedule::{Launch, Place};
use wavegate_compiler::write;
use wavegate_device::{Result, apart};
use wavegate_provider::{ANY_TENANT, DiskCache};

use crate::adapter::Adapter;
use crate::event::{NO_EVENT, NO_WAITS};
use crate::stop::StopFlag;
use crate::{check, failed};

/// Gives each place its memory object, and its offset there in bytes.
pub type Addresses<'a> = &'a dyn Fn(Place) -> (cl_mem, usize);

pub struct Compiler {
    context: &'static Context,
    ordinal: usize,
    adapter: Adapter,
    disk: DiskCache,
}

pub struct Function {
    program: Program,
    /// Holds its arguments, so one launch at a time is prepared.
    handle: Mutex<cl::Kernel>,
    workgroup: usize,
    /// Whether it takes the stop flag.
    polls: bool,
}

/// A kernel whose arguments are set, and its grid.
pub struct Invocation<'a> {
    pub kernel: &'a cl::Kernel,
    pub items: usize,
    pub workgroup: usize,
}

impl Compiler {
    pub fn new(context: &'static Context, ordinal: usize, adapter: Adapter, cache: &Path) -> Self {
        Self { context, ordinal, adapter, disk: DiskCache::new(cache, &adapter.identity()) }
    }

    pub fn compile(&self, kernel: &Kernel) -> Result<Function> {
        // A tenant's barriers can stand in branches. PoCL then takes exponential time, and may run
        // all work-items down the first one's path.
        let avoids_barriers = kernel.polls && self.adapter.is_cpu() && self.adapter.is_pocl();
        let (source, workgroup) = match avoids_barriers.then(|| write::source_in_turns(kernel)) {
            Some(Some(source)) => (source, 1),
            _ => (write::source(kernel, write::Dialect::OpenCl), kernel.workgroup as usize),
        };
        let load = |binary: &[u8]| load(self.context, self.adapter, binary);
        let owner = kernel.polls.then_some(ANY_TENANT);
        if let Some(program) = self.disk.get(owner, &source).and_then(|binary| load(&binary).ok()) {
            return Function::new(program, workgroup, kernel.polls);
        }
        let (program, binary) = if kernel.polls {
            let binary: Vec<u8> = apart::compile("OpenCL", &(self.ordinal, &source))?;
            (load(&binary).map_err(failed)?, binary)
        } else {
            build_source(self.context, self.adapter, &source).map_err(failed)?
        };
        self.disk.put(owner, &source, &binary);
        Function::new(program, workgroup, kernel.polls)
    }
}

/// The child's side of compiling a tenant's kernel. A driver may finish a binary only as it loads
/// it, so that is tried here too: the sidecar then repeats only what has kept within the caps.
pub fn serve_compiler(sidecar: &UnixStream) -> std::io::Result<()> {
    apart::serve(sidecar, |(ordinal, source): &(usize, String)| {
        let adapter = Adapter::numbered(*ordinal)?;
        let compile = || {
            let context = adapter.context()?;
            let (_, binary) = build_source(&context, adapter, source)?;
            cl::create_kernel(&load(&context, adapter, &binary)?, write::ENTRY).map(|_| binary)
        };
        compile().map_err(|error| failed(error).to_string())
    })
}

fn load(context: &Context, adapter: Adapter, binary: &[u8]) -> cl::Result<Program> {
    build(adapter, cl::create_program_with_binary(context, &[adapter.handle], &[binary])?)
}

/// A program, and its binary.
fn build_source(
    context: &Context,
    adapter: Adapter,
    source: &str,
) -> cl::Result<(Program, Vec<u8>)> {
    let program = cl::create_program_with_source(context, &[CString::new(source)?])?;
    let program = build(adapter, program)?;
    match cl::get_program_info(&program, ProgramInfo::Binaries)? {
        ProgramInfoResult::Binaries(binaries) => Ok((program, binaries.concat())),
        _ => unreachable!("the answer is of the kind that was asked for"),
    }
}

fn build(adapter: Adapter, program: Program) -> cl::Result<Program> {
    let options = CString::new(adapter.build_options())?;
    cl::build_program(&program, Some(&[adapter.handle]), &options, None, None)?;
    Ok(program)
}

impl Function {
    fn new(program: Program, workgroup: usize, polls: bool) -> Result<Self> {
        let handle = Mutex::new(cl::create_kernel(&program, write::ENTRY).map_err(failed)?);
        Ok(Self { program, handle, workgroup, polls })
    }

    /// The same code, with arguments of its own.
    pub fn duplicate(&self) -> Result<Self> {
        Self::new(self.program.clone(), self.workgroup, self.polls)
    }

    /// Sets a launch's arguments, and keeps them until `enqueue` has passed them on.
    ///
    /// # Safety
    /// `at` must give live memory objects.
    pub unsafe fn invoke(
        &self,
        launch: &Launch,
        at: Addresses,
        stop: Option<&StopFlag>,
        enqueue: impl FnOnce(Invocation) -> Result<()>,
    ) -> Result<()> {
        let kernel = self.handle.lock();
        let buffer = |(memory, offset): (cl_mem, usize)| {
            [
                (memory.expose_provenance() as u64, size_of::<cl_mem>()),
                (offset as u64, size_of::<u64>()),
            ]
        };
        let buffers = launch.buffers.iter().map(|&place| at(place)).flat_map(buffer);
        let stop = stop.filter(|_| self.polls).map(StopFlag::address).into_iter().flat_map(buffer);
        let scalars = launch.arguments.iter().map(|scalar| (scalar.bits(), scalar.dtype().bytes()));
        for (position, (bits, bytes)) in (0..).zip(buffers.chain(scalars).chain(stop)) {
            let value = bits.to_le_bytes();
            // SAFETY: the driver copies the value's low bytes, and the caller vouches for handles.
            check("clSetKernelArg", unsafe {
                clSetKernelArg(kernel.as_ptr(), position, bytes, value.as_ptr().cast())
            })?;
        }
        let items = launch.groups as usize * self.workgroup;
        enqueue(Invocation { kernel: &kernel, items, workgroup: self.workgroup })
    }
}

impl Invocation<'_> {
    /// # Safety
    /// The memory that the arguments name must outlive the run.
    pub unsafe fn launch(self, groups: Range<u32>, queue: &CommandQueue) -> Result<()> {
        let (items, workgroup) =
            (&[groups.len() * self.workgroup, 1, 1], Some([self.workgroup, 1, 1]));
        let first = Some([groups.start as usize * self.workgroup, 0, 0]);
        // SAFETY: the caller's promise.
        unsafe {
            cl::enqueue_kernel(queue, self.kernel, 1, first, items, workgroup, NO_WAITS, NO_EVENT)
        }
        .map_err(failed)
    }
}
