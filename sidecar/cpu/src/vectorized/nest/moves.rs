//! Moves elements between buffers and tiles. Callers inline these where SIMD is enabled.

use wavegate_wave::arithmetic::Number;

use super::walk::{Points, Walk};
use crate::span::Span;
use crate::vectorized::strided::every;

/// # Safety
/// Nothing writes the elements at these points.
#[inline(always)]
pub unsafe fn load<B: Number>(
    buffer: Span,
    walk: &Walk,
    points: Points,
    shift: i64,
    tile: &mut [B],
) {
    let stride = walk.stride();
    walk.runs(
        points,
        #[inline(always)]
        |run, start| {
            let (to, start) = (&mut tile[run], start + shift);
            // SAFETY: the caller rules out writers.
            unsafe {
                match stride {
                    0 => to.fill(buffer.read(start as usize..start as usize + 1)[0]),
                    1 => to.copy_from_slice(buffer.read(start as usize..start as usize + to.len())),
                    2..=4 => {
                        let (start, stride) = (start as usize, stride as usize);
                        let from = buffer.read(start..start + stride * (to.len() - 1) + 1);
                        every(stride, from, to, |bits| bits)
                    }
                    _ => load_strided(buffer.strided(start, stride, to.len()), stride, to),
                }
            }
        },
    );
}

/// Loads a row for each of `shifts`.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
pub unsafe fn load_rows<B: Number>(
    buffer: Span,
    walk: &Walk,
    first: usize,
    shifts: &[i64],
    tile: &mut [B],
) {
    let columns = tile.len() / shifts.len();
    for ((row, &shift), first) in
        tile.chunks_exact_mut(columns).zip(shifts).zip((first..).step_by(columns))
    {
        // SAFETY: the caller rules out writers.
        unsafe { load(buffer, walk, (first..first + columns).into(), shift, row) };
    }
}

#[inline(always)]
unsafe fn load_strided<B: Number>(first: *mut B, stride: i64, to: &mut [B]) {
    for (step, element) in to.iter_mut().enumerate() {
        // SAFETY: `Span::strided` has checked both ends.
        *element = unsafe { first.offset(step as isize * stride as isize).read() };
    }
}

/// # Safety
/// Nothing else uses the elements at these points.
#[inline(always)]
pub unsafe fn store<B: Number>(buffer: Span, walk: &Walk, points: Points, tile: &[B]) {
    let stride = walk.stride();
    walk.runs(points, |run, start| {
        let from = &tile[run];
        if stride == 1 {
            // SAFETY: the caller has these elements alone.
            return unsafe { buffer.write(start as usize..start as usize + from.len()) }
                .copy_from_slice(from);
        }
        let first = buffer.strided::<B>(start, stride, from.len());
        for (step, &element) in from.iter().enumerate() {
            // SAFETY: as above, and both ends have been checked.
            unsafe { first.offset(step as isize * stride as isize).write(element) };
        }
    });
}

/// # Safety
/// Nothing writes the elements at these positions.
#[inline(always)]
pub unsafe fn gather<B: Number>(buffer: Span, positions: &[usize], tile: &mut [B]) {
    let last = positions.iter().fold(0, |last, &position| position.max(last));
    let first = buffer.strided::<B>(0, last as i64, 2);
    for (element, &position) in tile.iter_mut().zip(positions) {
        // SAFETY: the greatest position has been checked, and the caller rules out writers.
        *element = unsafe { first.add(position).read() };
    }
}

/// Loads a row for each of `starts`, at the same offsets from each.
///
/// # Safety
/// As for [`gather`].
#[inline(always)]
pub unsafe fn gather_rows<B: Number>(
    buffer: Span,
    starts: &[i64],
    offsets: &[i64],
    tile: &mut [B],
) {
    let least = offsets.iter().fold(i64::MAX, |least, &offset| offset.min(least));
    let greatest = offsets.iter().fold(least, |greatest, &offset| offset.max(greatest));
    for (row, start) in tile.chunks_exact_mut(offsets.len()).zip(starts) {
        let lowest = buffer.strided::<B>(start + least, greatest - least, 2);
        let first = lowest.wrapping_offset(-least as isize);
        for (element, &offset) in row.iter_mut().zip(offsets) {
            // SAFETY: both ends have been checked, and the caller rules out writers.
            *element = unsafe { first.wrapping_offset(offset as isize).read() };
        }
    }
}

#[inline(always)]
pub fn positions(walk: &Walk, points: Points, tile: &mut [i64]) {
    let stride = walk.stride();
    walk.runs(
        points,
        #[inline(always)]
        |run, mut position| {
            for element in &mut tile[run] {
                *element = position;
                position += stride;
            }
        },
    );
}

/// Repeats each row's element along the row.
#[inline(always)]
pub fn spread<B: Number>(rows: &[B], by_column: bool, tile: &mut [B]) {
    if by_column {
        return tile.chunks_exact_mut(rows.len()).for_each(|column| column.copy_from_slice(rows));
    }
    for (row, &element) in tile.chunks_exact_mut(tile.len() / rows.len()).zip(rows) {
        row.fill(element);
    }
}
