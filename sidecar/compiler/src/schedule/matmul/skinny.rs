//! Products with few rows or few tiles. A team computes a small patch straight from the operands,
//! and its lanes share the sum.

use wavegate_wave::Dtype;
use wavegate_wave::program::Op;

use super::operand::{Operand, Rows};
use super::output::{Output, Tile};
use super::summed;
use crate::ir::{Builder, VECTOR_BYTES, Val};
use crate::plan::MatMul;
use crate::schedule::scheduler::Scheduler;
use crate::schedule::team::Lanes;

/// The most rows, and columns, of a team's patch.
const PATCH: usize = 4;
/// One work-item adds up the lanes' shares of each sum, so more would take longer.
const MOST_LANES: usize = 64;
/// Each takes a register.
const FETCHED_VALUES: usize = 80;

#[derive(Clone, Copy)]
pub struct Skinny {
    dtype: Dtype,
    patch: Tile,
    /// The neighbouring terms of a sum that a lane takes at once.
    depth: usize,
    /// How many such steps it fetches before it multiplies the first.
    steps: usize,
    lanes: Lanes,
    teams: usize,
}

impl Skinny {
    pub fn new(scheduler: &Scheduler, product: &MatMul) -> Self {
        let (dtype, workgroup) = (scheduler.dtype(product.left.buffer), scheduler.workgroup());
        let [_, right] = Operand::both(product);
        let along_rows = right.row_stride != 1;
        let deepest = (VECTOR_BYTES / dtype.bytes()).min(if along_rows { 8 } else { 4 });
        let depth = if product.k.is_multiple_of(deepest) { deepest } else { 1 };
        let rows = product.m.next_power_of_two().min(VECTOR_BYTES / summed(dtype).bytes());
        let wanted = |patch: Tile| (scheduler.capacity() / 2).div_ceil(patch.count(product));
        let wide = Tile { rows, columns: PATCH };
        let patch =
            if along_rows && wanted(wide) > MOST_LANES { Tile { rows, columns: 1 } } else { wide };
        // Enough lanes to read whole cache lines, and no more teams than the columns need.
        let to_coalesce = if along_rows { 16 } else { 4 };
        let to_fit = workgroup / product.n.div_ceil(patch.columns).next_power_of_two();
        let count = wanted(patch).min(product.k / depth).max(to_coalesce).max(to_fit);
        let count = count.next_power_of_two().min(MOST_LANES).min(workgroup);
        let teams = workgroup / count;
        // Shuffles shorten the wait for many lanes' shares, but each sum needs its own.
        let shuffles = count > to_coalesce && rows * patch.columns <= PATCH;
        let subgroup = scheduler.target.subgroup.filter(|_| shuffles);
        let lanes = Lanes { count, spacing: if along_rows { 1 } else { teams }, subgroup };
        // A product that does not fill the device takes as long as its loads wait for each other.
        let is_sparse = workgroup > 1 && patch.count(product) * count <= scheduler.capacity();
        let fits = |&steps: &usize| {
            is_sparse
                && product.k.is_multiple_of(count * depth * steps)
                && steps * depth * (patch.rows + patch.columns) <= FETCHED_VALUES
        };
        let steps = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        Self { dtype, patch, depth, steps, lanes, teams }
    }

    pub fn tile(self) -> Tile {
        Tile { columns: self.teams * self.patch.columns, ..self.patch }
    }

    pub fn build(self, b: &Builder, product: &MatMul, output: Output) {
        let (tile, Tile { rows, columns }) = (self.tile(), self.patch);
        let (mut placed, (team, lane)) = (tile.place(b, product), self.lanes.locate(b));
        placed.preload(output);
        let [left, right] = Operand::both(product);
        let [left_rows, right_rows] =
            [left, right].map(|side| side.bind(self.dtype, &placed.corner));
        let first_column = placed.first_column() + team * columns;

        let zeros = vec![b.zero(summed(self.dtype)); rows * columns];
        let stride = self.lanes.count * self.depth;
        let range = (lane * self.depth, b.size(product.k), stride * self.steps);
        let sums = b.fold(range, &zeros, |first, sums| {
            let fetch = |step: usize| {
                let place = first + step * stride;
                let lefts = self.fetch(&left, left_rows, (placed.first_row(), rows), place);
                (lefts, self.fetch(&right, right_rows, (first_column, columns), place))
            };
            let fetched: Vec<_> = (0..self.steps).map(fetch).collect();
            fetched
                .iter()
                .fold(sums.to_vec(), |sums, (lefts, rights)| multiply(lefts, rights, &sums))
        });

        let together = self.lanes.subgroup.map_or(1, |size| size as usize / self.lanes.spacing);
        let near = Lanes { count: together.clamp(1, self.lanes.count), ..self.lanes };
        let count = self.lanes.count / near.count;
        // An odd pitch spreads neighbouring sums over the memory's banks.
        let pitch = count | 1;
        let shares = b.array(summed(self.dtype), tile.rows * tile.columns * pitch);
        let sums: Vec<_> = sums.into_iter().map(|sum| near.combine(Op::Add, sum)).collect();
        b.when((lane % near.count).eq(0), || {
            for (at, sum) in sums.into_iter().enumerate() {
                let within = team * columns + (at / columns * tile.columns + at % columns);
                shares.store(within * pitch + lane / near.count, sum);
            }
        });
        placed.finish(output, |row, column| {
            let first = (row * tile.columns + column) * pitch;
            let chains = count.min(4);
            let lanes = (b.word(0), b.word(count), chains);
            let totals = b.fold(lanes, &vec![zeros[0]; chains], |lane, totals| {
                (0..chains).map(|at| totals[at] + shares.load(first + lane + at)).collect()
            });
            totals[1..].iter().fold(totals[0], |sum, &total| sum + total)
        });
    }

    /// `depth` elements from `place` on, in each of some rows.
    fn fetch<'b>(
        self,
        operand: &Operand,
        rows: Rows<'b>,
        (first, count): (Val<'b>, usize),
        place: Val<'b>,
    ) -> Vec<Vec<Val<'b>>> {
        let load = |row: usize, step: usize, count| {
            let loaded = rows.buffer.load_vector(rows.at(first + row, place + step), count);
            loaded.into_iter().map(|value| value.cast(summed(self.dtype))).collect::<Vec<_>>()
        };
        if operand.has_vectors_in_rows(self.depth) {
            return (0..count).map(|row| load(row, 0, self.depth)).collect();
        }
        let across = |step| match operand.has_vectors_across_rows(count) {
            true => load(0, step, count),
            false => (0..count).flat_map(|row| load(row, step, 1)).collect(),
        };
        let steps: Vec<_> = (0..self.depth).map(across).collect();
        (0..count).map(|row| steps.iter().map(|step| step[row]).collect()).collect()
    }
}

/// Adds to each of `sums` the dot product of its row of `lefts` with its row of `rights`.
pub fn multiply<'b>(
    lefts: &[Vec<Val<'b>>],
    rights: &[Vec<Val<'b>>],
    sums: &[Val<'b>],
) -> Vec<Val<'b>> {
    let dot = |(at, &sum): (usize, &Val<'b>)| {
        let pairs = lefts[at / rights.len()].iter().zip(&rights[at % rights.len()]);
        pairs.fold(sum, |sum, (left, &right)| left.multiply_add(right, sum))
    };
    sums.iter().enumerate().map(dot).collect()
}
