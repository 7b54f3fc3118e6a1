//! Merges each nest into an earlier step that visits the same points: the one that made its
//! input, or else a near neighbour. What the step stores then reaches the nest as a term.

use foldhash::HashMap;

use super::terms::{self, Terms};
use super::{NEST_BUFFERS, NEST_TERMS, axes};
use crate::plan::{Access, Buffer, BufferId, MatMul, Nest, Role, Step, Store, TermId, TermKind};

/// How many of the latest steps a nest tries to join, besides the one that it depends on.
const NEIGHBOURS: usize = 4;
/// A nest of this many points costs less than starting it.
const SMALL_NEST: usize = 4096;
/// A row longer than this is worth splitting among workers.
const LONG_ROW: usize = 16_384;
/// This many rows keep a device busy without splitting any.
const MANY_ROWS: usize = 64;

/// The most reductions that wait for each other in one nest. Each is a pass that may compute all
/// the earlier ones' terms again.
const CHAINED_REDUCTIONS: usize = 4;

pub fn merge(buffers: &[Buffer], steps: Vec<Step>) -> Vec<Step> {
    let mut merger = Merger { buffers, readers: vec![0; buffers.len()] };
    merger.count_readers(&steps);
    merger.block(steps, None)
}

struct Merger<'a> {
    buffers: &'a [Buffer],
    /// For each buffer, the steps that still read it.
    readers: Vec<usize>,
}

impl Merger<'_> {
    fn count_readers(&mut self, steps: &[Step]) {
        for step in steps {
            if let Step::Repeat(repeat) = step {
                self.readers[repeat.running.0] += 1;
                self.count_readers(&repeat.body);
            } else {
                distinct(step.reads()).iter().for_each(|buffer| self.readers[buffer.0] += 1);
            }
        }
    }

    /// `running` belongs to the loop whose body this is.
    fn block(&mut self, steps: Vec<Step>, running: Option<BufferId>) -> Vec<Step> {
        let mut merged: Vec<Step> = Vec::new();
        let mut last_write = HashMap::<BufferId, usize>::default();
        let mut last_use = HashMap::<BufferId, usize>::default();
        for mut step in steps {
            if let Step::Repeat(repeat) = &mut step {
                repeat.body = self.block(std::mem::take(&mut repeat.body), Some(repeat.running));
            }
            let (reads, writes) = (step.reads(), step.writes());
            let before = reads.iter().filter_map(|buffer| last_write.get(buffer));
            let before = before.chain(writes.iter().filter_map(|buffer| last_use.get(buffer)));
            let earliest = match running {
                Some(running) if writes.contains(&running) => merged.len().checked_sub(1),
                _ => before.max().copied(),
            };
            let near = merged.len().saturating_sub(NEIGHBOURS)..merged.len();
            let mut hosts =
                earliest.into_iter().chain(near.rev().filter(|&at| Some(at) > earliest));
            let host = match &step {
                Step::Nest(nest) => hosts.find(|&at| self.absorb(&mut merged[at], nest)),
                _ => None,
            };
            let at = host.unwrap_or_else(|| {
                merged.push(step);
                merged.len() - 1
            });
            last_write.extend(writes.iter().map(|&buffer| (buffer, at)));
            for buffer in reads.into_iter().chain(writes) {
                last_use.entry(buffer).and_modify(|last| *last = at.max(*last)).or_insert(at);
            }
        }
        merged
    }

    fn absorb(&mut self, host: &mut Step, guest: &Nest) -> bool {
        let (nest, joined) = match host {
            Step::Nest(nest) => {
                let joined =
                    align(nest, guest).and_then(|(first, second)| self.join(first, second));
                let joined = joined.filter(|joined| is_worthwhile(nest, guest, joined));
                (nest, joined.map(coalesced))
            }
            Step::MatMul(matmul) => {
                let joined = self.extend_epilogue(matmul, guest);
                (&mut matmul.epilogue, joined)
            }
            _ => return false,
        };
        let Some(joined) = joined else { return false };
        for store in nest.stores.iter().filter(|store| loads(guest, store.to.buffer)) {
            self.readers[store.to.buffer.0] -= 1;
        }
        *nest = joined;
        true
    }

    /// A library may write the product where the epilogue stores, so none works in place.
    fn extend_epilogue(&self, matmul: &MatMul, guest: &Nest) -> Option<Nest> {
        let MatMul { left, right, epilogue, .. } = matmul;
        let guest = &in_order_of(epilogue, guest);
        let cuts = axes::cuts(&epilogue.rows);
        let fits = guest.columns.is_empty()
            && guest.row_count() == epilogue.row_count()
            && axes::needed_cuts(guest).iter().all(|cut| cuts.contains(cut));
        let is_operand = |store: &Store| [left.buffer, right.buffer].contains(&store.to.buffer);
        if !fits || !feeds(epilogue, guest) || guest.stores.iter().any(is_operand) {
            return None;
        }
        let mut guest = guest.clone();
        axes::regrid(&mut guest, &epilogue.rows, 1);
        self.join(epilogue.clone(), guest).filter(|joined| !is_in_place(joined))
    }

    /// One nest with the effect of two that have the same axes, if no point needs another's work.
    fn join(&self, mut first: Nest, second: Nest) -> Option<Nest> {
        let stored = |buffer| first.stores.iter().find(|store| store.to.buffer == buffer);
        let clashes = |store: &Store| {
            stored(store.to.buffer).is_some()
                || first.loads().any(|load| load.buffer == store.to.buffer && *load != store.to)
        };
        if second.stores.iter().any(clashes) {
            return None;
        }
        let mut terms = Terms::from(std::mem::take(&mut first.terms));
        let mut moved: Vec<TermId> = Vec::with_capacity(second.terms.len());
        for term in &second.terms {
            let mut kind = term.kind.clone();
            terms::renumber(&mut kind, &moved);
            moved.push(match &kind {
                TermKind::Load(load) if let Some(store) = stored(load.buffer) => {
                    (*load == store.to).then_some(store.value)?
                }
                _ => terms.add(kind, term.dtype),
            });
        }
        first.terms = terms.list;
        first.stores.retain(|Store { to, .. }| {
            let last_reader = self.readers[to.buffer.0] == 1 && loads(&second, to.buffer);
            !(last_reader && matches!(self.buffers[to.buffer.0].role, Role::Temporary))
        });
        let stores = second.stores.into_iter();
        first.stores.extend(stores.map(|Store { to, value }| Store { to, value: moved[value.0] }));
        let accesses = first.loads().chain(first.stores.iter().map(|store| &store.to));
        let buffers = distinct(accesses.map(|access| access.buffer).collect()).len();
        (first.terms.len() <= NEST_TERMS && buffers <= NEST_BUFFERS).then_some(first)
    }
}

