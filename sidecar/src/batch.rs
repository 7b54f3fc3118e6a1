//! Runs a tenant's waiting jobs as one, where the contract proves their rows independent.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_protocol::{Candidate, PlanSpec};
use wavegate_wave::{Input, Rows, limits};

use crate::job::Job;
use crate::plan::Plan;
use crate::state::State;

/// A plan that jobs can be submitted to.
pub struct Prepared {
    pub plan: Arc<Plan>,
    pub family: Arc<Family>,
    /// The proof that its jobs can be batched, or why there is none.
    pub rows: Result<Rows, String>,
}

/// The plans of one wave that differ only in their number of rows. Their jobs share a queue.
#[derive(Default)]
pub struct Family {
    /// The plans for batches of 2, 4, 8… rows, each made when it is first wanted.
    buckets: [Bucket; limits::BATCH_ROWS.ilog2() as usize],
}

#[derive(Default)]
struct Bucket {
    wanted: AtomicBool,
    /// `None` if a batch of this size cannot be run.
    plan: OnceLock<Option<Arc<Plan>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct FamilyKey {
    wave_id: u64,
    one_row: Vec<Input>,
    staged_inputs: Vec<bool>,
    candidate: Option<Candidate>,
}

#[derive(Default)]
pub struct Families(Mutex<HashMap<FamilyKey, Weak<Family>>>);

impl Families {
    pub fn enrol(&self, plan: Plan) -> Prepared {
        let rows = prove(&plan);
        let mut family = Arc::default();
        if let Ok(rows) = &rows {
            let PlanSpec { wave_id, staged_inputs, candidate, .. } = plan.spec.clone();
            let key = FamilyKey { wave_id, one_row: rows.inputs_at(1), staged_inputs, candidate };
            let mut families = self.0.lock();
            let known = families.entry(key).or_default();
            family = known.upgrade().unwrap_or(family);
            *known = Arc::downgrade(&family);
        }
        Prepared { plan: Arc::new(plan), family, rows }
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, family| family.strong_count() > 0);
    }
}

fn prove(plan: &Plan) -> Result<Rows, String> {
    let PlanSpec { wave, inputs, staged_inputs, staged_outputs, .. } = &plan.spec;
    let rows = Rows::prove(wave, inputs, &plan.contract)?;
    if !(1..=limits::BATCH_ROWS).contains(&rows.count()) {
        return Err(format!(
            "it has {} rows, and a batch has 1 to {}",
            rows.count(),
            limits::BATCH_ROWS
        ));
    }
    if (0..inputs.len()).any(|input| rows.is_batched(input) && !staged_inputs[input]) {
        return Err("its rows are resident on the device".into());
    }
    if staged_outputs.contains(&false) {
        return Err("an output stays on the device".into());
    }
    Ok(rows)
}

/// The plan for the next run of a queue, and the positions of the jobs that it takes, ascending.
pub fn select(state: &Arc<State>, queue: &VecDeque<Job>) -> (Arc<Plan>, Vec<usize>) {
    let first = &queue[0];
    let (mut positions, mut waiting_rows) = (Vec::new(), 0);
    // Looking further would let a long queue of unlike jobs cost time for each of them.
    for (position, job) in queue.iter().enumerate().take(limits::BATCH_ROWS) {
        if position > 0 && !first.can_run_with(job) {
            continue;
        } else if waiting_rows + job.rows() > limits::BATCH_ROWS {
            break;
        }
        positions.push(position);
        waiting_rows += job.rows();
    }
    if positions.len() > 1
        && let Some((plan, capacity)) = best_bucket(state, &first.prepared, waiting_rows)
    {
        let mut rows = 0;
        positions.retain(|&position| {
            rows += queue[position].rows();
            rows <= capacity
        });
        if positions.len() > 1 {
            return (plan, positions);
        }
    }
    (first.prepared.plan.clone(), vec![0])
}

/// Of the two largest built buckets that are no larger than needed, the one that serves more rows
/// in a given time: where padding costs as much as rows do, a full half beats a padded whole.
fn best_bucket(
    state: &Arc<State>,
    prepared: &Arc<Prepared>,
    waiting_rows: usize,
) -> Option<(Arc<Plan>, usize)> {
    let needed = waiting_rows.next_power_of_two().ilog2() as usize;
    let mut still_to_ask = 2;
    let built = (0..needed).rev().filter_map(|index| {
        let bucket = &prepared.family.buckets[index];
        let plan = bucket.plan.get();
        if still_to_ask > 0 && !matches!(plan, Some(None)) {
            still_to_ask -= 1;
            if !bucket.wanted.swap(true, Relaxed) {
                let (shared, prepared) = (state.clone(), prepared.clone());
                state.background.spawn(prepared.plan.spec.share.tenant, move || {
                    prepared.family.buckets[index]
                        .plan
                        .get_or_init(|| bucket_plan(&shared, &prepared, 2 << index));
                });
            }
        }
        Some((plan?.clone()?, 2 << index))
    });
    built.take(2).min_by_key(|(plan, capacity)| {
        plan.planner.run_ns() * 1024 / waiting_rows.min(*capacity) as u64
    })
}

fn bucket_plan(state: &State, member: &Prepared, rows: usize) -> Option<Arc<Plan>> {
    let inputs = member.rows.as_ref().ok()?.inputs_at(rows);
    let spec = PlanSpec { inputs, ..member.plan.spec.clone() };
    let plan = Plan::new(state, spec, member.plan.constants.clone()).ok()?;
    let staged_inputs =
        plan.spec.inputs.iter().zip(&plan.spec.staged_inputs).filter(|(_, staged)| **staged);
    let staged = staged_inputs.map(|(input, _)| &input.ty).chain(plan.contract.outputs());
    if staged.map(|ty| ty.bytes()).sum::<usize>() > limits::BATCH_BYTES {
        return None;
    }
    prove(&plan).ok()?;
    plan.planner.build_best().ok()?;
    Some(Arc::new(plan))
}
