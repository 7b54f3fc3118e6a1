//! Tenants' OpenCL C and SPIR-V, which only a sidecar of the tenant's own is asked to run.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use ocl::core::{self as cl, CommandQueue, Context, Mem, Program};
use ocl::ffi::*;
use parking_lot::Mutex;
use wavegate_compiler::schedule::NativeLaunch;
use wavegate_device::Result;
use wavegate_provider::Layout;
use wavegate_provider::native::{Programs, check_parameters, choose_entry, compile_error, refuse};
use wavegate_wave::kernel::Language;

use crate::adapter::Adapter;
use crate::event::{NO_EVENT, NO_WAITS};
use crate::kernel::Addresses;
use crate::{check, failed};

pub struct Natives {
    context: &'static Context,
    adapter: Adapter,
    /// A kernel's pointer is a sub-buffer, which must start at a multiple of this.
    alignment: usize,
    kernels: Programs<Kernel>,
}

struct Kernel {
    /// Holds its arguments, so one launch at a time is prepared.
    handle: Mutex<cl::Kernel>,
    workgroup: [usize; 3],
    parameters: usize,
}

pub struct Launch {
    kernel: Arc<Kernel>,
    launch: NativeLaunch,
    alignment: usize,
}

impl Natives {
    pub fn new(context: &'static Context, adapter: Adapter) -> Self {
        let alignment = (adapter.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) as usize / 8).max(1);
        Self { context, adapter, alignment, kernels: Programs::default() }
    }

    /// Room for copies of the buffers that are not aligned.
    pub fn workspace_bytes(&self, launch: &NativeLaunch, layout: &Layout) -> usize {
        let is_aligned = |place| layout.locate(place).offset().is_multiple_of(self.alignment);
        let moved = launch.buffers.iter().filter(|&&(place, _)| !is_aligned(place));
        moved.map(|(_, bytes)| bytes.next_multiple_of(self.alignment)).sum()
    }

    pub fn prepare(&self, launch: &NativeLaunch) -> Result<Launch> {
        let kernel = self.kernels.get(launch, || self.kernel(launch, &self.build(launch)?))?;
        check_parameters(launch, kernel.parameters)?;
        Ok(Launch { kernel, launch: launch.clone(), alignment: self.alignment })
    }

    fn build(&self, launch: &NativeLaunch) -> Result<Program> {
        let (code, device) = (&launch.kernel.code, self.adapter.handle);
        let program = if launch.native().language == Language::Spirv {
            cl::create_program_with_il(self.context, code, None)
        } else {
            cl::create_program_with_source(
                self.context,
                &[CString::new(&**code).expect("it has no NUL")],
            )
        };
        let program = program.map_err(|error| compile_error(launch, &failed(error).to_string()))?;
        let options = CString::new(self.adapter.native_options()).expect("it has no NUL");
        cl::build_program(&program, Some(&[device]), &options, None, None).map_err(|error| {
            let log = cl::get_program_build_info(&program, device, cl::ProgramBuildInfo::BuildLog);
            let log = log.map(|log| log.to_string()).ok().filter(|log| !log.trim().is_empty());
            compile_error(launch, &log.unwrap_or_else(|| failed(error).to_string()))
        })?;
        Ok(program)
    }

    fn kernel(&self, launch: &NativeLaunch, program: &Program) -> Result<Kernel> {
        let ask = |what| cl::get_program_info(program, what).map_err(failed);
        // Not every driver survives being asked for the names of no kernels.
        let names = match ask(cl::ProgramInfo::NumKernels)? {
            cl::ProgramInfoResult::NumKernels(0) => String::new(),
            _ => ask(cl::ProgramInfo::KernelNames)?.to_string(),
        };
        let names: Vec<_> = names.split(';').filter(|name| !name.is_empty()).collect();
        let handle =
            cl::create_kernel(program, names[choose_entry(launch, &names)?]).map_err(failed)?;
        let [most] = self.sizes(&handle, CL_KERNEL_WORK_GROUP_SIZE)?;
        let required = Some(self.sizes(&handle, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?)
            .filter(|size| size[0] > 0);
        let given = launch.native().workgroup.map(|size| size.map(|count| count as usize));
        let workgroup = given.or(required).unwrap_or([1; 3]);
        if let Some(required) = required.filter(|&required| required != workgroup) {
            return Err(refuse(
                launch,
                "workgroup_size",
                format!("the kernel requires {required:?}"),
            ));
        } else if workgroup.iter().product::<usize>() > most {
            let detail = format!("a workgroup of this kernel has at most {most} items");
            return Err(refuse(launch, "workgroup_size", detail));
        }
        let cl::KernelInfoResult::NumArgs(parameters) =
            cl::get_kernel_info(&handle, cl::KernelInfo::NumArgs).map_err(failed)?
        else {
            unreachable!("the answer is of the kind that was asked for")
        };
        Ok(Kernel { handle: Mutex::new(handle), workgroup, parameters: parameters as usize })
    }

    fn sizes<const N: usize>(&self, kernel: &cl::Kernel, query: u32) -> Result<[usize; N]> {
        let (mut sizes, device) = ([0; N], self.adapter.handle.as_raw());
        let (room, into) = (size_of_val(&sizes), sizes.as_mut_ptr().cast());
        // SAFETY: the driver writes at most `room` bytes.
        let status = unsafe {
            clGetKernelWorkGroupInfo(kernel.as_ptr(), device, query, room, into, null_mut())
        };
        check("clGetKernelWorkGroupInfo", status).map(|()| sizes)
    }
}

