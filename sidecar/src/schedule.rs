//! The dispatcher's choice of what goes on the device next.

use std::time::{Duration, Instant};

use wavegate_device::Urgency;
use wavegate_device::gap::GAPS;
use wavegate_protocol::Duty;
use wavegate_wave::{Code, Error, limits};

use crate::batch;
use crate::dispatch::Dispatcher;
use crate::queue::{Claim, Running};
use crate::reservation::Reservation;
use crate::run::{Grant, Run};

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
        if self.queues.is_empty() || !self.lanes.has_room(now) {
            return false;
        }
        let slices = self.lanes.runs.iter().filter_map(|run| Some((run.tenant(), run.age(now)?)));
        let (mut running, mut turn) = (self.queues.running(slices), None);
        while let Some(next @ (served, tenant)) = self.queues.next(turn) {
            turn = Some(next);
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
        let Some(quota_left_bytes) = self.lanes.allowance(&jobs[0], &waiting.paused) else {
            return Offer::Passed;
        };
        if jobs[0].is_too_late(now) {
            let job = self.queues.remove(tenant, line, &[0]).remove(0);
            self.refuse(job.origin, overloaded(now - job.queued_at));
            return Offer::Taken;
        }
        let (plan, positions) = batch::select(self.state, jobs);
        let route = plan.planner.choose(&self.state.background, tenant);
        if plan.reserved_bytes(route) > quota_left_bytes {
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

    /// Stops the runs whose slices do not end while others want the device. Some may only be
    /// waiting behind the one that is to blame, and their waves come back after one run.
    pub fn evict_long_work(&mut self, now: Instant) {
        for run in &mut self.lanes.runs {
            if run.age(now).is_some_and(|age| age > run.patience(self.state))
                && run.may_move()
                && !run.is_stopped()
                && (self.queues.has_neighbour(run.tenant(), now) || GAPS.is_wanted())
            {
                run.evict_as_long_work();
            }
        }
    }
}

pub fn overloaded(wait: Duration) -> Error {
    let detail = format!(
        "the device is overloaded: a wait of {wait:.0?} leaves too little of the job's timeout"
    );
    Error::new(Code::Overloaded, detail)
}
