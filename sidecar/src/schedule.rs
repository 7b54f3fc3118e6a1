//! The dispatcher's choice of what goes on the device next.

use std::time::{Duration, Instant};

use wavegate_device::Urgency;
use wavegate_device::gap::GAPS;
use wavegate_protocol::Duty;
use wavegate_wave::{Code, Error, limits};

use crate::batch;
use crate::dispatch::Dispatcher;
use crate::queue::{Claim, Running};
use crate::reservation::{self, Reservation};
use crate::run::{Grant, Run, stopped};

/// What came of offering a tenant's claim a turn.
enum Offer {
    Taken,
    /// It lacks only a turn, which it will soon have.
    Busy,
    Passed,
    /// It lacks memory that short runs will soon free, and smaller waves must not take that first.
    Held,
}

impl Dispatcher<'_> {
    /// Gives a turn to the most deserving claim that can use one. Says whether there was one.
    pub fn give_turn(&mut self) -> bool {
        let now = Instant::now();
        let is_full = |urgency| !self.lanes.has_room(urgency, now);
        if self.queues.is_empty() || is_full(Urgency::Brief) && is_full(Urgency::Long) {
            return false;
        }
        // Otherwise each of a crowd's short runs would cost a look at all the others.
        let mut offers = if is_full(Urgency::Brief) { limits::OFFERED_TENANTS } else { usize::MAX };
        let (mut running, mut turn) = (self.running(now), None);
        while offers > 0
            && let Some(next @ (served, tenant)) = self.queues.next(turn)
        {
            (turn, offers) = (Some(next), offers - 1);
            if !self.queues.may_run(tenant, &running, now) {
                continue;
            }
            for (_, claim) in self.queues.tenant(tenant).claims() {
                let offer = match claim {
                    Claim::Line(line) => self.start(tenant, line, &running, now),
                    Claim::Paused(at) => self.resume(tenant, at, &running, now),
                };
                match offer {
                    Offer::Taken => return true,
                    Offer::Held => return false,
                    Offer::Busy => running.add_waiting(served),
                    Offer::Passed => {}
                }
            }
        }
        false
    }

    /// Who is on the device, in any of its sidecars.
    pub fn running(&self, now: Instant) -> Running {
        let slices = self.lanes.runs.iter().filter_map(|run| Some((run.tenant(), run.age(now)?)));
        let outings = self.outings.tenants().map(|tenant| (tenant, Duration::ZERO));
        self.queues.running(slices.chain(outings))
    }

    /// `own_lane` is one that the run has kept.
    fn grant(
        &self,
        tenant: u64,
        urgency: Urgency,
        own_lane: Option<usize>,
        now: Instant,
    ) -> Result<Grant, Offer> {
        let lane = own_lane.or_else(|| self.lanes.free(urgency)).ok_or(Offer::Passed)?;
        if !self.lanes.admits(tenant, urgency, now) {
            return Err(Offer::Busy);
        }
        let long_slice = match urgency == Urgency::Long && self.state.sheds_long_work() {
            true => Some(GAPS.begin_long_slice(&self.waker, now).ok_or(Offer::Busy)?),
            false => None,
        };
        let slice = match self.state.duty {
            // Short slices show whether a wave still belongs here.
            Duty::LongWork => limits::SHARED_SLICE,
            Duty::Main | Duty::Native => self.queues.slice(tenant, now),
        };
        Ok(Grant { lane, urgency, slice, long_slice })
    }

    fn start(&mut self, tenant: u64, line: usize, running: &Running, now: Instant) -> Offer {
        let waiting = self.queues.tenant(tenant);
        let jobs = &waiting.lines[line].jobs;
        if self.is_exiled(&jobs[0], now) {
            let job = self.queues.remove(tenant, line, &[0]).remove(0);
            self.complete(job.origin, job.spent, true, Err(stopped()));
            return Offer::Taken;
        }
        let Some(quota_left_bytes) = self.lanes.allowance(&jobs[0], &waiting.paused) else {
            return Offer::Passed;
        };
        if jobs[0].is_too_late(now) {
            let error = overloaded(now - jobs[0].queued_at);
            let jobs = self.queues.remove(tenant, line, &[0]);
            self.fail(jobs, error);
            return Offer::Taken;
        }
        let (plan, positions) = batch::select(self.state, jobs);
        let route = plan.planner.choose(&self.state.background, tenant);
        if plan.reserved_bytes(route) + self.outings.reserved_bytes(tenant) > quota_left_bytes {
            return Offer::Passed;
        }
        let grant = match self.grant(tenant, plan.urgency(route), None, now) {
            Ok(grant) => grant,
            Err(offer) => return offer,
        };
        let may_fetch = || self.lanes.may_fetch();
        let Some(reservation) =
            Reservation::new(self.state, (&plan, route), &jobs[0], may_fetch, now)
        else {
            if let Err(error) = reservation::check_fits(self.state, (&plan, route), &jobs[0]) {
                let jobs = self.queues.remove(tenant, line, &positions);
                self.fail(jobs, error);
                return Offer::Taken;
            }
            let is_near = self.lanes.runs.iter().any(|run| run.frees_memory_soon(now));
            return if is_near { Offer::Held } else { Offer::Passed };
        };
        let jobs = self.queues.take(tenant, line, &positions, now);
        match Run::new(self.state, reservation, jobs, grant.urgency, now) {
            Ok(run) if run.is_fetching() => self.lanes.add(run),
            Ok(run) => self.go(run, grant, running),
            Err((jobs, error)) => self.fail(jobs, error),
        }
        Offer::Taken
    }

    fn resume(&mut self, tenant: u64, at: usize, running: &Running, now: Instant) -> Offer {
        let run = &self.queues.tenant(tenant).paused[at];
        let grant = match self.grant(tenant, run.next_urgency(), run.lane, now) {
            Ok(grant) => grant,
            Err(offer) => return offer,
        };
        let mut run = self.queues.take_paused(tenant, at);
        self.lanes.release(&mut run);
        self.go(run, grant, running);
        Offer::Taken
    }

    fn go(&mut self, mut run: Run, grant: Grant, running: &Running) {
        self.queues.advance(run.tenant(), running);
        match run.go(grant, &self.waker) {
            Ok(()) => self.lanes.add(run),
            Err(error) => self.end(run, Err(error)),
        }
    }
}

pub fn overloaded(wait: Duration) -> Error {
    let detail = format!(
        "the device is overloaded: a wait of {wait:.0?} leaves too little of the job's timeout"
    );
    Error::new(Code::Overloaded, detail)
}
