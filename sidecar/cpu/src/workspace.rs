//! Shares out a worker's own part of a frame. A step says beforehand how much it will carve, so
//! that the frame's reservation covers it.

use bytemuck::Pod;

pub const CACHE_LINE: usize = 64;

/// The bytes that carving so many elements takes.
pub const fn room<T>(count: usize) -> usize {
    (count * size_of::<T>()).next_multiple_of(CACHE_LINE)
}

/// Takes elements from the front of `memory`, which starts on a cache line and still does after.
#[inline]
pub fn carve<'a, T: Pod>(memory: &mut &'a mut [u8], count: usize) -> &'a mut [T] {
    let bytes = memory.split_off_mut(..room::<T>(count)).expect("the step has asked for it");
    &mut bytemuck::cast_slice_mut(bytes)[..count]
}
