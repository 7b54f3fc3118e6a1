//! Defines the OpenCL functions that `ocl` calls, by forwarding each to the system's ICD loader,
//! which is opened at first use. A function that is missing here is an error at link time.

use std::ffi::c_void;
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

/// Any handle, pointer or callback.
type Ptr = *mut c_void;

// SAFETY: loading the ICD loader runs only its initialisers.
static LOADER: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libOpenCL.so.1") }.ok());

/// Left alone, PoCL compiles each kernel again at its first launch, which stalls a run for no gain.
/// Only the environment turns that off.
#[used]
#[unsafe(link_section = ".init_array")]
static CONFIGURE_POCL: extern "C" fn() = {
    extern "C" fn configure() {
        // SAFETY: this runs before `main`, so there is no other thread.
        unsafe { std::env::set_var("POCL_WORK_GROUP_SPECIALIZATION", "0") };
    }
    configure
};

/// Must succeed before `ocl` is used, which sleeps and then panics if there is no platform.
pub fn find() -> Result<(), String> {
    if LOADER.is_none() {
        return Err("libOpenCL.so.1 was not found: install an OpenCL driver, such as your GPU \
                    maker's or pocl-opencl-icd"
            .into());
    }
    let mut platforms = 0u32;
    // SAFETY: the call writes only the count.
    let status = unsafe { clGetPlatformIDs(0, std::ptr::null_mut(), (&raw mut platforms).cast()) };
    if status != 0 || platforms == 0 {
        return Err("no OpenCL driver is listed in /etc/OpenCL/vendors or OCL_ICD_VENDORS: \
                    install your GPU maker's, or pocl-opencl-icd"
            .into());
    }
    Ok(())
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($argument: $type),*) -> $result {
            static REAL: OnceLock<unsafe extern "system" fn($($type),*) -> $result> = OnceLock::new();
            let loader = LOADER.as_ref().expect("the loader has been found");
            // SAFETY: this is the function's signature, and the caller keeps to its rules.
            unsafe {
                let find = || *loader.get(stringify!($name)).expect("a loader has all that its drivers offer");
                REAL.get_or_init(find)($($argument),*)
            }
        }
    )*};
}

forward! {
    clGetPlatformIDs(room: u32, ids: Ptr, count: Ptr) -> i32;
    clGetDeviceIDs(platform: Ptr, kind: u64, room: u32, ids: Ptr, count: Ptr) -> i32;
    clGetExtensionFunctionAddressForPlatform(platform: Ptr, name: Ptr) -> Ptr;

    clGetPlatformInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetDeviceInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetContextInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetCommandQueueInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetProgramInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetKernelInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetEventInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetEventProfilingInfo(of: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clGetProgramBuildInfo(of: Ptr, on: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;

    clCreateContext(with: Ptr, count: u32, on: Ptr, notify: Ptr, data: Ptr, status: Ptr) -> Ptr;
    clCreateCommandQueue(context: Ptr, on: Ptr, flags: u64, status: Ptr) -> Ptr;
    clCreateBuffer(context: Ptr, flags: u64, bytes: usize, host: Ptr, status: Ptr) -> Ptr;
    clCreateProgramWithSource(context: Ptr, count: u32, texts: Ptr, sizes: Ptr, status: Ptr) -> Ptr;
    clCreateProgramWithBinary(
        context: Ptr, count: u32, on: Ptr, sizes: Ptr, binaries: Ptr, each: Ptr, status: Ptr
    ) -> Ptr;
    clBuildProgram(program: Ptr, count: u32, on: Ptr, options: Ptr, notify: Ptr, data: Ptr) -> i32;
    clCreateProgramWithIL(context: Ptr, code: Ptr, bytes: usize, status: Ptr) -> Ptr;
    clCreateSubBuffer(of: Ptr, flags: u64, kind: u32, region: Ptr, status: Ptr) -> Ptr;
    clCreateCommandQueueWithProperties(context: Ptr, on: Ptr, with: Ptr, status: Ptr) -> Ptr;
    clSetDefaultDeviceCommandQueue(context: Ptr, on: Ptr, queue: Ptr) -> i32;
    clGetKernelWorkGroupInfo(of: Ptr, on: Ptr, what: u32, room: usize, value: Ptr, size: Ptr) -> i32;
    clCreateKernel(program: Ptr, name: Ptr, status: Ptr) -> Ptr;
    clSetKernelArg(kernel: Ptr, position: u32, bytes: usize, value: Ptr) -> i32;
    clSetEventCallback(event: Ptr, state: i32, notify: Ptr, data: Ptr) -> i32;

    clRetainContext(context: Ptr) -> i32;
    clRetainCommandQueue(queue: Ptr) -> i32;
    clRetainProgram(program: Ptr) -> i32;
    clReleaseContext(context: Ptr) -> i32;
    clReleaseCommandQueue(queue: Ptr) -> i32;
    clReleaseMemObject(memory: Ptr) -> i32;
    clReleaseProgram(program: Ptr) -> i32;
    clReleaseKernel(kernel: Ptr) -> i32;
    clReleaseEvent(event: Ptr) -> i32;

    clFlush(queue: Ptr) -> i32;
    clFinish(queue: Ptr) -> i32;
    clEnqueueMarkerWithWaitList(queue: Ptr, waits: u32, after: Ptr, event: Ptr) -> i32;
    clEnqueueReadBuffer(
        queue: Ptr, buffer: Ptr, block: u32, offset: usize, bytes: usize, host: Ptr,
        waits: u32, after: Ptr, event: Ptr
    ) -> i32;
    clEnqueueWriteBuffer(
        queue: Ptr, buffer: Ptr, block: u32, offset: usize, bytes: usize, host: Ptr,
        waits: u32, after: Ptr, event: Ptr
    ) -> i32;
    clEnqueueCopyBuffer(
        queue: Ptr, from: Ptr, to: Ptr, from_offset: usize, to_offset: usize, bytes: usize,
        waits: u32, after: Ptr, event: Ptr
    ) -> i32;
    clEnqueueFillBuffer(
        queue: Ptr, buffer: Ptr, pattern: Ptr, width: usize, offset: usize, bytes: usize,
        waits: u32, after: Ptr, event: Ptr
    ) -> i32;
    clEnqueueMapBuffer(
        queue: Ptr, buffer: Ptr, block: u32, flags: u64, offset: usize, bytes: usize,
        waits: u32, after: Ptr, event: Ptr, status: Ptr
    ) -> Ptr;
    clEnqueueNDRangeKernel(
        queue: Ptr, kernel: Ptr, axes: u32, origin: Ptr, items: Ptr, workgroup: Ptr,
        waits: u32, after: Ptr, event: Ptr
    ) -> i32;
}
