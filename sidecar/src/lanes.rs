//! The runs in flight, and the rules for who may start another.
//!
//! Only a few runs are young at once, so that jobs wait in the fair queue, where they batch,
//! rather than on the device. A run that proves long keeps its lane but stops counting as young,
//! and the device shares its time between it and those that come after.

use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use wavegate_device::Finished;
use wavegate_wave::{Result, limits};

use crate::job::Job;
use crate::run::Run;

/// As long as the highest lane in use, so that polling passes over no more than that.
#[derive(Default)]
pub struct Lanes(Vec<Option<Run>>);

impl Lanes {
    pub fn runs(&self) -> impl Iterator<Item = &Run> + Clone {
        self.0.iter().flatten()
    }

    pub fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        self.0.iter_mut().flatten()
    }

    pub fn has_room(&self, now: Instant) -> bool {
        self.first_free() < limits::LANES && count_young(self.runs(), now) < limits::YOUNG_RUNS
    }

    /// If a job may have a lane, what is left of its tenant's memory quota.
    pub fn allowance(&self, job: &Job, now: Instant) -> Option<u64> {
        let plan = &job.prepared.plan;
        let tenants =
            self.runs().filter(|run| run.plan.spec.share.tenant == plan.spec.share.tenant);
        let family = tenants
            .clone()
            .filter(|run| Arc::ptr_eq(&run.jobs[0].prepared.family, &job.prepared.family));
        // Neither one tenant nor all loops together can have every lane.
        let is_allowed = family.count() < limits::WAVE_RUNS
            && count_young(tenants.clone(), now) < limits::YOUNG_RUNS - 1
            && tenants.clone().count() < limits::TENANT_LANES
            && (!plan.has_loop
                || self.runs().filter(|run| run.plan.has_loop).count() < limits::LOOP_LANES);
        is_allowed.then(|| {
            plan.spec.share.memory_bytes.saturating_sub(tenants.map(Run::reserved_bytes).sum())
        })
    }

    pub fn first_free(&self) -> usize {
        self.0.iter().position(Option::is_none).unwrap_or(self.0.len())
    }

    /// `lane` is the first free one.
    pub fn occupy(&mut self, lane: usize, run: Run) {
        match self.0.get_mut(lane) {
            Some(free) => *free = Some(run),
            None => self.0.push(Some(run)),
        }
    }

    /// Takes a run that has ended off its lane, if there is one.
    pub fn take_ended(&mut self) -> Option<(Run, Result<Finished>)> {
        let ended = self.0.iter_mut().find_map(|lane| match lane.as_mut()?.poll() {
            Poll::Ready(outcome) => Some((lane.take()?, outcome)),
            Poll::Pending => None,
        })?;
        while self.0.pop_if(|lane| lane.is_none()).is_some() {}
        Some(ended)
    }
}

fn count_young<'a>(runs: impl Iterator<Item = &'a Run>, now: Instant) -> usize {
    runs.filter(|run| run.is_young(now)).count()
}
