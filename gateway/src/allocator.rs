//! A job makes about a hundred small allocations. So each worker keeps the blocks that it frees,
//! and takes the latest first, which is still in its core's cache.
//!
//! glibc does that for only seven blocks of a size, and none over a KiB. mimalloc goes through a
//! whole page before it reuses a block, and the cache misses cost a worker 6% of its time.
//!
//! A worker's new blocks are mimalloc's, which asks for huge pages. All other memory is the system's,
//! so large blocks go back to the kernel, and no capped child has mimalloc's reserve counted.
#![expect(unsafe_code, reason = "an allocator has no safe interface")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

use libmimalloc_sys::{mi_any_heap_contains, mi_free, mi_malloc_aligned};

/// What the system aligns every block to, and the step between the smallest sizes.
const GRAIN: usize = 16;
/// Larger sizes have this many steps to each doubling.
const STEPS: usize = 8;
const LARGEST_BYTES: usize = 16 << 10;
const SIZES: usize = Size::of(LARGEST_BYTES).index + 1;
/// The most that a worker keeps of each size.
const KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static STACKS: [Stack; SIZES] =
        const { [const { Stack { top: Cell::new(null_mut()), room_bytes: Cell::new(0) } }; SIZES] };
}

/// Free blocks of one size. Each begins with the address of the next.
struct Stack {
    top: Cell<*mut u8>,
    /// Always 0, except on a worker.
    room_bytes: Cell<usize>,
}

/// Small blocks are rounded up to one of these on every thread, since a worker may free them.
#[derive(Clone, Copy, PartialEq)]
struct Size {
    index: usize,
    bytes: usize,
}

impl Size {
    #[inline]
    const fn of(bytes: usize) -> Self {
        let last = bytes - 1;
        let shift = ((last | (GRAIN * STEPS)) / STEPS).ilog2();
        let steps = last >> shift;
        Self {
            index: (shift - GRAIN.ilog2()) as usize * STEPS + steps,
            bytes: (steps + 1) << shift,
        }
    }

    #[inline]
    fn for_layout(layout: Layout) -> Option<Self> {
        (layout.size() <= LARGEST_BYTES && layout.align() <= GRAIN).then(|| Self::of(layout.size()))
    }

    fn make(self) -> *mut u8 {
        // SAFETY: the size is not zero.
        unsafe {
            match IS_WORKER.get() {
                true => mi_malloc_aligned(self.bytes, GRAIN).cast(),
                false => System.alloc(self.layout()),
            }
        }
    }

    #[inline]
    fn layout(self) -> Layout {
        // SAFETY: the alignment is a power of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked(self.bytes, GRAIN) }
    }
}

/// For the binary's `#[global_allocator]`.
pub struct Allocator;

impl Allocator {
    /// Has this thread keep blocks. They are not given back when it ends.
    pub(crate) fn enter_worker() {
        IS_WORKER.set(true);
        STACKS.with(|stacks| stacks.iter().for_each(|stack| stack.room_bytes.set(KEPT_BYTES)));
    }
}

// SAFETY: a layout always has the same `Size` or none, so each block goes back to its maker with
// the layout that it was made with. It is on a stack only between its `dealloc` and an `alloc`.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = Size::for_layout(layout);
        let kept = size.and_then(|size| {
            STACKS.with(|stacks| {
                let Stack { top, room_bytes } = &stacks[size.index];
                let block = Some(top.get()).filter(|block| !block.is_null())?;
                // SAFETY: `dealloc` wrote an address there.
                top.set(unsafe { block.cast::<*mut u8>().read() });
                room_bytes.set(room_bytes.get() + size.bytes);
                Some(block)
            })
        });
        // SAFETY: the caller promises that the size is not zero.
        kept.unwrap_or_else(|| size.map_or_else(|| unsafe { System.alloc(layout) }, Size::make))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(Size::for_layout(layout).map_or(layout, Size::layout)) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = Size::for_layout(layout);
        let kept = size.and_then(|size| {
            STACKS.with(|stacks| {
                let Stack { top, room_bytes } = &stacks[size.index];
                room_bytes.set(room_bytes.get().checked_sub(size.bytes)?);
                // SAFETY: the block is nobody's now, and has the size and alignment for this.
                unsafe { block.cast::<*mut u8>().write(top.replace(block)) };
                Some(())
            })
        });
        // SAFETY: it was made with this layout. Either allocator can free on any thread.
        unsafe {
            match size {
                _ if kept.is_some() => {}
                Some(_) if mi_any_heap_contains(block.cast()) => mi_free(block.cast()),
                _ => System.dealloc(block, size.map_or(layout, Size::layout)),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new layout is valid. A new block is apart from the
        // old one, and both have the bytes that are copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(bytes, old.align());
            match (Size::for_layout(old), Size::for_layout(new)) {
                (None, None) => System.realloc(block, old, bytes),
                (from, to) if from == to => block,
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, old.size().min(bytes));
                        self.dealloc(block, old);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_one_stack_and_wastes_little() {
        let mut last = Size::of(1);
        assert_eq!((last.index, last.bytes), (0, GRAIN));
        for bytes in 2..=LARGEST_BYTES {
            let size = Size::of(bytes);
            assert!(size == last || size.index == last.index + 1 && bytes == last.bytes + 1);
            assert!((bytes..bytes + GRAIN.max(bytes / STEPS)).contains(&size.bytes), "{bytes}");
            last = size;
        }
    }

    #[test]
    fn blocks_in_use_keep_their_bytes_and_few_are_kept() {
        Allocator::enter_worker();
        let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..20_000 {
            let bytes = 1 + (random.usize(..2 * LARGEST_BYTES) >> random.u32(..12));
            let (mut layout, mark) =
                (Layout::from_size_align(bytes, 1 << random.u32(..7)), random.u8(..));
            // SAFETY: each block is used within its size, and given back with its layout.
            unsafe {
                let holds = |block: *mut u8, bytes, mark| {
                    std::slice::from_raw_parts(block, bytes) == vec![mark; bytes]
                };
                let block = if blocks.len() < random.usize(1..400) {
                    Allocator.alloc(layout.clone().unwrap())
                } else {
                    let (block, old, mark): (_, Layout, _) =
                        blocks.swap_remove(random.usize(..blocks.len()));
                    assert!(holds(block, old.size(), mark));
                    if random.bool() {
                        Allocator.dealloc(block, old);
                        continue;
                    }
                    layout = Layout::from_size_align(bytes, old.align());
                    let block = Allocator.realloc(block, old, bytes);
                    assert!(holds(block, old.size().min(bytes), mark));
                    block
                };
                let layout = layout.unwrap();
                assert_eq!(block.addr() % layout.align(), 0);
                block.write_bytes(mark, bytes);
                blocks.push((block, layout, mark));
            }
        }
        let rooms = STACKS.with(|stacks| stacks.each_ref().map(|stack| stack.room_bytes.get()));
        assert!(rooms.iter().all(|&room| room <= KEPT_BYTES) && rooms[0] < KEPT_BYTES);
    }
}
