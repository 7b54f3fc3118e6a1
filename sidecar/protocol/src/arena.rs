use std::fs::File;
use std::io;
use std::sync::Arc;

use offset_allocator::{Allocation, Allocator};
use parking_lot::Mutex;
use wavegate_wave::limits::{ARENA_BYTES, ARENA_TENSORS};

use crate::Region;

/// Tensors start on cache lines of their own.
const UNIT_BYTES: usize = 64;

/// One gateway worker's shared memory for small tensors. Every sidecar maps it.
#[repr(align(128))]
pub struct Arena {
    region: Region,
    file: File,
    allocator: Mutex<Allocator>,
}

impl Arena {
    pub fn create() -> io::Result<Arc<Self>> {
        let (region, file) = Region::create(ARENA_BYTES)?;
        let units = (ARENA_BYTES / UNIT_BYTES) as u32;
        let allocator = Mutex::new(Allocator::with_max_allocs(units, ARENA_TENSORS as u32));
        Ok(Arc::new(Self { region, file, allocator }))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Room for a tensor, unless the arena is full. It holds what its last user left there, so
    /// every byte must be written before any is shown to a tenant.
    pub fn lease(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        let units = bytes.div_ceil(UNIT_BYTES).max(1).try_into().ok()?;
        let allocation = self.allocator.lock().allocate(units)?;
        Some(Lease { arena: self.clone(), allocation, bytes })
    }
}

/// Part of an arena. Whoever sends its offset to a sidecar keeps the lease alive until the
/// completion, and does not read it meanwhile if it is an output.
pub struct Lease {
    arena: Arc<Arena>,
    allocation: Allocation,
    bytes: usize,
}

impl Lease {
    pub fn offset(&self) -> usize {
        self.allocation.offset as usize * UNIT_BYTES
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: leases are disjoint, and a sidecar writes one only as the type's comment says.
        unsafe { self.arena.region.slice(self.offset(), self.bytes) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `&mut self` rules out this process's other uses.
        unsafe { self.arena.region.slice_mut(self.offset(), self.bytes) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.arena.allocator.lock().free(self.allocation);
    }
}
