//! A product's operands, each seen as rows that run along the summed axis.

use wavegate_wave::Dtype;

use crate::ir::{Pointer, Val};
use crate::plan::{Access, MatMul};

#[derive(Clone, Copy)]
pub struct Operand<'m> {
    access: &'m Access,
    pub rows: usize,
    pub row_stride: i64,
    pub sum_stride: i64,
}

/// One matrix of an operand's batch, in a kernel.
#[derive(Clone, Copy)]
pub struct Rows<'b> {
    pub buffer: Pointer<'b>,
    start: Val<'b>,
    last_row: Val<'b>,
    row_stride: Val<'b>,
    sum_stride: Val<'b>,
}

impl<'m> Operand<'m> {
    pub fn both(product: &'m MatMul) -> [Self; 2] {
        let (left, right, at) = (&product.left, &product.right, product.batch.len());
        let operand = |access: &'m Access, rows, row: usize, sum: usize| {
            let strides = &access.index.strides;
            Self { access, rows, row_stride: strides[row], sum_stride: strides[sum] }
        };
        [operand(left, product.m, at, at + 1), operand(right, product.n, at + 1, at)]
    }

    /// Whether `count` elements of a row, from a multiple of `count`, make a vector.
    pub fn has_vectors_in_rows(&self, count: usize) -> bool {
        self.sum_stride == 1 && self.is_aligned(self.row_stride, count)
    }

    /// Whether the elements at one place in `count` neighbouring rows do.
    pub fn has_vectors_across_rows(&self, count: usize) -> bool {
        self.row_stride == 1
            && self.rows.is_multiple_of(count)
            && self.is_aligned(self.sum_stride, count)
    }

    fn is_aligned(&self, stride: i64, count: usize) -> bool {
        let index = &self.access.index;
        let batch = &index.strides[..index.strides.len() - 2];
        batch.iter().chain([&index.offset, &stride]).all(|step| step % count as i64 == 0)
    }

    /// `corner` holds the batch's coordinates, and then two more.
    pub fn bind<'b>(&self, dtype: Dtype, corner: &[Val<'b>]) -> Rows<'b> {
        let (b, index) = (corner[0].builder(), &self.access.index);
        let batch = corner[..corner.len() - 2].iter().zip(&index.strides);
        Rows {
            buffer: b.buffer(self.access.buffer, dtype),
            start: batch.fold(b.stride(index.offset), |sum, (&at, &by)| sum + at * b.stride(by)),
            last_row: b.size(self.rows - 1),
            row_stride: b.stride(self.row_stride),
            sum_stride: b.stride(self.sum_stride),
        }
    }
}

impl<'b> Rows<'b> {
    /// The position of an element. A row past the end stands for the first.
    pub fn at(&self, row: Val<'b>, place: Val<'b>) -> Val<'b> {
        let row = self.last_row.lt(row).select(row.builder().zero(row.dtype()), row);
        self.start + row * self.row_stride + place * self.sum_stride
    }
}
