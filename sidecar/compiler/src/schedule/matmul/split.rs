//! Cuts the long sums of a product that has too few tiles to fill a device. The slices are a batch
//! of tiled products, and a reduction adds them up.

use smallvec::smallvec;
use wavegate_wave::program::Combine;
use wavegate_wave::{Dtype, Shape};

use super::output::Output;
use super::tiled::Tiled;
use super::{Method, SKINNY_ROWS, replace_product};
use crate::fuse::axes::{coalesce, indices_mut};
use crate::plan::{Access, BufferId, Index, MatMul, Nest, Term, TermId, TermKind};
use crate::schedule::Tier;
use crate::schedule::nest;
use crate::schedule::scheduler::Scheduler;

const SHORTEST_SUM: usize = 4096;
const SHORTEST_SLICE: usize = 256;
const FEWEST_SLICES: usize = 8;
const TILES_PER_UNIT: usize = 4;
/// Slices start where any operand's vectors and slabs do.
const SLICE_STEP: usize = 64;

/// Returns false, and schedules nothing, if the product is better left whole.
pub fn schedule(scheduler: &mut Scheduler, product: &MatMul) -> bool {
    let (&MatMul { m, n, k, .. }, dtype) = (product, scheduler.dtype(product.left.buffer));
    let Some(tiled) = Tiled::new(scheduler.target, dtype, [m, n]) else { return false };
    let to_fill = scheduler.target.compute_units * TILES_PER_UNIT / tiled.tile().count(product);
    let pays = m.min(n) > SKINNY_ROWS && k >= SHORTEST_SUM && to_fill >= FEWEST_SLICES;
    if scheduler.tier != Tier::Generated || !pays {
        return false;
    }
    let length = k.div_ceil(to_fill).max(SHORTEST_SLICE).next_multiple_of(SLICE_STEP);
    let (whole, slices, points) = (k / length, k.div_ceil(length), product.epilogue.row_count());
    let (summed, method) = (dtype.widened(), Method::Tiled(tiled));
    let partials =
        Partials { buffer: scheduler.temporary(summed, slices * points), summed, length };
    method.launch(scheduler, &partials.product(product, 0, whole, length), Output::Stores);
    if slices > whole {
        method.launch(scheduler, &partials.product(product, whole, 1, k % length), Output::Stores);
    }

    let mut rest = Nest { columns: smallvec![slices], ..product.epilogue.clone() };
    indices_mut(&mut rest).for_each(|index| index.strides.push(0));
    let mut index = Index::dense(&rest.rows, 0);
    index.strides.push(points as i64);
    let kind = TermKind::Load(Access { buffer: partials.buffer, index });
    nest::prepend(&mut rest, vec![Term { kind, dtype: summed }]);
    replace_product(&mut rest, &TermKind::Reduce(Combine::Add, TermId(0)));
    coalesce(&mut rest);
    nest::schedule(scheduler, &rest);
    true
}

/// A whole product's worth of sums for each slice.
struct Partials {
    buffer: BufferId,
    summed: Dtype,
    /// Of each slice but the last.
    length: usize,
}

impl Partials {
    /// What sums `k` terms in each of `count` slices, from the `first` on.
    fn product(&self, whole: &MatMul, first: usize, count: usize, k: usize) -> MatMul {
        let sliced = |operand: &Access, axis: usize| {
            let mut operand = operand.clone();
            let step = operand.index.strides[whole.batch.len() + axis] * self.length as i64;
            operand.index.strides.insert(0, step);
            operand.index.offset += step * first as i64;
            operand
        };
        let rows: Shape = [&[count], &whole.epilogue.rows[..]].concat().into();
        let index = Index::dense(&rows, first * whole.epilogue.row_count());
        let to = Access { buffer: self.buffer, index };
        let epilogue = Nest::storing(TermKind::Product, self.summed, &rows, to);
        let (left, right) = (sliced(&whole.left, 1), sliced(&whole.right, 0));
        let batch = [&[count], &whole.batch[..]].concat().into();
        MatMul { batch, k, left, right, epilogue, ..*whole }
    }
}
