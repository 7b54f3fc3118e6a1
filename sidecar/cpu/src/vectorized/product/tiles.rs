//! The general product: packed panels, and a tile of sums that stays in registers.

use std::ops::Range;

use bytemuck::Zeroable;

use super::operand::{Area, Matrix, Operand};
use super::{BLOCK_ROWS, Block, Extents};
use crate::ahead::Ahead;
use crate::run::{Outcome, evenly_sized, split};
use crate::simd::{self, MOST_LANES, Stored, Vectors};
use crate::span::Span;

/// The most columns that are packed together.
pub const PANEL: usize = 64;
/// The rows in a panel of the right operand, which should stay in the first cache.
pub const DEPTH: usize = 256;
/// Each row has a spare vector, which patches may be written into.
const PANEL_NUMBERS: usize = (PANEL + MOST_LANES) * DEPTH;
/// An operand that is read in place is read along this many rows at once, which the prefetcher
/// can follow.
const DEPTH_IN_PLACE: usize = 32;
const ROWS_IN_PLACE: usize = 18;
/// With up to this many columns, the left operand is read where it lies.
const NARROW: usize = 512;
/// The multiplications of vectors between fetches.
const FETCH_INTERVAL: usize = 384;
pub const TILE_ROWS: usize = 6;
/// A tile of one vector needs more rows, or each sum would wait for its last step.
pub const TALL_TILE_ROWS: usize = 8;

pub fn workspace_numbers(rows: usize, depth: usize) -> usize {
    PANEL_NUMBERS + rows * depth.min(DEPTH).next_multiple_of(MOST_LANES)
}

pub fn turned_workspace_numbers(Extents { m, n, k }: Extents) -> usize {
    n.min(BLOCK_ROWS) * m.next_multiple_of(MOST_LANES) + workspace_numbers(n.min(BLOCK_ROWS), k)
}

pub fn multiply<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    sums: &mut [E::Number],
    memory: &mut [E::Number],
) -> Outcome {
    let Area { rows, columns } = &block.area;
    let (panel, packed) = memory.split_at_mut(PANEL_NUMBERS);
    let in_place = in_place::<E>(block);
    let most = if in_place.is_some() { DEPTH_IN_PLACE } else { DEPTH };
    let most = evenly_sized(block.depth, most);
    for depth in split(0..block.depth, most) {
        block.run.check()?;
        let (left, left_pitch) = left_rows::<E, V>(vectors, block, &depth, packed);
        let multiplications = rows.len() * depth.len() * columns.len().div_ceil(V::LANES);
        let mut ahead = match in_place {
            Some(_) => Ahead::default(),
            None => block.ahead::<E>(&depth, multiplications),
        };
        for part in evenly::<V>(columns, V::REGISTERS / 8) {
            let area = Area::new(&depth, &part);
            let (right, right_pitch) =
                match in_place.filter(|_| part.len().is_multiple_of(V::LANES)) {
                    Some(right) => (right.around::<E::Number>(&area).0, right.row_stride as usize),
                    None => pack_panel::<E, V>(vectors, block.right, &area, panel),
                };
            let strip = Strip {
                vectors,
                rows: rows.len(),
                left,
                left_pitch,
                right,
                right_rows: right_pitch,
                depth: depth.len(),
                sums: &mut sums[part.start - columns.start..],
                pitch: block.pitch,
                starts: depth.start == 0,
                ahead: &mut ahead,
            };
            strip.multiply(part.len());
        }
    }
    Ok(())
}

/// The transposed product, turned back. Packing a right operand that is dense down its columns
/// would turn all of it, which is more work if the left one has few rows.
pub fn multiply_turned<E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    sums: &mut [E::Number],
    memory: &mut [E::Number],
) -> Outcome {
    let Operand::Matrix(right) = block.right else { unreachable!("patches have no dense lines") };
    let Area { rows, columns } = &block.area;
    let pitch = rows.len().next_multiple_of(MOST_LANES);
    let (product, memory) = memory.split_at_mut(columns.len().min(BLOCK_ROWS) * pitch);
    for part in split(columns.clone(), BLOCK_ROWS) {
        let (left, right) = (right.transposed(), Operand::Matrix(block.left.transposed()));
        let turned = Block { left, right, area: Area::new(&part, rows), pitch, ..*block };
        multiply::<E, V>(vectors, &turned, product, memory)?;
        let product = Matrix::by_columns(Span::of(product), pitch);
        let (whole, to) = (
            Area::new(&(0..rows.len()), &(0..part.len())),
            &mut sums[part.start - columns.start..],
        );
        Operand::Matrix(product).pack::<E::Number, V>(vectors, &whole, to, block.pitch);
    }
    Ok(())
}

