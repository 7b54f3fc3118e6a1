//! An allocator that never frees, for an instance that lives for one job.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32::{memory_grow, memory_size};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PAGE_BYTES: usize = 1 << 16;

unsafe extern "C" {
    /// Placed by the linker, after the stack and the data.
    static __heap_base: u8;
}

#[global_allocator]
static HEAP: Heap = Heap { used_bytes: AtomicUsize::new(0) };

struct Heap {
    used_bytes: AtomicUsize,
}

impl Heap {
    fn take(&self, layout: Layout) -> Option<usize> {
        let base = (&raw const __heap_base).addr();
        let start =
            (base + self.used_bytes.load(Relaxed)).checked_next_multiple_of(layout.align())?;
        let end = start.checked_add(layout.size())?;
        let missing_pages = end.div_ceil(PAGE_BYTES).saturating_sub(memory_size::<0>());
        if missing_pages > 0 && memory_grow::<0>(missing_pages) == usize::MAX {
            return None;
        }
        self.used_bytes.store(end - base, Relaxed);
        Some(start)
    }
}

// SAFETY: there is one thread, and each block is aligned, inside memory, and past all earlier ones.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.take(layout).map_or(ptr::null_mut(), ptr::with_exposed_provenance_mut)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
