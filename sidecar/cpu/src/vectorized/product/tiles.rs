//! The general product: packed panels, and a tile of sums that stays in registers.

use bytemuck::Zeroable;

use super::operand::{Area, Operand};
use super::simd::{self, Stored, Vectors};
use super::{Block, PANEL};
use crate::memory::Workspace;
use crate::run::{Outcome, split};

/// The rows in a panel of the right operand, which should stay in the first cache.
const DEPTH: usize = 128;
/// An operand that is read in place is read along this many rows at once, which the prefetcher
/// can follow.
const DEPTH_IN_PLACE: usize = 32;
pub const TILE_ROWS: usize = 6;
/// A row of sums has room for a multiple of this, since vectors are written whole.
pub const MOST_LANES: usize = 16;

pub fn multiply<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    sums: &mut [E::Number],
) -> Outcome {
    let Area { rows, columns } = &block.area;
    let mut memory = Workspace::new((rows.len() + PANEL) * DEPTH * size_of::<E::Number>());
    let (panel, left) = memory.elements((rows.len() + PANEL) * DEPTH).split_at_mut(PANEL * DEPTH);
    // Packing is a second read, which only pays if several tiles then use the panel.
    let in_place = match block.right {
        Operand::Matrix(right)
            if !E::IS_HALF && right.column_stride == 1 && right.row_stride > 0 =>
        {
            (rows.len() <= TILE_ROWS).then_some(right)
        }
        _ => None,
    };
    let panel_width = V::LANES * V::REGISTERS / 8;
    for depth in split(0..block.depth, if in_place.is_some() { DEPTH_IN_PLACE } else { DEPTH }) {
        block.run.check()?;
        Operand::Matrix(block.left).pack::<E, V>(vectors, &Area::new(rows, &depth), left, DEPTH);
        for part in split(columns.clone(), panel_width) {
            let (area, width) = (Area::new(&depth, &part), part.len().next_multiple_of(V::LANES));
            let (right, right_pitch) = match in_place {
                Some(right) if width == part.len() => {
                    (right.around::<E::Number>(&area).0, right.row_stride as usize)
                }
                _ => {
                    if width > part.len() {
                        // What was left here might be subnormal, and slow.
                        panel[..depth.len() * width].fill(Zeroable::zeroed());
                    }
                    block.right.pack::<E, V>(vectors, &area, panel, width);
                    (&*panel, width)
                }
            };
            let strip = Strip {
                vectors,
                left: &left.as_chunks().0[..rows.len()],
                right,
                right_pitch,
                depth: depth.len(),
                sums: &mut sums[part.start - columns.start..],
                pitch: block.pitch,
                starts: depth.start == 0,
            };
            strip.multiply(width / V::LANES);
        }
    }
    Ok(())
}

/// All of a block's rows times one panel.
struct Strip<'a, V: Vectors> {
    vectors: V,
    left: &'a [[V::Number; DEPTH]],
    right: &'a [V::Number],
    right_pitch: usize,
    depth: usize,
    sums: &'a mut [V::Number],
    pitch: usize,
    /// Whether the sums are replaced, not added to.
    starts: bool,
}

impl<V: Vectors> Strip<'_, V> {
    #[inline(never)]
    fn multiply(mut self, vectors: usize) {
        self.vectors.enabled(
            #[inline(always)]
            || match vectors {
                4 if const { V::REGISTERS >= 32 } => self.down::<4>(),
                3 if const { V::REGISTERS >= 32 } => self.down::<3>(),
                2 => self.down::<2>(),
                _ => self.down::<1>(),
            },
        );
    }

    #[inline(always)]
    fn down<const WIDTH: usize>(&mut self) {
        let mut row = 0;
        while row < self.left.len() {
            row += match self.left.len() - row {
                1 => self.tile::<1, WIDTH>(row),
                2 | 3 => self.tile::<2, WIDTH>(row),
                4 | 5 | 8 => self.tile::<4, WIDTH>(row),
                _ => self.tile::<TILE_ROWS, WIDTH>(row),
            };
        }
    }

    /// Gives the number of rows that it did.
    #[inline(always)]
    fn tile<const ROWS: usize, const WIDTH: usize>(&mut self, first: usize) -> usize {
        let vectors = self.vectors;
        let left = &self.left[first..first + ROWS];
        assert!(
            self.depth <= DEPTH
                && (self.depth - 1) * self.right_pitch + WIDTH * V::LANES <= self.right.len()
        );
        let mut sums = [[V::Vector::zeroed(); WIDTH]; ROWS];
        for step in 0..self.depth {
            // SAFETY: the assertion above covers the last step.
            let right = unsafe {
                self.right
                    .as_ptr()
                    .add(step * self.right_pitch)
                    .cast::<[V::Vector; WIDTH]>()
                    .read_unaligned()
            };
            for (sums, left) in sums.iter_mut().zip(left) {
                let factor = vectors.splat(left[step]);
                for (sum, &right) in sums.iter_mut().zip(&right) {
                    *sum = vectors.multiply_add(factor, right, *sum);
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let to = &mut self.sums[(first + row) * self.pitch..][..WIDTH * V::LANES];
            for (sum, to) in sums.into_iter().zip(to.chunks_exact_mut(V::LANES)) {
                let sum =
                    if self.starts { sum } else { vectors.add(sum, Stored::load(vectors, to)) };
                simd::store::<V>(sum, to);
            }
        }
        ROWS
    }
}
