//! Large products. A workgroup stages a slab of each operand in its memory, and multiplies from
//! there while it fetches the next.

use wavegate_wave::Dtype;

use super::operand::{Operand, Rows};
use super::output::{Output, Tile};
use super::skinny::multiply;
use super::summed;
use crate::ir::{Builder, Pointer, SUBGROUP, VECTOR_BYTES, Val};
use crate::plan::MatMul;
use crate::schedule::scheduler::full_workgroup;
use crate::target::Target;

/// A tile's usual columns and rows.
pub const SIDE: usize = 64;
const WORKGROUP: usize = 256;
/// The work-items across a tile, and down it.
const GRID: usize = 16;
/// The 32-bit words of each row in a slab.
const SLAB_WORDS: usize = 32;
const VECTOR_WORDS: usize = VECTOR_BYTES / 4;
/// One vector more, which spreads neighbouring rows over the memory's banks.
const PITCH_WORDS: usize = SLAB_WORDS + VECTOR_WORDS;

#[derive(Clone, Copy)]
pub struct Tiled {
    dtype: Dtype,
    /// Of the slabs. It is a 16-bit float only if matrix units multiply them.
    staged: Dtype,
    rows: usize,
    columns: usize,
}

impl Tiled {
    pub fn new(target: &Target, dtype: Dtype, [m, n]: [usize; 2]) -> Option<Self> {
        let staged = if target.matrix_units && dtype.is_half() { dtype } else { summed(dtype) };
        let most_rows = SIDE * 4 / staged.bytes();
        let rows = m.next_power_of_two().clamp(SIDE / 2, most_rows);
        let columns = if n <= SIDE / 2 && !staged.is_half() { SIDE / 2 } else { SIDE };
        (full_workgroup(target) == WORKGROUP).then_some(Self { dtype, staged, rows, columns })
    }

    pub fn uses_matrix_units(self) -> bool {
        self.staged.is_half()
    }

    pub fn tile(self) -> Tile {
        Tile { rows: self.rows, columns: self.columns }
    }

    /// How many staged elements fill some 32-bit words.
    fn elements(self, words: usize) -> usize {
        words * 4 / self.staged.bytes()
    }

    pub fn build(self, b: &Builder, product: &MatMul, output: Output) {
        let (placed, summed) = (self.tile().place(b, product), summed(self.dtype));
        let results_pitch = self.columns + 4;
        let slab_words = (self.rows + self.columns) * PITCH_WORDS;
        let memory =
            b.array(Dtype::U32, slab_words.max(self.rows * results_pitch * summed.bytes() / 4));
        let [left, right] = Operand::both(product);
        let stagers = [
            (left, placed.first_row(), 0, self.rows),
            (right, placed.first_column(), self.rows, self.columns),
        ]
        .map(|(operand, first, slab_row, count)| {
            Stager::new(self, product.k, &operand, &placed.corner, (first, slab_row, count))
        });
        let (k, depth) = (b.size(product.k), self.elements(SLAB_WORDS));
        let fetch = |place| stagers.iter().flat_map(|stager| stager.fetch(place, k)).collect();

        let (start, count) = (b.zero(b.index_dtype()), self.rows * self.columns / WORKGROUP);
        let state = [vec![b.zero(summed); count], fetch(start)].concat();
        let state = b.fold((start, k, depth), &state, |place, state| {
            let (sums, mut fetched) = (&state[..count], state[count..].iter().copied());
            stagers.iter().for_each(|stager| stager.stage(memory, &mut fetched));
            b.barrier();
            let next = fetch(place + depth);
            let sums = match self.uses_matrix_units() {
                true => self.multiply_by_subgroups(b, memory, sums),
                false => self.multiply_by_items(b, memory.retyped(self.staged), sums),
            };
            b.barrier();
            [sums, next].concat()
        });

        let results = memory.retyped(summed);
        for (at, &sum) in state[..count].iter().enumerate() {
            let (row, column) = self.owned(b, at);
            results.store(row * results_pitch + column, sum);
        }
        placed.finish(output, |row, column| results.load(row * results_pitch + column));
    }

    /// The row and column of one of a work-item's sums.
    fn owned(self, b: &Builder, at: usize) -> (Val<'_>, Val<'_>) {
        if !self.uses_matrix_units() {
            let across = self.columns / GRID;
            return (b.item() / GRID + at / across * GRID, b.item() % GRID + at % across * GRID);
        }
        let (patch, first_row, first_column) = self.subgroup_patch(b);
        let (step, across, lane) = (at / 4, patch.columns / 8, b.item() % SUBGROUP);
        let row = first_row + lane / 4 + (step / across * 16 + at % 4 / 2 * 8);
        (row, first_column + lane % 4 * 2 + (step % across * 8 + at % 2))
    }