/// Reorders the outer axes of a map, so that it visits what `writer` stores in the order of memory.
/// A product can then store its heads where a transpose would put them.
fn in_order_of(writer: &Nest, reader: &Nest) -> Nest {
    let mut nest = reader.clone();
    let is_written = |load: &&Access| writer.stores.iter().any(|it| it.to.buffer == load.buffer);
    if let Some(load) = reader.loads().find(is_written).filter(|_| reader.columns.is_empty()) {
        let mut order = Vec::from_iter(0..reader.rows.len());
        order[..reader.rows.len().saturating_sub(1)].sort_by_key(|&axis| -load.index.strides[axis]);
        nest.rows = order.iter().map(|&axis| reader.rows[axis]).collect();
        for index in axes::indices_mut(&mut nest) {
            index.strides = order.iter().map(|&axis| index.strides[axis]).collect();
        }
    }
    nest
}

/// Restates two nests over the same axes. One that has a point for each of the other's rows is
/// given columns that it ignores.
fn align(first: &Nest, second: &Nest) -> Option<(Nest, Nest)> {
    let columns = first.column_count().max(second.column_count());
    let total = points(first).max(points(second));
    let widen = |nest: &Nest| {
        let same_points = points(nest) == total && [1, columns].contains(&nest.column_count());
        let per_row = nest.columns.is_empty() && points(nest).checked_mul(columns) == Some(total);
        let mut nest = (same_points || per_row).then(|| nest.clone())?;
        if !same_points {
            nest.columns.push(columns);
            axes::indices_mut(&mut nest).for_each(|index| index.strides.push(0));
        }
        Some(nest)
    };
    let (mut first, mut second) = (widen(first)?, widen(second)?);
    let cuts = axes::needed_cuts(&first).into_iter().chain(axes::needed_cuts(&second));
    let shared = axes::shape(cuts.collect())?;
    axes::regrid(&mut first, &shared, columns);
    axes::regrid(&mut second, &shared, columns);
    Some((first, second))
}

fn is_worthwhile(first: &Nest, second: &Nest, joined: &Nest) -> bool {
    let shares_input = || first.loads().any(|load| loads(second, load.buffer));
    let related = first.columns.is_empty() == second.columns.is_empty()
        || points(first).min(points(second)) <= SMALL_NEST
        || feeds(first, second)
        || shares_input();
    // A second pass over a row keeps it from being split among workers, and would see its stores.
    let few_long_rows = joined.column_count() > LONG_ROW && joined.row_count() < MANY_ROWS;
    let is_deep = || joined.stages().iter().any(|stage| stage.reductions > CHAINED_REDUCTIONS);
    related && (is_one_pass(joined) || !few_long_rows && !is_in_place(joined) && !is_deep())
}

fn is_one_pass(nest: &Nest) -> bool {
    let stages = nest.stages();
    let late = |store: &Store| {
        stages[store.value.0].reductions > 0 && nest.follows_columns(&store.to.index)
    };
    stages.iter().all(|stage| stage.reductions + usize::from(stage.varies) <= 1)
        && !nest.stores.iter().any(late)
}

fn is_in_place(nest: &Nest) -> bool {
    feeds(nest, nest)
}

fn feeds(writer: &Nest, reader: &Nest) -> bool {
    writer.stores.iter().any(|store| loads(reader, store.to.buffer))
}

fn loads(nest: &Nest, buffer: BufferId) -> bool {
    nest.loads().any(|load| load.buffer == buffer)
}

fn points(nest: &Nest) -> usize {
    nest.row_count() * nest.column_count()
}

fn coalesced(mut nest: Nest) -> Nest {
    axes::coalesce(&mut nest);
    nest
}

fn distinct(mut buffers: Vec<BufferId>) -> Vec<BufferId> {
    buffers.sort_unstable();
    buffers.dedup();
    buffers
}
