//! `cl_khr_command_buffer`: launches that are recorded once and replayed.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use ocl::core::CommandQueue;
use ocl::ffi::{cl_command_queue, cl_event, cl_kernel, clGetExtensionFunctionAddressForPlatform};
use wavegate_compiler::schedule::Launch;
use wavegate_device::Result;

use crate::adapter::Adapter;
use crate::check;
use crate::kernel::{Addresses, Function, Invocation};
use crate::stop::StopFlag;

const CAPABILITY_SIMULTANEOUS_USE: u64 = 1 << 2;
/// A driver may count a replay as pending for a moment after its event has completed.
const SIMULTANEOUS_USE: [u64; 3] = [0x1293, 1, 0];

type Handle = *mut c_void;

/// The extension's functions on one platform.
pub struct Extension {
    create: unsafe extern "system" fn(u32, *const cl_command_queue, *const u64, *mut i32) -> Handle,
    add_kernel: AddKernel,
    finalize: unsafe extern "system" fn(Handle) -> i32,
    enqueue: Enqueue,
    release: unsafe extern "system" fn(Handle) -> i32,
    simultaneous_use: bool,
}

type AddKernel = unsafe extern "system" fn(
    buffer: Handle,
    queue: cl_command_queue,
    properties: *const u64,
    kernel: cl_kernel,
    axes: u32,
    origin: *const usize,
    items: *const usize,
    workgroup: *const usize,
    waits: u32,
    after: *const u32,
    point: *mut u32,
    mutable: *mut Handle,
) -> i32;

type Enqueue = unsafe extern "system" fn(
    count: u32,
    queues: *const cl_command_queue,
    buffer: Handle,
    waits: u32,
    after: *const cl_event,
    event: *mut cl_event,
) -> i32;

pub struct CommandBuffer {
    extension: &'static Extension,
    handle: Handle,
    /// The sync point of the last launch, which the next waits for.
    last: Option<u32>,
    /// One for each launch, since PoCL 3.1 reads a kernel's arguments at each replay.
    kernels: Vec<Function>,
}

// SAFETY: any thread may use a command buffer, one at a time, as `&mut` ensures.
unsafe impl Send for CommandBuffer {}

impl Extension {
    pub fn find(adapter: Adapter) -> Option<Self> {
        let simultaneous_use = adapter.command_buffers()? & CAPABILITY_SIMULTANEOUS_USE != 0;
        // SAFETY: each field has the signature that the extension gives its function.
        unsafe {
            Some(Self {
                create: function(adapter, c"clCreateCommandBufferKHR")?,
                add_kernel: function(adapter, c"clCommandNDRangeKernelKHR")?,
                finalize: function(adapter, c"clFinalizeCommandBufferKHR")?,
                enqueue: function(adapter, c"clEnqueueCommandBufferKHR")?,
                release: function(adapter, c"clReleaseCommandBufferKHR")?,
                simultaneous_use,
            })
        }
    }

    /// Records what `add` adds. It can be replayed on any queue that is like `queue`.
    pub fn record(
        &'static self,
        queue: &CommandQueue,
        add: impl FnOnce(&mut CommandBuffer) -> Result<()>,
    ) -> Result<CommandBuffer> {
        let properties = if self.simultaneous_use { SIMULTANEOUS_USE.as_ptr() } else { null() };
        let mut status = 0;
        // SAFETY: there is one queue, and the properties end with 0.
        let handle = unsafe { (self.create)(1, &queue.as_ptr(), properties, &mut status) };
        check("clCreateCommandBufferKHR", status)?;
        let mut buffer = CommandBuffer { extension: self, handle, last: None, kernels: Vec::new() };
        add(&mut buffer)?;
        // SAFETY: the handle is live.
        check("clFinalizeCommandBufferKHR", unsafe { (self.finalize)(handle) })?;
        Ok(buffer)
    }
}

/// # Safety
/// `F` must be the type of the function.
pub unsafe fn function<F: Copy>(adapter: Adapter, name: &CStr) -> Option<F> {
    // SAFETY: the name ends with 0, and the caller vouches for the type.
    unsafe {
        let address =
            clGetExtensionFunctionAddressForPlatform(adapter.platform.as_ptr(), name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl CommandBuffer {
    /// # Safety
    /// `at` must give live memory objects.
    pub unsafe fn add(
        &mut self,
        launch: &Launch,
        function: &Function,
        at: Addresses,
        stop: Option<&StopFlag>,
    ) -> Result<()> {
        let function = function.duplicate()?;
        // SAFETY: the caller's promise.
        unsafe { function.invoke(launch, at, stop, |invocation| self.append(invocation))? };
        self.kernels.push(function);
        Ok(())
    }

    fn append(&mut self, Invocation { kernel, items, workgroup }: Invocation) -> Result<()> {
        let after = self.last.as_ref().map_or(null(), std::ptr::from_ref);
        let mut point = 0;
        // SAFETY: the buffer is recording, and the grid has one axis.
        check("clCommandNDRangeKernelKHR", unsafe {
            (self.extension.add_kernel)(
                self.handle,
                null_mut(),
                null(),
                kernel.as_ptr(),
                1,
                null(),
                &items,
                &workgroup,
                self.last.is_some().into(),
                after,
                &mut point,
                null_mut(),
            )
        })?;
        self.last = Some(point);
        Ok(())
    }

    /// # Safety
    /// All the memory that it names must outlive its run.
    pub unsafe fn replay(&mut self, queue: &CommandQueue) -> Result<()> {
        // SAFETY: the caller's promise.
        check("clEnqueueCommandBufferKHR", unsafe {
            (self.extension.enqueue)(1, &queue.as_ptr(), self.handle, 0, null(), null_mut())
        })
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again. The call fails only for an invalid one.
        unsafe { (self.extension.release)(self.handle) };
    }
}
