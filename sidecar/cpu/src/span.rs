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

    pub fn of<T: Pod>(elements: &mut [T]) -> Self {
        Self::new(elements.as_mut_ptr().cast(), size_of_val(elements))
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    pub fn address(self) -> usize {
        self.start.expose_provenance()
    }

    /// What is left after `offset` bytes.
    #[inline]
    pub fn skip(self, offset: usize) -> Self {
        assert!(offset <= self.bytes);
        Self { start: self.start.wrapping_add(offset), bytes: self.bytes - offset }
    }

    /// A span in which this one starts at `offset`. What comes before must not be used.
    pub fn after(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_sub(offset), bytes: self.bytes + offset }
    }

    /// The first so many bytes.
    #[inline]
    pub fn take(self, bytes: usize) -> Self {
        assert!(bytes <= self.bytes);
        Self { bytes, ..self }
    }

    #[inline(always)]
    fn elements<T: Pod>(self, range: Range<usize>) -> *mut [T] {
        let start = self.start.cast::<T>();
        assert!(range.start <= range.end && range.end <= self.bytes / size_of::<T>());
        assert!(start.is_aligned());
        std::ptr::slice_from_raw_parts_mut(start.wrapping_add(range.start), range.len())
    }

    /// The first of `count` elements that lie `stride` apart, all of which are in bounds.
    #[inline(always)]
    pub fn strided<T: Pod>(self, first: i64, stride: i64, count: usize) -> *mut T {
        let last = first + stride * (count as i64 - 1);
        self.elements::<T>(first.min(last) as usize..first.max(last) as usize + 1);
        self.start.cast::<T>().wrapping_add(first as usize)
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

/// Evaluates an expression with `$name` standing for the unsigned integer of so many bytes, for
/// work that moves elements and so is the same for all dtypes of one width.
macro_rules! with_width {
    ($bytes:expr, $name:ident => $body:expr) => {
        $crate::span::with_width!(@match $bytes, $name, $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@match $bytes:expr, $name:ident, $body:expr, $($width:pat => $bits:ty),+) => {
        match $bytes {
            $($width => {
                type $name = $bits;
                $body
            })+
        }
    };
}

pub(crate) use with_width;
