//! Turns a nest into one that tiles run faster.

use smallvec::smallvec;
use wavegate_compiler::fuse::NEST_TERMS;
use wavegate_compiler::fuse::axes::{coalesce, indices_mut};
use wavegate_compiler::fuse::renumber;
use wavegate_compiler::plan::{Access, Index, Nest, Store, Term, TermId, TermKind};

use super::Walk;

/// The most columns that are written out one by one.
const UNROLLED: usize = 4;
/// The shortest axis that is worth gathering as a whole.
const GATHERED_ROW: usize = 8;

pub fn rewritten(nest: &Nest) -> Nest {
    let mut nest = nest.clone();
    // Gathers, pads and joins mostly do the same for all of a last axis, or all along the others.
    // With that axis as columns, such work is done once.
    if nest.loads().any(|load| !load.index.terms.is_empty()) {
        let count = nest.column_count();
        if (2..=UNROLLED).contains(&count) && count * nest.terms.len() <= NEST_TERMS {
            nest = unrolled(&nest);
        }
        if nest.columns.is_empty() && nest.rows.last() >= Some(&GATHERED_ROW) {
            nest.columns.extend(nest.rows.pop());
        }
    }
    nest
}

fn push(terms: &mut Vec<Term>, term: Term) -> TermId {
    terms.push(term);
    TermId(terms.len() - 1)
}

/// A map with terms of its own for each column.
fn unrolled(nest: &Nest) -> Nest {
    let (stages, rank, count) = (nest.stages(), nest.rows.len(), nest.column_count());
    let shift = |index: &mut Index, column: usize| {
        let axes = nest.columns.iter().copied().zip(index.strides[rank..].iter().copied());
        index.offset = Walk::new(index.offset, axes).position(column);
    };
    let (mut terms, mut moved) = (Vec::new(), vec![Vec::<TermId>::new(); count]);
    for (term, stage) in nest.terms.iter().zip(stages) {
        let mut latest = None;
        if let TermKind::Reduce(op, source) = term.kind {
            let combine = |a, b| {
                push(&mut terms, Term { kind: TermKind::Map(op.op(), smallvec![a, b]), ..*term })
            };
            latest = moved.iter().map(|moved| moved[source.0]).reduce(combine);
        }
        for (column, moved) in moved.iter_mut().enumerate() {
            if latest.is_none() || stage.varies {
                let mut term = term.clone();
                renumber(&mut term.kind, moved);
                if let TermKind::Index(index) | TermKind::Load(Access { index, .. }) =
                    &mut term.kind
                {
                    shift(index, column);
                }
                latest = Some(push(&mut terms, term));
            }
            moved.extend(latest);
        }
    }
    let mut stores = Vec::new();
    for Store { to, value } in &nest.stores {
        for (column, moved) in
            moved.iter().enumerate().take(if nest.follows_columns(&to.index) { count } else { 1 })
        {
            let mut to = to.clone();
            shift(&mut to.index, column);
            stores.push(Store { to, value: moved[value.0] });
        }
    }
    let mut map = Nest { rows: nest.rows.clone(), columns: smallvec![], terms, stores };
    indices_mut(&mut map).for_each(|index| index.strides.truncate(rank));
    coalesce(&mut map);
    map
}
