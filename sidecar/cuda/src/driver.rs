//! The driver's errors, its context and its streams.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use wavegate_device::{DeviceError, Result, Urgency};

/// Calls a driver function, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(crate) use call;

/// The CUDA release that the bindings are of. An older driver cannot load its NVRTC's code.
pub const RELEASE: c_int = 13;

pub fn check(function: &str, status: CUresult) -> Result<()> {
    use CUresult::*;
    let describe = || format!("{function} failed with {status:?}");
    match status {
        CUDA_SUCCESS => Ok(()),
        // After these the context is unusable, and every later call fails the same way.
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ASSERT
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_NVLINK_UNCORRECTABLE
        | CUDA_ERROR_CONTAINED
        | CUDA_ERROR_TENSOR_MEMORY_LEAK
        | CUDA_ERROR_MPS_CLIENT_TERMINATED
        | CUDA_ERROR_EXTERNAL_DEVICE
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_UNKNOWN => Err(DeviceError::Indeterminate(describe())),
        _ => Err(DeviceError::NotSubmitted(describe())),
    }
}

/// The value that a call writes through a pointer.
///
/// # Safety
/// `call` must write a valid `T` whenever it succeeds.
pub unsafe fn written<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

/// For releases in `Drop`. They fail only once the context is lost, which the next run reports.
pub fn log_failure(released: Result<()>) {
    if let Err(error) = released {
        tracing::debug!(%error, "cannot release a CUDA resource");
    }
}

/// A GPU that the driver lists.
#[derive(Clone, Copy)]
pub struct Card(sys::CUdevice);

impl Card {
    /// `meanwhile` is called once the driver is loaded, and before the long wait for it to start.
    pub fn all(meanwhile: fn()) -> Result<Vec<Self>, String> {
        // SAFETY: loading NVIDIA's driver runs only its initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err("libcuda.so.1 was not found: install NVIDIA's driver".into());
        }
        // SAFETY: the library is there, and each call writes the one value that it is given.
        let list = || unsafe {
            let version = written(|version| call!(cuDriverGetVersion(version)))?;
            if version / 1000 < RELEASE {
                let cause = "NVIDIA's driver is too old: install 580 (CUDA 13) or later";
                return Err(DeviceError::NotSubmitted(cause.into()));
            }
            meanwhile();
            if let CUresult::CUDA_ERROR_NO_DEVICE = sys::cuInit(0) {
                return Err(DeviceError::NotSubmitted("NVIDIA's driver finds no GPU".into()));
            }
            call!(cuInit(0))?;
            let ordinals = 0..written(|count| call!(cuDeviceGetCount(count)))?;
            ordinals.map(|at| written(|card| call!(cuDeviceGet(card, at))).map(Self)).collect()
        };
        list().map_err(|error| error.to_string())
    }

    pub fn name(self) -> Result<String> {
        // SAFETY: the driver writes at most `length` bytes.
        text(|buffer, length| unsafe { call!(cuDeviceGetName(buffer, length, self.0)) })
    }

    /// Such as `0000:3b:00`.
    pub fn pci_address(self) -> Result<String> {
        let domain = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?;
        let bus = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?;
        let slot = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?;
        Ok(format!("{domain:04x}:{bus:02x}:{slot:02x}"))
    }

    pub fn memory_bytes(self) -> Result<usize> {
        // SAFETY: the call writes the size.
        unsafe { written(|bytes| call!(cuDeviceTotalMem_v2(bytes, self.0))) }
    }

    pub fn multiprocessors(self) -> Result<usize> {
        Ok(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize)
    }

    /// The compute capability as one number, such as 90.
    pub fn architecture(self) -> Result<u32> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok((major * 10 + minor) as u32)
    }

    /// The pool that stream-ordered allocations come from.
    pub fn pool(self) -> Result<sys::CUmemoryPool> {
        // SAFETY: the call writes the handle.
        unsafe { written(|pool| call!(cuDeviceGetDefaultMemPool(pool, self.0))) }
    }

    fn attribute(self, attribute: Attribute) -> Result<c_int> {
        // SAFETY: the call writes the value.
        unsafe { written(|value| call!(cuDeviceGetAttribute(value, attribute, self.0))) }
    }
}

fn text(call: impl FnOnce(*mut std::ffi::c_char, c_int) -> Result<()>) -> Result<String> {
    let mut buffer = [0u8; 256];
    call(buffer.as_mut_ptr().cast(), buffer.len() as c_int - 1)?;
    Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
}

/// A card's primary context, which is kept until the process ends.
#[derive(Clone, Copy)]
pub struct Context(sys::CUcontext);

/// A stream that does not wait for the default one, and is kept until the process ends.
#[derive(Clone, Copy)]
pub struct Stream(sys::CUstream);

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}
// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Context {
    pub fn retain(card: Card) -> Result<Self> {
        // SAFETY: the call writes the handle.
        unsafe { written(|context| call!(cuDevicePrimaryCtxRetain(context, card.0))).map(Self) }
    }

    /// Makes this the calling thread's context, as every other call needs.
    pub fn enter(self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.0)) }
    }

    pub fn raw(self) -> sys::CUcontext {
        self.0
    }

    pub fn stream(self) -> Result<Stream> {
        self.lane(Urgency::Long)
    }

    /// The device takes workgroups from a more urgent stream first. A graph has its stream's urgency.
    pub fn lane(self, urgency: Urgency) -> Result<Stream> {
        self.enter()?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the call writes the two numbers.
        unsafe { call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))? };
        let priority = match urgency {
            Urgency::Brief => greatest,
            Urgency::Short => least.midpoint(greatest),
            Urgency::Long => least,
        };
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes the handle.
        unsafe {
            written(|stream| call!(cuStreamCreateWithPriority(stream, flags, priority))).map(Stream)
        }
    }
}

impl Stream {
    pub fn raw(self) -> sys::CUstream {
        self.0
    }

    pub fn wait(self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    pub fn is_idle(self) -> Result<bool> {
        // SAFETY: the stream is never destroyed.
        match unsafe { sys::cuStreamQuery(self.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuStreamQuery", status).map(|()| true),
        }
    }

    /// Copies between any two addresses: the driver tells host from device by their values.
    ///
    /// # Safety
    /// Both ranges must stay valid until the copy has run.
    pub unsafe fn copy(self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyAsync(to, from, bytes, self.0)) }
    }
}
