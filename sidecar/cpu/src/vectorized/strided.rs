//! Copies of rows that are often too short for the loops that the compiler would make of them.

use std::ops::Range;

/// The starts of pieces of `size` that cover a range, which is at least that long.
#[inline(always)]
pub fn overlapping(range: &Range<usize>, size: usize) -> impl Iterator<Item = usize> {
    let (start, last) = (range.start, range.end - size);
    (0..range.len().div_ceil(size)).map(move |piece| last.min(start + piece * size))
}

/// Fills `to`, which is not empty, from elements that lie `stride` apart.
#[inline(always)]
pub fn every<E: Copy, N: Copy>(stride: usize, from: &[E], to: &mut [N], convert: impl Fn(E) -> N) {
    let last = to.len() - 1;
    to[last] = convert(from[last * stride]);
    match (stride, last) {
        (2, 16..) => in_pieces::<2, 16, E, N>(from, &mut to[..last], convert),
        (2, 4..) => in_pieces::<2, 4, E, N>(from, &mut to[..last], convert),
        (3, 16..) => in_pieces::<3, 16, E, N>(from, &mut to[..last], convert),
        (4, 16..) => in_pieces::<4, 16, E, N>(from, &mut to[..last], convert),
        _ => {
            for (number, elements) in to.iter_mut().zip(from[..last * stride].chunks_exact(stride))
            {
                *number = convert(elements[0]);
            }
        }
    }
}

/// Pieces of a fixed size become shuffles.
#[inline(always)]
fn in_pieces<const STRIDE: usize, const PIECE: usize, E: Copy, N: Copy>(
    from: &[E],
    to: &mut [N],
    convert: impl Fn(E) -> N,
) {
    let strides = &from.as_chunks::<STRIDE>().0[..to.len()];
    for at in overlapping(&(0..to.len()), PIECE) {
        let piece: &[_; PIECE] = strides[at..].first_chunk().expect("it is inside the row");
        let mut firsts = [convert(piece[0][0]); PIECE];
        for (first, stride) in firsts.iter_mut().zip(piece) {
            *first = convert(stride[0]);
        }
        to[at..at + PIECE].copy_from_slice(&firsts);
    }
}
