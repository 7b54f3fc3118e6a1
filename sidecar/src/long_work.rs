//! Finds the waves whose workgroups hold the device, and has the gateway run them elsewhere.
//!
//! Nothing preempts a workgroup within a context, and only running a tenant's kernel shows how long
//! its workgroups take. So a kernel is stopped as soon as a neighbour is seen to wait for it, and
//! since the next one may be no better, its tenant's kernels are all sent away for a while.
//! Built-in operators cannot be stopped, so after those all of the tenant's waves are.

use std::time::{Duration, Instant};

use wavegate_device::Urgency;
use wavegate_device::gap::GAPS;
use wavegate_protocol::Duty;
use wavegate_wave::limits;

use crate::dispatch::Dispatcher;
use crate::job::Job;
use crate::providers::Driver;
use crate::run::Run;

impl Dispatcher<'_> {
    /// Judges a run by the slice that has just taken `time`.
    pub fn judge_slice(&mut self, run: &mut Run, time: Duration, now: Instant) {
        if self.state.duty == Duty::LongWork {
            run.is_long_work |= run.has_long_workgroups() || time > run.patience(self.state);
        } else if self.state.sheds_long_work()
            && run.has_long_workgroups()
            && self.queues.has_neighbour(run.tenant(), now)
        {
            run.evict_as_long_work();
            if run.plan.has_kernel {
                self.queues.amend(run.tenant(), |account| account.exile_kernels(now));
            }
        }
    }

    /// Stops the runs whose slices do not end while others want the device. Some may only be
    /// waiting behind the one that is to blame. Every run has been polled since `now`.
    pub fn evict_long_work(&mut self, now: Instant) {
        for at in 0..self.lanes.runs.len() {
            let run = &self.lanes.runs[at];
            let Some(age) = run.age(now).filter(|&age| age > limits::HOLD_TIME) else { continue };
            let (tenant, has_kernel) = (run.tenant(), run.plan.has_kernel);
            if !has_kernel && self.is_holding_long(run, age, now) {
                self.queues.amend(tenant, |account| account.exile(age, now));
            }
            if !run.may_move() || run.is_stopped() {
                continue;
            }
            let is_overdue = age > run.patience(self.state);
            let hinders = is_overdue && self.queues.has_neighbour(tenant, now)
                || has_kernel && self.holds_a_neighbour(tenant, Duration::ZERO, now);
            if hinders || is_overdue && GAPS.is_wanted() {
                self.lanes.runs[at].evict_as_long_work();
            }
            if hinders && has_kernel {
                self.queues.amend(tenant, |account| account.exile_kernels(now));
            }
        }
    }

    /// A library's large call holds the device for some milliseconds, which is no worse than a
    /// second context would be. Slices that came later may only be waiting behind this one.
    fn is_holding_long(&self, run: &Run, age: Duration, now: Instant) -> bool {
        age > limits::LONG_RUN
            && self.lanes.runs.iter().all(|other| other.age(now) <= Some(age))
            && self.holds_a_neighbour(run.tenant(), limits::LONG_RUN, now)
    }

    /// Whether a job must go to a sidecar for long work without being tried here.
    pub fn is_exiled(&self, job: &Job, now: Instant) -> bool {
        let plan = &job.prepared.plan;
        let account = &self.queues.tenant(plan.spec.share.tenant).account;
        job.may_move && account.is_exiled(plan.has_kernel, now)
    }

    /// Whether another tenant's short run has waited `grace` longer than the runs ahead of it explain.
    fn holds_a_neighbour(&self, tenant: u64, grace: Duration, now: Instant) -> bool {
        let info = self.state.device.info();
        // A device on the host's cores may lose them for a while to any other program.
        if info.memory == "host" {
            return false;
        }
        let slices = self.lanes.runs.iter().filter(|run| run.age(now).is_some());
        let slices = slices.map(|run| (run.urgency, run.slice));
        let has_priorities = Driver::of(info.id.kind).has_priorities;
        let is_held = |run: &Run| {
            let others = self.outings.tenants_out();
            let fair = fair_wait(run.urgency, slices.clone(), has_priorities, others);
            run.wait(now).is_some_and(|wait| wait > fair + grace + run.plan.leeway())
                && run.is_measured()
        };
        let is_short = |run: &&Run| run.tenant() != tenant && run.urgency < Urgency::Long;
        self.lanes.runs.iter().filter(is_short).any(is_held)
    }
}

/// The longest that a short run should take, beside these slices (its own is one) and so many other
/// sidecars that are busy.
fn fair_wait(
    urgency: Urgency,
    slices: impl Iterator<Item = (Urgency, Duration)>,
    has_priorities: bool,
    other_sidecars: usize,
) -> Duration {
    let ahead = slices.filter(|&(other, _)| other <= urgency || !has_priorities);
    let longest = |(urgency, slice)| match urgency {
        Urgency::Brief => limits::BRIEF_RUN,
        Urgency::Short => limits::SHORT_RUN,
        Urgency::Long => 2 * slice,
    };
    // It may miss its context's turn, and then be cut by the end of the next.
    let elsewhere = 2 * limits::DRIVER_SLICE * other_sidecars as u32;
    limits::HOLD_TIME + ahead.map(longest).sum::<Duration>() + elsewhere
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_run_waits_only_for_what_the_device_puts_first() {
        let slices = [Urgency::Brief, Urgency::Short, Urgency::Long];
        let slices = slices.map(|urgency| (urgency, limits::SHARED_SLICE));
        let wait_us = |urgency, has_priorities, others| {
            fair_wait(urgency, slices.into_iter(), has_priorities, others).as_micros()
        };
        assert_eq!(wait_us(Urgency::Brief, true, 0), 1700);
        assert_eq!(wait_us(Urgency::Short, true, 0), 2700);
        assert_eq!(wait_us(Urgency::Brief, false, 0), 6700);
        assert_eq!(wait_us(Urgency::Brief, true, 1), 6700);
    }
}
