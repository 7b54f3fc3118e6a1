//! Building kernels through the disk cache, and giving them their arguments.

use std::ffi::CString;
use std::path::Path;

use ocl::core::{self as cl, CommandQueue, Context, Program, ProgramInfo, ProgramInfoResult};
use ocl::ffi::{cl_mem, clSetKernelArg};
use parking_lot::Mutex;
use wavegate_compiler::ir::Kernel;
use wavegate_compiler::schedule::{Launch, Place};
use wavegate_compiler::write;
use wavegate_device::Result;
use wavegate_provider::DiskCache;

use crate::adapter::Adapter;
use crate::event::{NO_EVENT, NO_WAITS};
use crate::stop::StopFlag;
use crate::{check, failed};

/// Gives each place its memory object, and its offset there in bytes.
pub type Addresses<'a> = &'a dyn Fn(Place) -> (cl_mem, usize);

pub struct Compiler {
    context: &'static Context,
    adapter: Adapter,
    options: CString,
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
    pub fn new(context: &'static Context, adapter: Adapter, cache: &Path) -> Self {
        let options = CString::new(adapter.build_options()).expect("options are plain text");
        Self { context, adapter, options, disk: DiskCache::new(cache, &adapter.identity()) }
    }

    pub fn compile(&self, kernel: &Kernel) -> Result<Function> {
        // A tenant's barriers can stand in branches. PoCL then takes exponential time, and may run
        // all work-items down the first one's path.
        let avoids_barriers = kernel.polls && self.adapter.is_cpu() && self.adapter.is_pocl();
        let (source, workgroup) = match avoids_barriers.then(|| write::source_in_turns(kernel)) {
            Some(Some(source)) => (source, 1),
            _ => (write::source(kernel, write::Dialect::OpenCl), kernel.workgroup as usize),
        };
        let cached = self.disk.get(&source).and_then(|binary| self.load(&binary).ok());
        let program = cached.map_or_else(|| self.build_source(&source), Ok).map_err(failed)?;
        Function::new(program, workgroup, kernel.polls)
    }

    fn load(&self, binary: &[u8]) -> cl::Result<Program> {
        self.build(cl::create_program_with_binary(self.context, &[self.adapter.handle], &[binary])?)
    }

    fn build_source(&self, source: &str) -> cl::Result<Program> {
        let program = cl::create_program_with_source(self.context, &[CString::new(source)?])?;
        let program = self.build(program)?;
        if let ProgramInfoResult::Binaries(binaries) =
            cl::get_program_info(&program, ProgramInfo::Binaries)?
        {
            binaries.iter().for_each(|binary| self.disk.put(source, binary));
        }
        Ok(program)
    }

    fn build(&self, program: Program) -> cl::Result<Program> {
        cl::build_program(&program, Some(&[self.adapter.handle]), &self.options, None, None)?;
        Ok(program)
    }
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
    pub unsafe fn launch(self, queue: &CommandQueue) -> Result<()> {
        let (items, workgroup) = (&[self.items, 1, 1], Some([self.workgroup, 1, 1]));
        // SAFETY: the caller's promise.
        unsafe {
            cl::enqueue_kernel(queue, self.kernel, 1, None, items, workgroup, NO_WAITS, NO_EVENT)
        }
        .map_err(failed)
    }
}
