//! Memory that the workers of a run share.

use std::ops::Range;
use std::ptr::NonNull;

use bytemuck::Pod;

/// Bytes that stay allocated until the run ends. Each access is checked against their bounds.
/// That no two workers meet is for the plan to ensure, which is why accesses are unsafe.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: a span is only an address range, and every access through it is unsafe.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Default for Span {
    fn default() -> Self {
        Self::new(NonNull::<u128>::dangling().as_ptr().cast(), 0)
    }
}

impl Span {
    pub fn new(start: *mut u8, bytes: usize) -> Self {
        if start.is_null() { Self::default() } else { Self { start, bytes } }
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// What is left after `offset` bytes.
    #[inline]
    pub fn skip(self, offset: usize) -> Self {
        assert!(offset <= self.bytes);
        Self { start: self.start.wrapping_add(offset), bytes: self.bytes - offset }
    }

    #[inline(always)]
    fn elements<T: Pod>(self, range: Range<usize>) -> *mut [T] {
        let start = self.start.cast::<T>();
        assert!(range.start <= range.end && range.end <= self.bytes / size_of::<T>());
        assert!(start.is_aligned());
        std::ptr::slice_from_raw_parts_mut(start.wrapping_add(range.start), range.len())
    }

    /// # Safety
    /// The memory is still allocated, and nothing writes these elements while the slice lives.
    #[inline(always)]
    pub unsafe fn read<'a, T: Pod>(self, range: Range<usize>) -> &'a [T] {
        // SAFETY: the elements are in bounds and aligned, and the caller rules out writers.
        unsafe { &*self.elements(range) }
    }

    /// # Safety
    /// The memory is still allocated and writable, and nothing else uses these elements while the
    /// slice lives.
    #[inline(always)]
    pub unsafe fn write<'a, T: Pod>(self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the elements are in bounds and aligned, and the caller has them alone.
        unsafe { &mut *self.elements(range) }
    }
}
