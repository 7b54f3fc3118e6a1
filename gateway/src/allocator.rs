//! A job makes about a hundred small allocations, and the system's allocator spends a tenth of a
//! worker's time on them. So workers take theirs from mimalloc.
//!
//! Nothing else does. Large blocks then go back to the kernel as they are freed, as the memory
//! quotas assume, and no capped child has mimalloc's reserve counted against its limit.
#![expect(unsafe_code, reason = "an allocator has no safe interface")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use libmimalloc_sys::{
    mi_any_heap_contains, mi_free, mi_malloc, mi_malloc_aligned, mi_zalloc_aligned,
};
use wavegate_wave::limits;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// For the binary's `#[global_allocator]`.
pub struct Allocator;

impl Allocator {
    /// Marks this thread as one that serves connections.
    pub(crate) fn enter_worker() {
        IS_WORKER.set(true);
    }
}

fn is_for_mimalloc(layout: Layout) -> bool {
    layout.size() <= limits::INLINE_WORK_BYTES && IS_WORKER.get()
}

fn is_from_mimalloc(block: *mut u8, layout: Layout) -> bool {
    // SAFETY: this takes any address, and only looks it up.
    layout.size() <= limits::INLINE_WORK_BYTES && unsafe { mi_any_heap_contains(block.cast()) }
}

// SAFETY: both allocators keep the contract, and each block goes back to the one that it is from.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that each of them needs.
        unsafe {
            match is_for_mimalloc(layout) {
                true if layout.align() <= align_of::<usize>() => mi_malloc(layout.size()).cast(),
                true => mi_malloc_aligned(layout.size(), layout.align()).cast(),
                false => System.alloc(layout),
            }
        }
    }

    /// The system's large blocks are zero already, and stay untouched.
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            match is_for_mimalloc(layout) {
                true => mi_zalloc_aligned(layout.size(), layout.align()).cast(),
                false => System.alloc_zeroed(layout),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above. Either can free on any thread.
        unsafe {
            match is_from_mimalloc(block, layout) {
                true => mi_free(block.cast()),
                false => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new layout is valid. A new block is apart from the
        // old one, and both have the bytes that are copied.
        unsafe {
            if !is_from_mimalloc(block, layout) {
                return System.realloc(block, layout, bytes);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                mi_free(block.cast());
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_keep_their_bytes_across_sizes_and_threads() {
        const SMALL: usize = limits::INLINE_WORK_BYTES;
        let layout = |bytes| Layout::from_size_align(bytes, 128).unwrap();
        for (first, second) in [(8, 64), (64, 8), (SMALL, SMALL + 1), (4 * SMALL, 8)] {
            let on_worker = move || {
                Allocator::enter_worker();
                // SAFETY: the block is used within its size, and given back with its layout.
                unsafe {
                    let block = Allocator.alloc_zeroed(layout(first));
                    assert_eq!(is_from_mimalloc(block, layout(first)), first <= SMALL);
                    assert_eq!(block.add(first - 1).read(), 0);
                    block.write_bytes(7, first);
                    Allocator.realloc(block, layout(first), second).expose_provenance()
                }
            };
            let address = std::thread::spawn(on_worker).join().unwrap();
            let block = std::ptr::with_exposed_provenance_mut::<u8>(address);
            assert_eq!(address % 128, 0);
            // SAFETY: as above.
            unsafe {
                assert_eq!(block.add(first.min(second) - 1).read(), 7);
                Allocator.dealloc(block, layout(second));
                let own = Allocator.alloc(layout(8));
                assert!(!is_from_mimalloc(own, layout(8)));
                Allocator.dealloc(own, layout(8));
            }
        }
    }
}
