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
        (2, 16..) => every_other::<16, E, N>(from, &mut to[..last], convert),
        (2, 4..) => every_other::<4, E, N>(from, &mut to[..last], convert),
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
fn every_other<const PIECE: usize, E: Copy, N: Copy>(
    from: &[E],
    to: &mut [N],
    convert: impl Fn(E) -> N,
) {
    let pairs = &from.as_chunks::<2>().0[..to.len()];
    for at in overlapping(&(0..to.len()), PIECE) {
        let piece: &[_; PIECE] = pairs[at..].first_chunk().expect("it is inside the row");
        let mut firsts = [convert(piece[0][0]); PIECE];
        for (first, pair) in firsts.iter_mut().zip(piece) {
            *first = convert(pair[0]);
        }
        to[at..at + PIECE].copy_from_slice(&firsts);
    }
}
