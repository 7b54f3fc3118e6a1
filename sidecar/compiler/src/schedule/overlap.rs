//! Short loops in one launch a turn.
//!
//! A turn is often a wide step, and then a narrow one that tests the result and carries it over.
//! The next wide step need not wait for that if it reads the result where it was made. So results
//! alternate between two buffers, and each launch makes one while its first workgroup tests the
//! other. The wide step runs a turn ahead, which is harmless: only the narrow one has lasting effects.

use super::Tier;
use super::scheduler::Scheduler;
use crate::plan::{Access, BufferId, Nest, Repeat, Role, Step, TermKind};

/// One workgroup makes short work of so many points.
const NARROW_POINTS: usize = 4096;
/// A step that reads more takes long enough for a launch not to matter, and for a spare turn to.
const WIDE_BYTES: usize = 32 << 20;

/// Pairs of an old buffer and its replacement.
type Renaming = Vec<(BufferId, BufferId)>;

pub struct Overlap {
    /// Makes the first result, before the loop.
    opening: Step,
    /// Two turns, each as a narrow step and the wide step after it.
    turns: [[Step; 2]; 2],
}

impl Overlap {
    pub fn find(scheduler: &mut Scheduler, repeat: &Repeat) -> Option<Self> {
        let [wide @ (Step::Nest(_) | Step::MatMul(_)), narrow @ Step::Nest(test)] =
            &repeat.body[..]
        else {
            return None;
        };
        let (reads, results) = (wide.reads(), wide.writes());
        let buffer = |id: &BufferId| &scheduler.buffers[id.0];
        let is_passing = |id: &BufferId| {
            matches!(buffer(id).role, Role::Temporary)
                && !scheduler.first_written.contains_key(id)
                && !reads.contains(id)
                && !narrow.writes().contains(id)
        };
        let bytes = reads.iter().map(|id| buffer(id).bytes());
        let suits = scheduler.tier == Tier::Generated
            && scheduler.workgroup() > 1
            && test.row_count() * test.column_count() <= NARROW_POINTS
            && (NARROW_POINTS * size_of::<f32>()..=WIDE_BYTES).contains(&bytes.sum())
            && results.iter().all(is_passing);
        if !suits {
            return None;
        }
        let carried = test.stores.iter().filter(|store| reads.contains(&store.to.buffer));
        let origins = carried.map(|store| match &test.terms[store.value.0].kind {
            TermKind::Load(Access { buffer: from, index }) => {
                let is_whole = buffer(from).elements == buffer(&store.to.buffer).elements;
                (results.contains(from) && *index == store.to.index && is_whole)
                    .then_some((store.to.buffer, *from))
            }
            _ => None,
        });
        let origins: Renaming = origins.collect::<Option<_>>()?;

        let depth = scheduler.loops.len() + 1;
        let twin = |&result: &BufferId| {
            scheduler.first_written.insert(result, depth);
            scheduler.buffers.push(scheduler.buffers[result.0].clone());
            scheduler.reads.resize(scheduler.buffers.len(), scheduler.reads[result.0]);
            (result, BufferId(scheduler.buffers.len() - 1))
        };
        let twins: Renaming = results.iter().map(twin).collect();
        let from_twins =
            origins.iter().map(|&(carried, origin)| (carried, renamed(origin, &twins)));
        let turns = [
            [narrow.clone(), with(wide, &[&origins[..], &twins].concat())],
            [with(narrow, &twins), with(wide, &from_twins.collect())],
        ];
        Some(Self { opening: wide.clone(), turns })
    }

    pub fn open(&self, scheduler: &mut Scheduler) {
        scheduler.steps(std::slice::from_ref(&self.opening));
    }

    pub fn body(&self, scheduler: &mut Scheduler) {
        for [narrow, wide] in &self.turns {
            scheduler.side_by_side(narrow, wide);
        }
    }
}

fn renamed(buffer: BufferId, renaming: &Renaming) -> BufferId {
    renaming.iter().find(|(old, _)| *old == buffer).map_or(buffer, |&(_, new)| new)
}

/// The same step on other buffers.
fn with(step: &Step, renaming: &Renaming) -> Step {
    let mut step = step.clone();
    let (nest, operands): (&mut Nest, _) = match &mut step {
        Step::MatMul(product) => {
            (&mut product.epilogue, vec![&mut product.left, &mut product.right])
        }
        Step::Nest(nest) => (nest, Vec::new()),
        _ => unreachable!("no other step overlaps"),
    };
    let loads = nest.terms.iter_mut().filter_map(|term| match &mut term.kind {
        TermKind::Load(access) => Some(access),
        _ => None,
    });
    for access in loads.chain(nest.stores.iter_mut().map(|store| &mut store.to)).chain(operands) {
        access.buffer = renamed(access.buffer, renaming);
    }
    step
}
