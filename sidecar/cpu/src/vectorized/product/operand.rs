//! A product's operands, and the packing of their blocks into dense, widened rows.

use std::ops::Range;

use super::patches::Patches;
use super::simd::{self, Stored, Vectors};
use crate::span::Span;

/// Positions and strides count elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub span: Span,
    pub first: i64,
    pub row_stride: i64,
    pub column_stride: i64,
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Matrix(Matrix),
    /// The windows of a convolution's input, from this element on, as columns.
    Patches(&'a Patches, Span),
}

/// Some rows and columns of a matrix.
#[derive(Clone)]
pub struct Area {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Area {
    pub fn new(rows: &Range<usize>, columns: &Range<usize>) -> Self {
        Self { rows: rows.clone(), columns: columns.clone() }
    }

    pub fn transposed(&self) -> Self {
        Self::new(&self.columns, &self.rows)
    }
}

impl Matrix {
    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    #[inline(always)]
    pub fn position(self, row: usize, column: usize) -> i64 {
        self.first + row as i64 * self.row_stride + column as i64 * self.column_stride
    }

    /// The elements from an area's lowest position to its highest, and where its first one is.
    #[inline(always)]
    pub fn around<'a, E: Stored>(self, Area { rows, columns }: &Area) -> (&'a [E], usize) {
        let first = self.position(rows.start, columns.start);
        let down = (rows.len() as i64 - 1) * self.row_stride;
        let along = (columns.len() as i64 - 1) * self.column_stride;
        let (low, high) = (first + down.min(0) + along.min(0), first + down.max(0) + along.max(0));
        // SAFETY: a product does not write its operands' buffers.
        (unsafe { self.span.read(low as usize..high as usize + 1) }, (first - low) as usize)
    }

    #[inline(always)]
    fn pack<E: Stored, V: Vectors<Number = E::Number>>(
        self,
        vectors: V,
        area: &Area,
        to: &mut [E::Number],
        pitch: usize,
    ) {
        let (elements, first) = self.around::<E>(area);
        let (rows, width) = (area.rows.len(), area.columns.len());
        let start = |row: usize| (first as i64 + row as i64 * self.row_stride) as usize;
        for row in 0..rows {
            let to = &mut to[row * pitch..][..width];
            if self.column_stride == 1 {
                widen(vectors, &elements[start(row)..][..width], to);
                continue;
            }
            let mut position = start(row);
            for number in to {
                *number = elements[position].widen();
                position = position.wrapping_add_signed(self.column_stride as isize);
            }
        }
    }
}

impl Operand<'_> {
    /// Copies an area to rows that start `pitch` apart.
    #[inline(never)]
    pub fn pack<E: Stored, V: Vectors<Number = E::Number>>(
        self,
        vectors: V,
        area: &Area,
        to: &mut [E::Number],
        pitch: usize,
    ) {
        vectors.enabled(
            #[inline(always)]
            || match self {
                Self::Matrix(matrix) => matrix.pack::<E, V>(vectors, area, to, pitch),
                Self::Patches(patches, input) => {
                    patches.pack::<E, V>(vectors, input, area, to, pitch)
                }
            },
        );
    }
}

/// Both have one length.
#[inline(always)]
pub fn widen<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    from: &[E],
    to: &mut [E::Number],
) {
    let Some(last) = to.len().checked_sub(V::LANES) else {
        return to.iter_mut().zip(from).for_each(|(number, element)| *number = element.widen());
    };
    for (to, from) in to.chunks_exact_mut(V::LANES).zip(from.chunks_exact(V::LANES)) {
        simd::store::<V>(E::load(vectors, from), to);
    }
    simd::store::<V>(E::load(vectors, &from[last..]), &mut to[last..]);
}