fn is_narrow(block: &Block) -> bool {
    block.area.columns.len() <= NARROW
}

/// Gives the left operand's rows and their pitch. A narrow block would not repay packing them.
pub fn left_rows<'a, E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    block: &Block,
    depth: &Range<usize>,
    packed: &'a mut [E::Number],
) -> (&'a [E::Number], usize) {
    let (left, area) = (block.left, Area::new(&block.area.rows, depth));
    if is_dense::<E>(left) && is_narrow(block) {
        return (left.around::<E::Number>(&area).0, left.row_stride as usize);
    }
    let pitch = depth.len().next_multiple_of(MOST_LANES);
    Operand::Matrix(left).pack::<E, V>(vectors, &area, packed, pitch);
    (packed, pitch)
}

fn is_dense<E: Stored>(matrix: Matrix) -> bool {
    !E::IS_HALF && matrix.column_stride == 1 && matrix.row_stride > 0
}

/// The right operand, if it is best read where it lies. Packing is a second read, which only pays
/// if several tiles then use the panel.
fn in_place<E: Stored>(block: &Block) -> Option<Matrix> {
    let Operand::Matrix(right) = block.right else { return None };
    (is_dense::<E>(right) && block.area.rows.len() <= ROWS_IN_PLACE).then_some(right)
}

/// Gives the panel and its pitch.
fn pack_panel<'a, E: Stored, V: Vectors<Number = E::Number>>(
    vectors: V,
    right: Operand,
    area: &Area,
    panel: &'a mut [E::Number],
) -> (&'a [E::Number], usize) {
    let width = area.columns.len().next_multiple_of(V::LANES);
    let pitch = if let Operand::Patches(..) = right { width + MOST_LANES } else { width };
    if width > area.columns.len() {
        // What was left in the spare lanes might be subnormal, and slow.
        for row in panel.chunks_exact_mut(pitch).take(area.rows.len()) {
            simd::store::<V>(Zeroable::zeroed(), &mut row[width - V::LANES..]);
        }
    }
    right.pack::<E, V>(vectors, area, panel, pitch);
    (panel, pitch)
}

/// Cuts columns into even parts of so many vectors at most, since a narrow one would be slow.
#[inline(always)]
fn evenly<V: Vectors>(columns: &Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let vectors = columns.len().div_ceil(V::LANES);
    let count = vectors.div_ceil(most);
    let (least, longer) =
        if count == 1 { (vectors, 0) } else { (vectors / count, vectors % count) };
    let edge = move |part: usize| {
        columns.end.min(columns.start + (part * least + part.min(longer)) * V::LANES)
    };
    (0..count).map(move |part| edge(part)..edge(part + 1))
}

/// Where the rows of a panel start.
pub trait Rows: Copy {
    /// Each is read so often, from one place further on each time.
    const SHIFTS: usize = 1;
    /// The left operand's, if it is always the same. That saves registers.
    const LEFT_PITCH: Option<usize> = None;

    /// The greatest start among so many rows, which it must have.
    fn last(self, rows: usize) -> usize;

    /// # Safety
    /// The row is among those that [`Rows::last`] has been asked about.
    unsafe fn start(self, row: usize) -> usize;
}

/// A pitch.
impl Rows for usize {
    #[inline(always)]
    fn last(self, rows: usize) -> usize {
        (rows - 1) * self
    }

    #[inline(always)]
    unsafe fn start(self, row: usize) -> usize {
        row * self
    }
}

/// Rows that may overlap.
pub struct Offsets {
    starts: [u32; DEPTH],
    greatest: usize,
}

impl Offsets {
    /// So many `lines`, which lie `pitch` apart and have a row for each of their `taps`.
    pub fn new(lines: usize, pitch: usize, taps: usize, shift: impl Fn(usize) -> usize) -> Self {
        let mut starts = [0; DEPTH];
        for tap in 0..taps {
            let shift = shift(tap);
            (0..lines).for_each(|line| starts[line * taps + tap] = (line * pitch + shift) as u32);
        }
        Self { starts, greatest: starts.into_iter().fold(0, u32::max) as usize }
    }
}

