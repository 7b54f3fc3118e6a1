//! Cuts a product into blocks, so that all workers finish soon and together.

use super::tiles::{TALL_TILE_ROWS, TILE_ROWS};
use super::{BLOCK_ROWS, Extents};
use crate::simd::MOST_LANES;

/// With [`BLOCK_ROWS`], the bounds of a block, whose sums should stay in the second cache.
const BLOCK_COLUMNS: usize = 1024;
const BLOCK_SUMS: usize = 96 << 10;
/// With so many blocks for each worker, smaller ones would gain nothing.
const PLENTY: usize = 8;
/// The most sizes of one kind that are weighed.
const CHOICES: usize = 32;
/// Fetching an element of each operand, in multiplications. A patch must also be found.
pub const LEFT_COST: usize = 16;
const RIGHT_COST: usize = 20;
const PATCH_COST: usize = 40;

/// The extents of all but the last blocks.
#[derive(Clone, Copy)]
pub struct Blocking {
    pub rows: usize,
    pub columns: usize,
    /// The images in a block.
    pub stack: usize,
}

/// The products that are to be shared.
#[derive(Clone, Copy)]
pub struct Load {
    pub extents: Extents,
    pub batches: usize,
    pub workers: usize,
}

impl Blocking {
    /// The blocks down and across one matrix.
    pub fn grid(self, Extents { m, n, .. }: Extents) -> [usize; 2] {
        [m.div_ceil(self.rows), n.div_ceil(self.columns)]
    }

    pub fn count(self, extents: Extents, batches: usize) -> usize {
        batches.div_ceil(self.stack) * self.grid(extents).iter().product::<usize>()
    }
}

impl Load {
    /// The one that would end first, given what one of its blocks costs.
    pub fn soonest(self, choices: impl Iterator<Item = (Blocking, usize)>) -> Blocking {
        let end = |&(blocking, cost): &(Blocking, usize)| {
            let rounds = blocking.count(self.extents, self.batches).div_ceil(self.workers);
            // Workers are never quite in step, and the others wait for part of the last block.
            (4 * rounds + usize::from(self.workers > 1)).saturating_mul(cost)
        };
        choices.min_by_key(end).expect("there is a choice").0
    }

    /// The columns and the images that a convolution's block might have: some units of an image of
    /// `n` places, or several images if they share their filters, and one unit or `most` at most.
    pub fn shapes(
        self,
        n: usize,
        unit: usize,
        most: usize,
        shares_filters: bool,
    ) -> impl Iterator<Item = (usize, usize)> {
        let images = if shares_filters { self.batches.min(most / n) } else { 1 };
        let some = |most: usize| (1..=most).rev().step_by(most.div_ceil(CHOICES));
        let units = some((most / unit).clamp(1, n.div_ceil(unit)));
        let stacks = some(images.max(1)).filter(|&stack| stack > 1).map(move |stack| (n, stack));
        stacks.chain(units.map(move |units| (n.min(units * unit), 1)))
    }

    /// The rows that a block might have, up to about `most`.
    pub fn row_counts(self, most: usize) -> impl Iterator<Item = usize> {
        let m = self.extents.m;
        let least = m.div_ceil(most.max(TILE_ROWS));
        let downs = least..=m.div_ceil(TALL_TILE_ROWS).clamp(least, least + self.workers);
        downs.map(move |down| m.div_ceil(down).next_multiple_of(2).min(m))
    }

    pub fn blocking(self, has_patches: bool) -> Blocking {
        let Extents { m, n, .. } = self.extents;
        let cut = |down: usize, across: usize| Blocking {
            rows: m.div_ceil(down).next_multiple_of(TILE_ROWS).min(m),
            columns: n.div_ceil(across).next_multiple_of(MOST_LANES).min(n),
            stack: 1,
        };
        let least_down = m.div_ceil(BLOCK_ROWS);
        let least_across = |down| n.div_ceil((BLOCK_SUMS / cut(down, 1).rows).min(BLOCK_COLUMNS));
        let largest = cut(least_down, least_across(least_down));
        let fewest = largest.count(self.extents, self.batches);
        if self.workers == 1 || fewest >= PLENTY * self.workers {
            return largest;
        }
        let most = (fewest + 2 * self.workers).div_ceil(self.batches);
        let choices = (least_down..=most.min(m.div_ceil(TILE_ROWS))).flat_map(|down| {
            let least = least_across(down);
            let most = (most / down).min(n.div_ceil(MOST_LANES)).max(least);
            (least..=most).map(move |across| cut(down, across))
        });
        let right_cost = if has_patches { PATCH_COST } else { RIGHT_COST };
        self.soonest(choices.map(|blocking| {
            let Blocking { rows, columns, .. } = blocking;
            (blocking, rows * (tile_cost(columns) + LEFT_COST) + columns * right_cost)
        }))
    }
}

/// The multiplications that a row of so many sums is worth. A narrow tile waits for its loads.
pub fn tile_cost(columns: usize) -> usize {
    columns.next_multiple_of(MOST_LANES).max(3 * MOST_LANES / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_fit_the_cache_and_leave_few_workers_idle() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let extents = Extents { m: rng.usize(600..5000), n: rng.usize(600..5000), k: 1 };
            let (batches, workers) = (rng.usize(1..4), rng.usize(1..=64));
            let blocking = Load { extents, batches, workers }.blocking(rng.bool());
            let Blocking { rows, columns, .. } = blocking;
            assert!(rows <= BLOCK_ROWS && rows * (columns - MOST_LANES) <= BLOCK_SUMS);
            let count = blocking.count(extents, batches);
            assert!(4 * count >= 3 * count.next_multiple_of(workers), "{count} for {workers}");
        }
    }
}
