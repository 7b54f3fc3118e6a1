//! The jobs that wait for a lane, and whose turn it is: weighted fair queuing on device time.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use wavegate_protocol::{DeviceTime, Share};

use crate::batch::Family;
use crate::job::{Job, Origin};

/// A family, for as long as a job keeps it alive.
pub type FamilyId = *const Family;

#[derive(Default)]
pub struct Queues {
    /// None of these is empty.
    waiting: HashMap<FamilyId, VecDeque<Job>>,
    /// Each tenant's device time, divided by its weight.
    served_ns: HashMap<u64, u64>,
    /// The `served_ns` of the tenant whose turn came last. An idle tenant catches up to it, so
    /// that it cannot save up turns.
    clock_ns: u64,
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn push(&mut self, job: Job) {
        self.queue_of(&job).push_back(job);
    }

    /// Puts a job back at the head of its queue.
    pub fn push_front(&mut self, job: Job) {
        self.queue_of(&job).push_front(job);
    }

    fn queue_of(&mut self, job: &Job) -> &mut VecDeque<Job> {
        self.waiting.entry(Arc::as_ptr(&job.prepared.family)).or_insert_with(|| {
            let served_ns = self.served_ns.entry(job.prepared.plan.spec.share.tenant).or_default();
            *served_ns = self.clock_ns.max(*served_ns);
            VecDeque::new()
        })
    }

    /// The families that have jobs, the most deserving first.
    pub fn in_turn(&self) -> SmallVec<[FamilyId; 8]> {
        let mut families: SmallVec<_> = self.waiting.keys().copied().collect();
        families.sort_by_cached_key(|family| {
            let first = &self.waiting[family][0];
            (self.served_ns[&first.prepared.plan.spec.share.tenant], first.queued_at)
        });
        families
    }

    pub fn jobs(&self, family: FamilyId) -> &VecDeque<Job> {
        &self.waiting[&family]
    }

    /// Removes the jobs at these ascending positions, whose turn has come.
    pub fn take(&mut self, family: FamilyId, positions: &[usize]) -> Vec<Job> {
        let jobs = self.remove(family, positions);
        self.clock_ns = self.clock_ns.max(self.served_ns[&jobs[0].prepared.plan.spec.share.tenant]);
        jobs
    }

    pub fn cancel(&mut self, family: FamilyId, origin: Origin) -> Option<Job> {
        let position = self.waiting.get(&family)?.iter().position(|job| job.origin == origin)?;
        self.remove(family, &[position]).pop()
    }

    fn remove(&mut self, family: FamilyId, positions: &[usize]) -> Vec<Job> {
        let queue = self.waiting.get_mut(&family).expect("the family has jobs");
        let jobs = positions
            .iter()
            .enumerate()
            .filter_map(|(gone, position)| queue.remove(position - gone))
            .collect();
        if queue.is_empty() {
            self.waiting.remove(&family);
        }
        jobs
    }

    pub fn charge(&mut self, share: Share, time: DeviceTime) {
        *self.served_ns.entry(share.tenant).or_default() +=
            time.ns / u64::from(share.weight.max(1));
    }
}
