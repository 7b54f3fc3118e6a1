//! The product by the `gemm` crate. It is called for a block and a stretch of the summed axis at a
//! time, so that a run can be stopped, and halves and patches need only that much memory.

use wavegate_wave::arithmetic::Number;

use super::operand::{Area, Operand};
use super::{Block, Extents};
use crate::run::{Outcome, split};
use crate::simd::{Stored, Vectors};

const DEPTH: usize = 512;

/// As much again is left for the library, which packs into memory that it allocates.
pub fn workspace_numbers(Extents { m, n, k }: Extents) -> usize {
    2 * (m + n) * k.min(DEPTH)
}

/// `one` is the number 1, which is an `f32` or an `f64`.
pub fn multiply<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    one: E::Number,
    sums: &mut [E::Number],
    memory: &mut [E::Number],
) -> Outcome {
    let Area { rows, columns } = &block.area;
    let sums = &mut sums[..(rows.len() - 1) * block.pitch + columns.len()];
    for depth in split(0..block.depth, DEPTH) {
        block.run.check()?;
        let (for_left, for_right) = memory.split_at_mut(rows.len() * depth.len());
        let left = Operand::Matrix(block.left);
        let left = Argument::new::<E, V>(vectors, left, &Area::new(rows, &depth), for_left);
        let right =
            Argument::new::<E, V>(vectors, block.right, &Area::new(&depth, columns), for_right);
        // SAFETY: each argument's extent has been checked against its memory, `sums` is borrowed,
        // and the number is one of the library's.
        unsafe {
            gemm::gemm(
                rows.len(),
                columns.len(),
                depth.len(),
                sums.as_mut_ptr(),
                1,
                block.pitch as isize,
                depth.start > 0,
                left.first,
                left.column_stride,
                left.row_stride,
                right.first,
                right.column_stride,
                right.row_stride,
                one,
                one,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    }
    Ok(())
}

/// An area of an operand in numbers that the library takes.
struct Argument<N> {
    first: *const N,
    row_stride: isize,
    column_stride: isize,
}

impl<N: Number> Argument<N> {
    fn new<E: Stored<Number = N>, V: Vectors<Number = N>>(
        vectors: V,
        operand: Operand,
        area: &Area,
        packed: &mut [N],
    ) -> Self {
        match operand {
            Operand::Matrix(matrix)
                if !E::IS_HALF && matrix.row_stride >= 0 && matrix.column_stride >= 0 =>
            {
                Self {
                    first: matrix.around::<N>(area).0.as_ptr(),
                    row_stride: matrix.row_stride as isize,
                    column_stride: matrix.column_stride as isize,
                }
            }
            Operand::Matrix(matrix) if matrix.row_stride == 1 && matrix.column_stride != 1 => {
                let turned = Operand::Matrix(matrix.transposed());
                let turned = Self::new::<E, V>(vectors, turned, &area.transposed(), packed);
                Self {
                    row_stride: turned.column_stride,
                    column_stride: turned.row_stride,
                    ..turned
                }
            }
            _ => {
                let pitch = area.columns.len();
                operand.pack::<E, V>(vectors, area, packed, pitch);
                Self { first: packed.as_ptr(), row_stride: pitch as isize, column_stride: 1 }
            }
        }
    }
}
