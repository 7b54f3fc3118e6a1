//! A product's operands, and the packing of their blocks into dense, widened rows.

use std::ops::Range;

use bytemuck::Zeroable;

use super::patches::Patches;
use crate::ahead::Region;
use crate::simd::{self, MOST_LANES, Stored, Vectors};
use crate::span::Span;
use crate::vectorized::strided::overlapping;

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
    /// Where an area lies, if its rows or its columns are dense.
    pub fn region(self, area: &Area, width: usize) -> Region {
        let Area { rows, columns } = area;
        let first = self.position(rows.start, columns.start) as isize * width as isize;
        match (self.row_stride, self.column_stride) {
            (pitch, 1) => Region {
                address: self.span.address().wrapping_add_signed(first),
                count: rows.len(),
                bytes: columns.len() * width,
                pitch: pitch as isize * width as isize,
                is_written: false,
            },
            (1, 2..) => self.transposed().region(&area.transposed(), width),
            _ => Region::default(),
        }
    }

    /// A matrix whose columns are dense.
    pub fn by_columns(span: Span, pitch: usize) -> Self {
        Self { span, first: 0, row_stride: 1, column_stride: pitch as i64 }
    }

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
        if self.row_stride == 1
            && self.column_stride > 1
            && area.rows.len().min(area.columns.len()) >= V::LANES.max(2)
        {
            return self.transposed().pack_turned::<E, V>(vectors, &area.transposed(), to, pitch);
        }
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

    /// Packs dense rows as columns, in squares, of which the last may overlap others.
    #[inline(always)]
    fn pack_turned<E: Stored, V: Vectors<Number = E::Number>>(
        self,
        vectors: V,
        area: &Area,
        to: &mut [E::Number],
        pitch: usize,
    ) {
        let (elements, stride) = (self.around::<E>(area).0, self.row_stride as usize);
        for row in overlapping(&(0..area.rows.len()), V::LANES) {
            for column in overlapping(&(0..area.columns.len()), V::LANES) {
                let mut square = [V::Vector::zeroed(); MOST_LANES];
                simd::load_rows(
                    vectors,
                    &elements[row * stride + column..],
                    stride,
                    &mut square[..V::LANES],
                );
                simd::transpose::<V>(&mut square);
                simd::store_rows::<V>(&square[..V::LANES], &mut to[column * pitch + row..], pitch);
            }
        }
    }
}

impl Operand<'_> {
    /// About where an area is read from, so many rows further down.
    pub fn region(self, area: &Area, down: usize, width: usize) -> Region {
        let area = &Area::new(&(area.rows.start + down..area.rows.end + down), &area.columns);
        match self {
            Self::Matrix(matrix) => matrix.region(area, width),
            Self::Patches(patches, input) => {
                let channels = area.rows.start / patches.taps..area.rows.end.div_ceil(patches.taps);
                let (row_stride, within) =
                    (patches.channel as i64, patches.read_for(&area.columns));
                let matrix = Matrix { span: input, first: 0, row_stride, column_stride: 1 };
                matrix.region(&Area::new(&channels, &within), width)
            }
        }
    }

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
    if to.len() < V::LANES {
        return to.iter_mut().zip(from).for_each(|(number, element)| *number = element.widen());
    }
    let from = &from[..to.len()];
    for at in overlapping(&(0..to.len()), V::LANES) {
        simd::store::<V>(E::load(vectors, &from[at..]), &mut to[at..]);
    }
}
