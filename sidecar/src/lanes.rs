//! The runs in flight, and the rules for who may have a lane.
//!
//! Only a few slices are young at once, so that jobs wait in the fair queue, where they batch,
//! rather than on the device. A slice that proves long keeps its lane but stops counting as young,
//! and the device shares its time between it and those that come after.

use std::sync::Arc;
use std::time::Instant;

use wavegate_device::Urgency;
use wavegate_wave::limits;

use crate::job::Job;
use crate::run::{Event, Run};

#[derive(Default)]
pub struct Lanes {
    /// Those that are on the device or fetching their tensors. Paused runs are in the queue.
    pub runs: Vec<Run>,
    /// A bit for each lane that is taken.
    taken: u32,
}

impl Lanes {
    pub fn of(&self, tenant: u64) -> impl Iterator<Item = &Run> + Clone {
        self.runs.iter().filter(move |run| run.tenant() == tenant)
    }

    /// What is left of its tenant's memory quota, if a job may begin another run.
    pub fn allowance(&self, job: &Job, paused: &[Run]) -> Option<u64> {
        let share = job.prepared.plan.spec.share;
        let own = self.of(share.tenant).chain(paused);
        let is_kin = |run: &&Run| Arc::ptr_eq(&run.jobs[0].prepared.family, &job.prepared.family);
        // The last lanes are for tenants that have none.
        let is_crowded = self.taken.count_ones() as usize >= limits::LANES / 3;
        let most = if is_crowded { limits::CROWDED_TENANT_RUNS } else { limits::TENANT_RUNS };
        (own.clone().filter(is_kin).count() < limits::WAVE_RUNS && own.clone().count() < most)
            .then(|| share.memory_bytes.saturating_sub(own.map(Run::reserved_bytes).sum()))
    }

    pub fn may_fetch(&self) -> bool {
        self.runs.iter().filter(|run| run.is_fetching()).count() < limits::FETCHES
    }

    /// Whether anyone's slice of this urgency could begin.
    pub fn has_room(&self, urgency: Urgency, now: Instant) -> bool {
        self.young(urgency, now).count() < most_young(urgency)
    }

    /// Whether a tenant may begin a slice. It cannot have all that are urgent.
    pub fn admits(&self, tenant: u64, urgency: Urgency, now: Instant) -> bool {
        let own = self.young(urgency, now).filter(|run| run.tenant() == tenant);
        self.has_room(urgency, now) && own.count() < limits::YOUNG_RUNS - 1
    }

    /// The young slices that count against one of this urgency.
    fn young(&self, urgency: Urgency, now: Instant) -> impl Iterator<Item = &Run> + Clone {
        let is_alike =
            move |run: &&Run| (run.urgency == Urgency::Long) == (urgency == Urgency::Long);
        self.runs.iter().filter(is_alike).filter(move |run| run.is_young(now))
    }

    /// The first free lane that is no more urgent than this.
    pub fn free(&self, urgency: Urgency) -> Option<usize> {
        (urgency.first_lane()..limits::LANES).find(|lane| self.taken & 1 << lane == 0)
    }

    pub fn add(&mut self, run: Run) {
        self.taken |= run.lane.map_or(0, |lane| 1 << lane);
        self.runs.push(run);
    }

    /// Takes out a run that has ended or paused, if there is one.
    pub fn take_ready(&mut self) -> Option<(Run, Event)> {
        let mut runs = self.runs.iter_mut().enumerate();
        let (at, event) = runs.find_map(|(at, run)| Some((at, run.poll()?)))?;
        let mut run = self.runs.swap_remove(at);
        if !matches!(event, Event::Paused(pause) if pause.keeps_lane) {
            self.release(&mut run);
        }
        Some((run, event))
    }

    pub fn release(&mut self, run: &mut Run) {
        self.taken &= !run.lane.take().map_or(0, |lane| 1 << lane);
    }
}

fn most_young(urgency: Urgency) -> usize {
    if urgency == Urgency::Long { limits::YOUNG_LONG_SLICES } else { limits::YOUNG_RUNS }
}
