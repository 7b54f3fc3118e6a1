//! The flags that stop tenants' kernels. OpenCL 1.2 has no way to reach a running kernel, so they
//! lie in a mapped buffer, on the devices that are known to read such a buffer in place.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use ocl::core::{self as cl, CommandQueue, Context, MapFlags, Mem, MemFlags};
use ocl::ffi::{CL_MEM_READ_ONLY, cl_context, cl_mem};
use parking_lot::Mutex;
use wavegate_device::{DeviceError, Result};

use crate::adapter::Adapter;
use crate::command_buffer::function;
use crate::event::{NO_EVENT, NO_WAITS};
use crate::{check, failed};

/// Each frame with a tenant's kernel has one.
const FLAGS: usize = 1 << 16;
const BYTES: usize = FLAGS * size_of::<AtomicU64>();
const MEM_LOCATION_HOST_NV: u64 = 1;

/// `clCreateBufferNV`, which takes one more set of flags than `clCreateBuffer`.
type CreateNv =
    unsafe extern "system" fn(cl_context, u64, u64, usize, *mut c_void, *mut i32) -> cl_mem;

pub struct StopFlags {
    memory: Mem,
    words: &'static [AtomicU64],
    free: Mutex<Vec<usize>>,
}

pub struct StopFlag {
    flags: &'static StopFlags,
    position: usize,
}

impl StopFlags {
    pub fn new(context: &Context, adapter: Adapter, queue: &CommandQueue) -> Result<Option<Self>> {
        // SAFETY: no host memory is lent, and the type is that of the extension's function.
        let memory = unsafe {
            if adapter.is_cpu() {
                let flags = MemFlags::READ_ONLY | MemFlags::ALLOC_HOST_PTR;
                cl::create_buffer::<_, u8>(context, flags, BYTES, None).map_err(failed)?
            } else if let Some(create) = function::<CreateNv>(adapter, c"clCreateBufferNV") {
                let (context, place, mut status) = (context.as_ptr(), MEM_LOCATION_HOST_NV, 0);
                let memory =
                    create(context, CL_MEM_READ_ONLY, place, BYTES, null_mut(), &mut status);
                check("clCreateBufferNV", status)?;
                Mem::from_raw_create_ptr(memory)
            } else {
                return Ok(None);
            }
        };
        // SAFETY: the buffer is aligned, and is never unmapped or released. Devices only read it.
        let words = unsafe {
            let flags = MapFlags::READ | MapFlags::WRITE;
            let mapped = cl::enqueue_map_buffer::<u8, _, _, _>(
                queue, &memory, true, flags, 0, BYTES, NO_WAITS, NO_EVENT,
            );
            let start = mapped.map_err(failed)?.as_mut_ptr();
            start.write_bytes(0, BYTES);
            std::slice::from_raw_parts(start.cast(), FLAGS)
        };
        Ok(Some(Self { memory, words, free: Mutex::new((0..FLAGS).rev().collect()) }))
    }

    pub fn take(&'static self) -> Result<StopFlag> {
        let none = || DeviceError::NotSubmitted(format!("over {FLAGS} frames have kernels"));
        Ok(StopFlag { flags: self, position: self.free.lock().pop().ok_or_else(none)? })
    }
}

impl StopFlag {
    pub fn word(&self) -> &'static AtomicU64 {
        &self.flags.words[self.position]
    }

    /// The memory object, and the offset there in bytes.
    pub fn address(&self) -> (cl_mem, usize) {
        (self.flags.memory.as_ptr(), self.position * size_of::<AtomicU64>())
    }
}

impl Drop for StopFlag {
    fn drop(&mut self) {
        self.flags.free.lock().push(self.position);
    }
}