/// A memory object, and an offset there in bytes.
type Address = (cl_mem, usize);

impl Launch {
    pub fn capacity(&self) -> u32 {
        self.launch.native().capacity.unwrap_or(0)
    }

    /// # Safety
    /// None: the kernel can do anything to this process's memory, which is why it has its own.
    pub unsafe fn launch(
        &self,
        queue: &CommandQueue,
        at: Addresses,
        workspace: cl_mem,
    ) -> Result<()> {
        let (mut buffers, mut returning, mut used) = (Vec::new(), Vec::new(), 0);
        // SAFETY: each range lies in the frame's memory, and the workspace has room for the copies.
        unsafe {
            for (&(place, bytes), binding) in
                self.launch.buffers.iter().zip(&self.launch.kernel.bindings)
            {
                let (home, mut address) = (at(place), at(place));
                if bytes > 0 && !home.1.is_multiple_of(self.alignment) {
                    address = (workspace, used);
                    used += bytes.next_multiple_of(self.alignment);
                    copy(queue, home, address, bytes)?;
                    returning.extend(binding.is_written.then_some((address, home, bytes)));
                }
                buffers.push((bytes > 0).then(|| sub_buffer(address, bytes)).transpose()?);
            }
            self.enqueue(queue, &buffers)?;
            returning.into_iter().try_for_each(|(from, to, bytes)| copy(queue, from, to, bytes))
        }
    }

    /// The driver keeps the buffers for as long as the kernel runs.
    unsafe fn enqueue(&self, queue: &CommandQueue, buffers: &[Option<Mem>]) -> Result<()> {
        let (kernel, workgroup) = (self.kernel.handle.lock(), self.kernel.workgroup);
        let address = |buffer: &Option<Mem>| {
            buffer.as_ref().map_or(0, |it| it.as_ptr().expose_provenance() as u64)
        };
        let words = buffers
            .iter()
            .map(address)
            .chain(self.launch.arguments.iter().map(|&word| word.into()));
        for (position, word) in (0..).zip(words) {
            let value = word.to_le_bytes();
            // SAFETY: the driver copies the value's low bytes, if the parameter has that many.
            let takes = |bytes| unsafe {
                clSetKernelArg(kernel.as_ptr(), position, bytes, value.as_ptr().cast()) == 0
            };
            let is_pointer = (position as usize) < buffers.len();
            let widths: &[usize] = if is_pointer { &[8] } else { &[4, 8] };
            if !widths.iter().copied().any(takes) {
                let wanted = if is_pointer {
                    "a global or constant pointer"
                } else {
                    "an integer of 32 or 64 bits"
                };
                return Err(refuse(
                    &self.launch,
                    "source",
                    format!("parameter {position} must be {wanted}"),
                ));
            }
        }
        let items = std::array::from_fn(|axis| self.launch.groups[axis] as usize * workgroup[axis]);
        let axes = 1 + items.iter().rposition(|&count| count > 1).unwrap_or(0) as u32;
        // SAFETY: see `launch`.
        unsafe {
            cl::enqueue_kernel(
                queue,
                &kernel,
                axes,
                None,
                &items,
                Some(workgroup),
                NO_WAITS,
                NO_EVENT,
            )
        }
        .map_err(failed)
    }
}

/// # Safety
/// The range must be in a live memory object.
unsafe fn sub_buffer((memory, origin): Address, size: usize) -> Result<Mem> {
    let (region, mut status) = (cl_buffer_region { origin, size }, 0);
    // SAFETY: the caller's promise, and the sub-buffer is new.
    unsafe {
        let part = clCreateSubBuffer(
            memory,
            0,
            CL_BUFFER_CREATE_TYPE_REGION,
            (&raw const region).cast(),
            &mut status,
        );
        check("clCreateSubBuffer", status).map(|()| Mem::from_raw_create_ptr(part))
    }
}

/// # Safety
/// Both ranges must be in memory objects that outlive the run.
unsafe fn copy(queue: &CommandQueue, from: Address, to: Address, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    let status = unsafe {
        clEnqueueCopyBuffer(
            queue.as_ptr(),
            from.0,
            to.0,
            from.1,
            to.1,
            bytes,
            0,
            null(),
            null_mut(),
        )
    };
    check("clEnqueueCopyBuffer", status)
}
