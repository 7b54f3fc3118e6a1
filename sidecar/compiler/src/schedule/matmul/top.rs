//! A product that only feeds a top-k. It writes just the best score of each block, and the few
//! blocks that can hold a winner are then scored again.

use smallvec::smallvec;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::output::Output;
use super::{Method, as_nest, transposed};
use crate::fuse::axes::indices_mut;
use crate::plan::{Access, Index, MatMul, Nest, Sort, Term, TermId, TermKind};
use crate::schedule::nest;
use crate::schedule::scheduler::Scheduler;
use crate::schedule::sort::{self, Blocks, Keys, Ranked};

/// Schedules both steps, or returns false and schedules neither.
pub fn schedule_top(scheduler: &mut Scheduler, product: &MatMul, top: &Sort) -> bool {
    let is_private = scheduler.is_private(top.source, 1);
    let mut products = [product.clone(), transposed(product)].into_iter();
    let Some(product) = products.find(|product| is_private && has_lines_as_rows(product, top))
    else {
        return false;
    };
    let narrows = |method: &Method| sort::narrows(product.n, top.keep, method.tile().columns);
    let Some(method) = Method::choose(scheduler, &product).filter(narrows) else { return false };

    let (width, dtype) = (method.tile().columns, scheduler.dtype(top.source));
    let keys = Keys::new(top.source, dtype, top.lines, top.descending);
    let best = keys.of_blocks(scheduler, width);
    let (descending, subgroup) = (top.descending, scheduler.target.subgroup);
    method.launch(scheduler, &product, Output::Best { keys: best.source, descending, subgroup });
    let chosen = sort::choose_blocks(scheduler, &best, top.keep);

    let blocks = Blocks { chosen, count: top.keep, width, packed: true };
    let mut again = over_blocks(as_nest(&product, scheduler.dtype(product.left.buffer)), blocks);
    let source = scheduler.temporary(dtype, again.row_count());
    let mut index = Index::dense(&again.rows, 0);
    index.strides.push(0);
    again.stores[0].to = Access { buffer: source, index };
    nest::schedule(scheduler, &again);
    sort::rank(scheduler, &Keys { source, blocks: Some(blocks), ..keys }, Ranked::of(top));
    true
}

/// Whether the product's one store makes each of its rows a line of the sort.
fn has_lines_as_rows(product: &MatMul, top: &Sort) -> bool {
    let ([store], lines) = (&product.epilogue.stores[..], top.lines) else { return false };
    let &[row, column] = &store.to.index.strides[..] else { return false };
    let line = if lines.inner == 1 { lines.length } else { 1 };
    store.to.buffer == top.source
        && store.to.index.offset == 0
        && (lines.outer == 1 || lines.inner == 1)
        && (product.m, product.n) == (lines.outer * lines.inner, lines.length)
        && (product.m == 1 || row == line as i64)
        && column == lines.inner as i64
}

/// Restates a nest over `[m, n]` as one over `[m, chosen block, place in the block]`.
fn over_blocks(mut nest: Nest, blocks: Blocks) -> Nest {
    let (m, n) = (nest.rows[0], nest.rows[1]);
    let term = |kind| Term { kind, dtype: Dtype::I64 };
    let mut chosen = Index::dense(&[m, blocks.count], 0);
    chosen.strides.extend([0, 0]);
    let block = smallvec![(TermId(0), blocks.width as i64)];
    let terms = vec![
        term(TermKind::Load(Access { buffer: blocks.chosen, index: chosen })),
        term(TermKind::Index(Index { offset: 0, strides: smallvec![0, 0, 1, 0], terms: block })),
        term(TermKind::Constant(Scalar::from_i128(Dtype::I64, n as i128 - 1))),
        term(TermKind::Map(Op::Min, smallvec![TermId(1), TermId(2)])),
    ];
    let (own_indices, column) = (2, TermId(terms.len() - 1));
    nest::prepend(&mut nest, terms);
    for index in indices_mut(&mut nest).skip(own_indices) {
        let stride = std::mem::take(&mut index.strides[1]);
        index.strides.insert(1, 0);
        index.terms.extend((stride != 0).then_some((column, stride)));
    }
    nest.rows = smallvec![m, blocks.count, blocks.width];
    nest
}
