//! The flags that stop tenants' kernels. OpenCL 1.2 has no way to reach a running kernel, so they
//! lie in host memory, on the devices that are known to read that in place.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use ocl::core::{self as cl, CommandQueue, Context, MapFlags, Mem};
use ocl::ffi::{CL_MEM_READ_ONLY, CL_MEM_USE_HOST_PTR, cl_context, cl_mem, clCreateBuffer};
use parking_lot::Mutex;
use wavegate_device::{DeviceError, Result};

use crate::adapter::Adapter;
use crate::command_buffer::function;
use crate::event::{NO_EVENT, NO_WAITS};
use crate::{check, failed};

/// Each frame with a tenant's kernel has one.
const FLAGS: usize = 1 << 16;
const BYTES: usize = FLAGS * size_of::<AtomicU64>();
const PAGE_BYTES: usize = 4096;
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
        let made = match adapter.is_cpu() {
            true => Some(lent(context)?),
            // SAFETY: the type is that of the extension's function.
            false => unsafe { function::<CreateNv>(adapter, c"clCreateBufferNV") }
                .map(|create| mapped(context, queue, create))
                .transpose()?,
        };
        let free = Mutex::new((0..FLAGS).rev().collect());
        Ok(made.map(|(memory, words)| Self { memory, words, free }))
    }

    pub fn take(&'static self) -> Result<StopFlag> {
        let none = || DeviceError::NotSubmitted(format!("over {FLAGS} frames have kernels"));
        Ok(StopFlag { flags: self, position: self.free.lock().pop().ok_or_else(none)? })
    }
}

fn lent(context: &Context) -> Result<(Mem, &'static [AtomicU64])> {
    let room = Vec::from_iter((0..FLAGS + PAGE_BYTES).map(|_| AtomicU64::new(0))).leak();
    // A driver copies memory that is not aligned as it likes.
    let words = &room[room.as_ptr().align_offset(PAGE_BYTES)..][..FLAGS];
    let (flags, mut status) = (CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, 0);
    // SAFETY: the memory is never freed, and the handle is new.
    unsafe {
        let start = words.as_ptr().cast_mut().cast();
        let memory = clCreateBuffer(context.as_ptr(), flags, BYTES, start, &mut status);
        check("clCreateBuffer", status).map(|()| (Mem::from_raw_create_ptr(memory), words))
    }
}

fn mapped(
    context: &Context,
    queue: &CommandQueue,
    create: CreateNv,
) -> Result<(Mem, &'static [AtomicU64])> {
    let (place, access, mut status) = (MEM_LOCATION_HOST_NV, MapFlags::READ | MapFlags::WRITE, 0);
    // SAFETY: the buffer is new and aligned, and is never unmapped or released.
    unsafe {
        let memory =
            create(context.as_ptr(), CL_MEM_READ_ONLY, place, BYTES, null_mut(), &mut status);
        let memory =
            check("clCreateBufferNV", status).map(|()| Mem::from_raw_create_ptr(memory))?;
        let mapping = cl::enqueue_map_buffer::<u8, _, _, _>(
            queue, &memory, true, access, 0, BYTES, NO_WAITS, NO_EVENT,
        );
        let start = mapping.map_err(failed)?.as_mut_ptr();
        start.write_bytes(0, BYTES);
        Ok((memory, std::slice::from_raw_parts(start.cast(), FLAGS)))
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