    fn multiply_by_items<'b>(
        self,
        b: &'b Builder,
        slabs: Pointer<'b>,
        sums: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let (vector, pitch) = (self.elements(VECTOR_WORDS), self.elements(PITCH_WORDS));
        let (row, column) = self.owned(b, 0);
        let places = (b.word(0), b.word(self.elements(SLAB_WORDS)), vector);
        b.fold(places, sums, |place, sums| {
            let load = |first: Val<'b>, rows: usize| -> Vec<_> {
                let rows = (0..rows).step_by(GRID);
                rows.map(|row| slabs.load_vector((first + row) * pitch + place, vector)).collect()
            };
            multiply(&load(row, self.rows), &load(column + self.rows, self.columns), sums)
        })
    }

    /// A subgroup's part of the tile: its extents, first row and first column.
    fn subgroup_patch(self, b: &Builder) -> (Tile, Val<'_>, Val<'_>) {
        let down = (self.rows / 32).max(2);
        let patch = Tile { rows: self.rows / down, columns: SIDE * down * SUBGROUP / WORKGROUP };
        let subgroup = b.item() / SUBGROUP;
        (patch, subgroup % down * patch.rows, subgroup / down * patch.columns)
    }

    /// A sum may take its terms in any order, so a work-item feeds the unit whole vectors.
    fn multiply_by_subgroups<'b>(
        self,
        b: &'b Builder,
        words: Pointer<'b>,
        sums: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let ((patch, first_row, first_column), lane) =
            (self.subgroup_patch(b), b.item() % SUBGROUP);
        let (mut sums, share) = (sums.to_vec(), SLAB_WORDS / 4);
        for word in (0..share).step_by(VECTOR_WORDS) {
            let load = |first: Val<'b>, rows: usize| -> Vec<_> {
                let own = (first + lane / 4) * PITCH_WORDS + lane % 4 * share + word;
                let rows = (0..rows).step_by(8);
                rows.map(|row| words.load_vector(own + row * PITCH_WORDS, VECTOR_WORDS)).collect()
            };
            let lefts = load(first_row, patch.rows);
            let rights = load(first_column + self.rows, patch.columns);
            for pair in [0, 2] {
                for (step, sums) in sums.chunks_mut(4).enumerate() {
                    let (rows, right) =
                        (&lefts[step / rights.len() * 2..], &rights[step % rights.len()]);
                    let left = [rows[0][pair], rows[1][pair], rows[0][pair + 1], rows[1][pair + 1]];
                    let operands = (left, [right[pair], right[pair + 1]]);
                    sums.copy_from_slice(&b.matrix_step(self.dtype, operands, sums));
                }
            }
        }
        sums
    }
}

/// Moves a work-item's share of one operand's slabs, by way of registers.
struct Stager<'b> {
    tiled: Tiled,
    rows: Rows<'b>,
    /// Whether each piece is a vector, moved as words, or else one element.
    vectors: bool,
    /// For each piece: its row in the operand, its place in the slab's row, and its place in
    /// workgroup memory.
    pieces: Vec<[Val<'b>; 3]>,
}

impl<'b> Stager<'b> {
    /// Stages `count` rows from `first` on, at `slab_row`.
    fn new(
        tiled: Tiled,
        k: usize,
        operand: &Operand,
        corner: &[Val<'b>],
        (first, slab_row, count): (Val<'b>, usize, usize),
    ) -> Self {
        let (b, vector) = (first.builder(), tiled.elements(VECTOR_WORDS));
        let vectors = !b.is_general()
            && tiled.dtype.bytes() == tiled.staged.bytes()
            && k.is_multiple_of(vector)
            && operand.has_vectors_in_rows(vector);
        let size = if vectors { vector } else { 1 };
        let in_row = tiled.elements(SLAB_WORDS) / size;
        // Neighbouring work-items fetch neighbouring elements.
        let across_rows = b.flag(operand.row_stride == 1);
        let piece = |number: usize| {
            let at = b.item() + number * WORKGROUP;
            let row = across_rows.select(at % count, at / in_row);
            let place = across_rows.select(at / count, at % in_row) * size;
            [first + row, place, (row + slab_row) * tiled.elements(PITCH_WORDS) + place]
        };
        let pieces = (0..count * in_row / WORKGROUP).map(piece).collect();
        Self { tiled, rows: operand.bind(tiled.dtype, corner), vectors, pieces }
    }

    /// The slab that starts at `first`, with zeros from `k` on.
    fn fetch(&self, first: Val<'b>, k: Val<'b>) -> Vec<Val<'b>> {
        let (b, staged) = (first.builder(), self.tiled.staged);
        let piece = |&[row, place, _]: &[Val<'b>; 3]| {
            let load = || {
                let at = self.rows.at(row, first + place);
                if !self.vectors {
                    return vec![self.rows.buffer.load(at).cast(staged)];
                }
                self.rows.buffer.retyped(Dtype::U32).load_vector(self.word(at), VECTOR_WORDS)
            };
            let zeros = || match self.vectors {
                true => vec![b.word(0); VECTOR_WORDS],
                false => vec![b.zero(staged)],
            };
            b.choose((first + place).lt(k), load, zeros)
        };
        self.pieces.iter().flat_map(piece).collect()
    }

    fn stage(&self, words: Pointer<'b>, fetched: &mut impl Iterator<Item = Val<'b>>) {
        for &[.., at] in &self.pieces {
            let (memory, at, count) = match self.vectors {
                true => (words, self.word(at), VECTOR_WORDS),
                false => (words.retyped(self.tiled.staged), at, 1),
            };
            memory.store_vector(at, &fetched.take(count).collect::<Vec<_>>());
        }
    }

    /// The position in words of a vector's first element.
    fn word(&self, element: Val<'b>) -> Val<'b> {
        match self.tiled.staged.bytes() {
            2 => element / 2,
            bytes => element * (bytes / 4),
        }
    }
}
