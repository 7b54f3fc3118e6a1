//! A nest's terms while they are gathered, each kept once.

use foldhash::HashMap;
use wavegate_wave::Dtype;

use crate::plan::{Access, Nest, Term, TermId, TermKind};

#[derive(Default)]
pub struct Terms {
    pub list: Vec<Term>,
    positions: HashMap<Term, TermId>,
}

impl Terms {
    pub fn add(&mut self, kind: TermKind, dtype: Dtype) -> TermId {
        *self.positions.entry(Term { kind, dtype }).or_insert_with_key(|term| {
            self.list.push(term.clone());
            TermId(self.list.len() - 1)
        })
    }
}

impl From<Vec<Term>> for Terms {
    fn from(list: Vec<Term>) -> Self {
        Self { positions: list.iter().cloned().zip((0..).map(TermId)).collect(), list }
    }
}

/// Makes a term name the new positions of its sources.
pub fn renumber(kind: &mut TermKind, moved: &[TermId]) {
    let follow = |term: &mut TermId| *term = moved[term.0];
    match kind {
        TermKind::Constant(_) | TermKind::Product => {}
        TermKind::Index(index) | TermKind::Load(Access { index, .. }) => {
            index.terms.iter_mut().for_each(|(term, _)| follow(term));
        }
        TermKind::Map(_, args) => args.iter_mut().for_each(follow),
        TermKind::Reduce(_, source) => follow(source),
    }
}

/// Removes the terms that no store needs.
pub fn prune(nest: &mut Nest) {
    let mut needed = vec![false; nest.terms.len()];
    nest.stores.iter().for_each(|store| needed[store.value.0] = true);
    for (position, term) in nest.terms.iter().enumerate().rev() {
        if needed[position] {
            term.kind.sources().iter().for_each(|source| needed[source.0] = true);
        }
    }
    let mut moved = Vec::with_capacity(needed.len());
    for (mut term, needed) in std::mem::take(&mut nest.terms).into_iter().zip(needed) {
        moved.push(TermId(nest.terms.len()));
        if needed {
            renumber(&mut term.kind, &moved);
            nest.terms.push(term);
        }
    }
    nest.stores.iter_mut().for_each(|store| store.value = moved[store.value.0]);
}