impl Rows for &Offsets {
    #[inline(always)]
    fn last(self, rows: usize) -> usize {
        assert!(rows <= DEPTH);
        self.greatest
    }

    #[inline(always)]
    unsafe fn start(self, row: usize) -> usize {
        // SAFETY: `last` has checked the number of rows.
        *unsafe { self.starts.get_unchecked(row) } as usize
    }
}

/// All of a block's rows times one panel.
pub struct Strip<'a, V: Vectors, R> {
    pub vectors: V,
    pub rows: usize,
    pub left: &'a [V::Number],
    pub left_pitch: usize,
    pub right: &'a [V::Number],
    pub right_rows: R,
    pub depth: usize,
    pub sums: &'a mut [V::Number],
    pub pitch: usize,
    /// Whether the sums are replaced, not added to.
    pub starts: bool,
    pub ahead: &'a mut Ahead,
}

impl<V: Vectors, R: Rows> Strip<'_, V, R> {
    #[inline(never)]
    pub fn multiply(mut self, columns: usize) {
        self.vectors.enabled(
            #[inline(always)]
            || {
                for part in evenly::<V>(&(0..columns), V::REGISTERS / 8) {
                    match part.len().div_ceil(V::LANES) {
                        4 if const { V::REGISTERS >= 32 } => self.down::<4>(part.start),
                        3 if const { V::REGISTERS >= 32 } => self.down::<3>(part.start),
                        2 => self.down::<2>(part.start),
                        _ => self.down::<1>(part.start),
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn down<const WIDTH: usize>(&mut self, column: usize) {
        let mut row = 0;
        while row < self.rows {
            row += match self.rows - row {
                1 => self.tile::<1, WIDTH>(row, column),
                2 | 3 => self.tile::<2, WIDTH>(row, column),
                8.. if const { WIDTH == 1 } => self.tile::<TALL_TILE_ROWS, WIDTH>(row, column),
                4 | 5 | 8 => self.tile::<4, WIDTH>(row, column),
                _ => self.tile::<TILE_ROWS, WIDTH>(row, column),
            };
        }
    }

    /// Gives the number of rows that it did.
    #[inline(always)]
    fn tile<const ROWS: usize, const WIDTH: usize>(
        &mut self,
        first: usize,
        column: usize,
    ) -> usize {
        let (vectors, right) = (self.vectors, &self.right[column..]);
        let pitch = R::LEFT_PITCH.unwrap_or(self.left_pitch);
        let left: [_; ROWS] = std::array::from_fn(|row| {
            &self.left[(first + row) * pitch..][..R::SHIFTS * self.depth]
        });
        assert!(self.right_rows.last(self.depth) + R::SHIFTS - 1 + WIDTH * V::LANES <= right.len());
        let mut sums = [[V::Vector::zeroed(); WIDTH]; ROWS];
        let each = R::SHIFTS * ROWS * WIDTH;
        for steps in split(0..self.depth, FETCH_INTERVAL / each) {
            self.ahead.fetch(steps.len() * each);
            for step in steps {
                for shift in 0..R::SHIFTS {
                    // SAFETY: the assertion above covers the last step.
                    let right = unsafe {
                        let first = right.as_ptr().add(self.right_rows.start(step) + shift);
                        first.cast::<[V::Vector; WIDTH]>().read_unaligned()
                    };
                    for (sums, left) in sums.iter_mut().zip(left) {
                        // SAFETY: each row has been cut to the depth.
                        let factor = *unsafe { left.get_unchecked(R::SHIFTS * step + shift) };
                        for (sum, &right) in sums.iter_mut().zip(&right) {
                            *sum = vectors.multiply_add(vectors.splat(factor), right, *sum);
                        }
                    }
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let to = &mut self.sums[(first + row) * self.pitch + column..][..WIDTH * V::LANES];
            for (sum, to) in sums.into_iter().zip(to.chunks_exact_mut(V::LANES)) {
                let sum =
                    if self.starts { sum } else { vectors.add(sum, Stored::load(vectors, to)) };
                simd::store::<V>(sum, to);
            }
        }
        ROWS
    }
}
