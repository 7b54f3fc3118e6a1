//! The product by the `gemm` crate. It is called for a block and a stretch of the summed axis at a
//! time, so that a run can be stopped, and halves and patches need only that much memory.

use wavegate_wave::arithmetic::Number;

use super::Block;
use super::operand::{Area, Operand};
use super::simd::{Stored, Vectors};
use crate::memory::Workspace;
use crate::run::{Outcome, split};

const DEPTH: usize = 512;

/// `one` is the number 1, which is an `f32` or an `f64`.
pub fn multiply<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    one: E::Number,
    sums: &mut [E::Number],
) -> Outcome {
    let Area { rows, columns } = &block.area;
    let sums = &mut sums[..(rows.len() - 1) * block.pitch + columns.len()];
    for depth in split(0..block.depth, DEPTH) {
        block.run.check()?;
        let left =
            Argument::new::<E, V>(vectors, Operand::Matrix(block.left), &Area::new(rows, &depth));
        let right = Argument::new::<E, V>(vectors, block.right, &Area::new(&depth, columns));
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
    _packed: Option<Workspace>,
}

impl<N: Number> Argument<N> {
    fn new<E: Stored<Number = N>, V: Vectors<Number = N>>(
        vectors: V,
        operand: Operand,
        area: &Area,
    ) -> Self {
        match operand {
            Operand::Matrix(matrix)
                if !E::IS_HALF && matrix.row_stride >= 0 && matrix.column_stride >= 0 =>
            {
                Self {
                    first: matrix.around::<N>(area).0.as_ptr(),
                    row_stride: matrix.row_stride as isize,
                    column_stride: matrix.column_stride as isize,
                    _packed: None,
                }
            }
            Operand::Matrix(matrix) if matrix.row_stride == 1 && matrix.column_stride != 1 => {
                let turned = Self::new::<E, V>(
                    vectors,
                    Operand::Matrix(matrix.transposed()),
                    &area.transposed(),
                );
                Self {
                    row_stride: turned.column_stride,
                    column_stride: turned.row_stride,
                    ..turned
                }
            }
            _ => {
                let (count, pitch) = (area.rows.len() * area.columns.len(), area.columns.len());
                let mut memory = Workspace::new(count * size_of::<N>());
                let packed = memory.elements(count);
                operand.pack::<E, V>(vectors, area, packed, pitch);
                Self {
                    first: packed.as_ptr(),
                    row_stride: pitch as isize,
                    column_stride: 1,
                    _packed: Some(memory),
                }
            }
        }
    }
}
