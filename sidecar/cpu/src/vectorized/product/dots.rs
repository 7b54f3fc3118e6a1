//! The skinny product. Its large operand has dense lines along the summed axis and is read once,
//! where it lies, so that the speed is that of memory.

use std::iter::StepBy;
use std::ops::Range;

use bytemuck::Zeroable;
use wavegate_wave::arithmetic::Number;

use super::Block;
use super::operand::{Area, Matrix, Operand};
use crate::ahead::{Hint, prefetch};
use crate::run::{Outcome, split};
use crate::simd::{MOST_LANES, Stored, Vectors};

/// The most of a line that is summed at once.
const DEPTH: usize = 2048;
/// The lines of the large operand that are read side by side.
const LINES: usize = 4;
/// How far ahead a line is fetched. Past its end there is usually the next one.
const AHEAD_BYTES: usize = 2048;

#[derive(Clone, Copy)]
pub enum Large {
    Left,
    Right,
}

pub fn workspace_numbers(small_lines: usize, depth: usize) -> usize {
    small_lines * depth.min(DEPTH).next_multiple_of(MOST_LANES)
}

pub fn multiply<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    large: Large,
    sums: &mut [E::Number],
    memory: &mut [E::Number],
) -> Outcome {
    let Operand::Matrix(right) = block.right else { unreachable!("patches have no dense lines") };
    // From here on a row is one of the large operand's lines, and a column one of the small one's.
    let (large, small, area, pitches) = match large {
        Large::Left => (block.left, right.transposed(), block.area.clone(), [block.pitch, 1]),
        Large::Right => (right.transposed(), block.left, block.area.transposed(), [1, block.pitch]),
    };
    let pitch = block.depth.min(DEPTH).next_multiple_of(V::LANES);
    let packed = &mut memory[..area.columns.len() * pitch];
    for depth in split(0..block.depth, DEPTH) {
        block.run.check()?;
        let lines = Area::new(&area.columns, &depth);
        Operand::Matrix(small).pack::<E, V>(vectors, &lines, packed, pitch);
        let mut dots = Dots { vectors, small: packed, pitch, depth, sums, pitches };
        vectors.enabled(
            #[inline(always)]
            || dots.all::<E>(large, &area.rows),
        );
    }
    Ok(())
}

struct Dots<'a, V: Vectors> {
    vectors: V,
    small: &'a [V::Number],
    pitch: usize,
    depth: Range<usize>,
    sums: &'a mut [V::Number],
    /// How far apart the sums of neighbouring rows lie, and those of neighbouring columns.
    pitches: [usize; 2],
}

impl<V: Vectors> Dots<'_, V> {
    #[inline(always)]
    fn all<E: Stored<Number = V::Number>>(&mut self, large: Matrix, rows: &Range<usize>) {
        let columns = self.small.len() / self.pitch;
        // Each of the lines goes through a part of the rows, and so reads memory in order.
        let part = rows.len().div_ceil(LINES);
        for first in 0..part {
            let group = (first..rows.len()).step_by(part);
            let mut lines: [&[E]; LINES] = [&[]; LINES];
            for (index, line) in lines.iter_mut().enumerate() {
                // A short group reads the last line again.
                let row = rows.start + (first + index * part).min(rows.len() - 1);
                *line = large.around(&Area::new(&(row..row + 1), &self.depth)).0;
            }
            let mut column = 0;
            while column < columns {
                column += match columns - column {
                    4.. if const { V::REGISTERS >= 32 } => self.tile::<E, 4>(lines, &group, column),
                    2.. => self.tile::<E, 2>(lines, &group, column),
                    _ => self.tile::<E, 1>(lines, &group, column),
                };
            }
        }
    }

    /// Gives the number of columns that it did.
    #[inline(always)]
    fn tile<E: Stored<Number = V::Number>, const COLUMNS: usize>(
        &mut self,
        lines: [&[E]; LINES],
        rows: &StepBy<Range<usize>>,
        first: usize,
    ) -> usize {
        let (vectors, depth) = (self.vectors, self.depth.len());
        let small = &self.small[first * self.pitch..][..COLUMNS * self.pitch];
        assert!(depth <= self.pitch && lines.iter().all(|line| line.len() == depth));
        let whole = depth - depth % V::LANES;
        let mut sums = [[V::Vector::zeroed(); COLUMNS]; LINES];
        for step in (0..whole / V::LANES).map(|vector| vector * V::LANES) {
            for (sums, line) in sums.iter_mut().zip(lines) {
                let ahead = line.as_ptr().wrapping_add(step).wrapping_byte_add(AHEAD_BYTES);
                prefetch(ahead.cast(), Hint::Near);
                // SAFETY: the assertion above covers the last step.
                let large = E::load(vectors, unsafe { line.get_unchecked(step..step + V::LANES) });
                for (column, sum) in sums.iter_mut().enumerate() {
                    let at = column * self.pitch + step;
                    // SAFETY: as above.
                    let small =
                        Stored::load(vectors, unsafe { small.get_unchecked(at..at + V::LANES) });
                    *sum = vectors.multiply_add(large, small, *sum);
                }
            }
        }
        let mut totals = [[V::Number::zeroed(); COLUMNS]; LINES];
        for (total, sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *total = vectors.sum(*sum);
        }
        for ((row, totals), line) in rows.clone().zip(totals).zip(lines) {
            for (column, mut total) in totals.into_iter().enumerate() {
                for (large, small) in
                    line[whole..].iter().zip(&small[column * self.pitch + whole..])
                {
                    total = total.plus(large.widen().times(*small));
                }
                let sum =
                    &mut self.sums[row * self.pitches[0] + (first + column) * self.pitches[1]];
                *sum = if self.depth.start == 0 { total } else { sum.plus(total) };
            }
        }
        COLUMNS
    }
}
