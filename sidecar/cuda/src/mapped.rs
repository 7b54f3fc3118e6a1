//! Pinned host memory that kernels can address. Pinning and unpinning stall the device, so it is
//! carved from slabs that are never freed.

use cudarc::driver::sys;
use offset_allocator::{Allocation, Allocator};
use parking_lot::Mutex;
use wavegate_device::{DeviceError, Result};

use crate::driver::{Context, call, written};

/// The first slab is made when the device opens; another only when all of it is in use.
const SLAB_BYTES: usize = 128 << 20;
const UNIT_BYTES: usize = 256;

pub struct MappedPool {
    context: Context,
    slabs: Mutex<Vec<Slab>>,
}

struct Slab {
    address: u64,
    units: Allocator,
}

/// Its address is the same for the host and the device. It starts with unspecified contents.
pub struct Mapped {
    pool: &'static MappedPool,
    slab: usize,
    units: Allocation,
    address: u64,
    bytes: usize,
}

impl MappedPool {
    pub fn new(context: Context) -> Result<Self> {
        Ok(Self { context, slabs: Mutex::new(vec![Slab::new(context)?]) })
    }

    pub fn take(&'static self, bytes: usize) -> Result<Mapped> {
        if bytes > SLAB_BYTES / 2 {
            return Err(DeviceError::NotSubmitted(format!("cannot pin {bytes} bytes at once")));
        }
        let count = bytes.div_ceil(UNIT_BYTES).max(1) as u32;
        let mut slabs = self.slabs.lock();
        loop {
            for (slab, Slab { address, units }) in slabs.iter_mut().enumerate() {
                if let Some(units) = units.allocate(count) {
                    let address = *address + u64::from(units.offset) * UNIT_BYTES as u64;
                    return Ok(Mapped { pool: self, slab, units, address, bytes });
                }
            }
            slabs.push(Slab::new(self.context)?);
        }
    }
}

impl Slab {
    fn new(context: Context) -> Result<Self> {
        context.enter()?;
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the call writes the pointer, and to `SLAB_BYTES` behind it nobody else has access.
        let start = unsafe {
            let start = written(|start| call!(cuMemHostAlloc(start, SLAB_BYTES, flags)))?;
            start.cast::<u8>().write_bytes(0, SLAB_BYTES);
            start
        };
        let units = Allocator::new((SLAB_BYTES / UNIT_BYTES) as u32);
        Ok(Self { address: start.expose_provenance() as u64, units })
    }
}

impl Mapped {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// The device must not be writing them.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: this range of the slab is initialised and belongs to `self`.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.bytes) }
    }

    /// The device must not be using them.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: this range of the slab is initialised and belongs to `self`.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.bytes) }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.pool.slabs.lock()[self.slab].units.free(self.units);
    }
}
