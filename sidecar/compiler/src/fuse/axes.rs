//! Splits and joins the axes of a nest, without changing the order of its points.
//!
//! A shape is described here by its *cuts*: the counts of points at which an axis begins to move,
//! from 1 up to the total. Each divides the next. Splitting an axis adds a cut, and joining two
//! removes one.

use smallvec::SmallVec;
use wavegate_wave::Shape;

use crate::plan::{Access, Index, MatMul, Nest, TermKind};

pub type Cuts = SmallVec<[usize; 8]>;

pub fn cuts(shape: &[usize]) -> Cuts {
    let mut cuts: Cuts =
        (0..=shape.len()).rev().map(|axis| shape[axis..].iter().product()).collect();
    cuts.dedup();
    cuts
}

/// The shape with these cuts, in any order, if there is one.
pub fn shape(mut cuts: Cuts) -> Option<Shape> {
    cuts.sort_unstable();
    cuts.dedup();
    let extent = |pair: &[usize]| pair[1].is_multiple_of(pair[0]).then_some(pair[1] / pair[0]);
    cuts.windows(2).rev().map(extent).collect()
}

/// The axes that move, innermost first, each as its cut, extent and stride.
fn moving<'a>(index: &'a Index, axes: &'a [usize]) -> impl Iterator<Item = (usize, usize, i64)> {
    let inside_out = axes.iter().zip(&index.strides).rev().filter(|&(&extent, _)| extent > 1);
    inside_out.scan(1, |cut, (&extent, &stride)| {
        Some((std::mem::replace(cut, *cut * extent), extent, stride))
    })
}

/// The cuts at which an index over `axes` changes its pace.
fn breaks(index: &Index, axes: &[usize]) -> Cuts {
    let pairs = moving(index, axes).zip(moving(index, axes).skip(1));
    let broken =
        pairs.filter(|&((_, extent, inner), (_, _, outer))| outer != inner * extent as i64);
    broken.map(|(_, (cut, _, _))| cut).collect()
}

/// The cuts that a nest cannot do without.
pub fn needed_cuts(nest: &Nest) -> Cuts {
    let axes = nest.axes();
    let loads = nest.terms.iter().filter_map(|term| term.kind.index());
    let indices = loads.chain(nest.stores.iter().map(|store| &store.to.index));
    let mut cuts = Cuts::from_slice(&[1, nest.column_count(), axes.iter().product()]);
    for cut in indices.flat_map(|index| breaks(index, &axes)) {
        if !cuts.contains(&cut) {
            cuts.push(cut);
        }
    }
    cuts
}

/// Restates an index over `from` as one over `to`, which has a cut at each of its breaks.
pub fn restate(index: &mut Index, from: &[usize], to: &[usize]) {
    let stride = |axis: usize| {
        let cut: usize = to[axis + 1..].iter().product();
        let around = moving(index, from).take_while(|&(start, _, _)| start <= cut).last();
        let moves = around.filter(|_| to[axis] > 1);
        // A cut that `from` lacks may fall inside a run of axes that move as one.
        moves.map_or(0, |(start, _, stride)| (stride as i128 * cut as i128 / start as i128) as i64)
    };
    index.strides = (0..to.len()).map(stride).collect();
}

pub fn indices_mut(nest: &mut Nest) -> impl Iterator<Item = &mut Index> {
    let loads = nest.terms.iter_mut().filter_map(|term| match &mut term.kind {
        TermKind::Index(index) | TermKind::Load(Access { index, .. }) => Some(index),
        _ => None,
    });
    loads.chain(nest.stores.iter_mut().map(|store| &mut store.to.index))
}

/// Gives a nest other axes, which have its needed cuts. The last `columns` points make a row.
pub fn regrid(nest: &mut Nest, axes: &[usize], columns: usize) {
    let from = nest.axes();
    if from[..] != *axes {
        indices_mut(nest).for_each(|index| restate(index, &from, axes));
    }
    let in_row = |&axis: &usize| axes[axis..].iter().product::<usize>() >= columns;
    let first = (0..=axes.len()).rfind(in_row).expect("a row is no larger than the nest");
    (nest.rows, nest.columns) = (axes[..first].into(), axes[first..].into());
}

/// Leaves a nest with as few axes as it can have.
pub fn coalesce(nest: &mut Nest) {
    let axes = shape(needed_cuts(nest)).expect("they are among the nest's own cuts");
    regrid(nest, &axes, nest.column_count());
}

/// Leaves a matmul with as few batch axes as it can have. Batches that share their right operand
/// become more rows of the left one.
pub fn coalesce_batch(matmul: &mut MatMul) {
    let MatMul { batch, m, n, left, right, epilogue, .. } = matmul;
    let over = |batch: &[usize], last: &[usize]| -> Shape { [batch, last].concat().into() };
    // In units of a row of the product.
    let mut cuts = Cuts::from_slice(&[1, batch.iter().product::<usize>() * *m]);
    cuts.extend(needed_cuts(epilogue).iter().map(|cut| cut.div_ceil(*n)));
    let rows = over(batch, &[*m]);
    let (left_last, right_last) = (left.index.strides.pop(), right.index.strides.pop());
    let right_inner = std::mem::take(&mut right.index.strides[batch.len()]);
    cuts.extend(breaks(&left.index, &rows).into_iter().chain(breaks(&right.index, &rows)));
    let mut joined = shape(cuts).expect("they are among the matmul's own cuts");
    // With one row in each batch, the innermost axis may be one on which the right operand moves.
    if moving(&right.index, &rows).next().is_none_or(|(_, _, stride)| stride != 0) {
        joined.push(1);
    }
    restate(&mut left.index, &rows, &joined);
    restate(&mut right.index, &rows, &joined);
    regrid(epilogue, &over(&joined, &[*n]), 1);
    (*m, *batch) = (joined[joined.len() - 1], joined[..joined.len() - 1].into());
    right.index.strides[batch.len()] = right_inner;
    left.index.strides.extend(left_last);
    right.index.strides.extend(right_last);
}
