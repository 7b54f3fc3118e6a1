//! The jobs and paused runs that wait for a lane, and whose turn it is.
//!
//! The tenant that has had least device time for its weight goes first. That alone would not give
//! shares, since several runs are on the device at once. So a tenant also waits while it is well
//! ahead of another that is running. A device is never left idle for fairness.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use smallvec::SmallVec;
use wavegate_protocol::Share;
use wavegate_wave::limits;

use crate::account::{Account, Service};
use crate::job::{Job, Origin};
use crate::line::{FamilyId, Line};
use crate::run::Run;

/// A tenant's place in the order, and its number.
pub type Turn = (Service, u64);

#[derive(Default)]
pub struct Queues {
    tenants: HashMap<u64, Tenant>,
    /// Those with something waiting.
    order: BTreeSet<Turn>,
    /// Follows the least served of the tenants that are busy.
    clock: Service,
    /// The last two tenants to have wanted the device, the latest first.
    latest: [Option<(u64, Instant)>; 2],
    /// What the waiting jobs are expected to take.
    backlog: Duration,
}

pub struct Tenant {
    pub account: Account,
    /// None of these is empty.
    pub lines: Vec<Line>,
    pub paused: Vec<Run>,
}

/// A position in a tenant's `lines` or `paused`.
#[derive(Clone, Copy)]
pub enum Claim {
    Line(usize),
    Paused(usize),
}

/// The tenants that are on the device, with what each has had by now.
pub struct Running {
    turns: SmallVec<[Turn; 8]>,
    /// The least of that, and of what those have had who only wait for a lane.
    least: Service,
}

impl Running {
    pub fn add_waiting(&mut self, served: Service) {
        self.least = self.least.min(served);
    }
}

impl Tenant {
    fn turn(&self) -> Option<Turn> {
        let waits = !self.lines.is_empty() || !self.paused.is_empty();
        waits.then(|| (self.account.served(), self.account.share.tenant))
    }

    /// All that it has waiting, the oldest first.
    pub fn claims(&self) -> SmallVec<[(Instant, Claim); 4]> {
        let lines = self.lines.iter().enumerate();
        let lines = lines.map(|(at, line)| (line.jobs[0].queued_at, Claim::Line(at)));
        let paused = self.paused.iter().enumerate().map(|(at, run)| (run.since, Claim::Paused(at)));
        let mut claims: SmallVec<_> = lines.chain(paused).collect();
        claims.sort_unstable_by_key(|&(since, _)| since);
        claims
    }

    fn line(&mut self, family: FamilyId) -> &mut Line {
        let known = self.lines.iter().position(|line| line.family == family);
        let at = known.unwrap_or_else(|| {
            self.lines.push(Line::new(family));
            self.lines.len() - 1
        });
        &mut self.lines[at]
    }
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn backlog(&self) -> Duration {
        self.backlog
    }

    pub fn tenant(&self, number: u64) -> &Tenant {
        &self.tenants[&number]
    }

    pub fn paused(&self) -> impl Iterator<Item = &Run> {
        self.order.iter().flat_map(|&(_, number)| &self.tenant(number).paused)
    }

    /// Changes a known tenant, and keeps its place in the order true.
    fn change<T>(&mut self, number: u64, change: impl FnOnce(&mut Tenant) -> T) -> T {
        let tenant = self.tenants.get_mut(&number).expect("a tenant with work has an account");
        let before = tenant.turn();
        if before.is_none() {
            tenant.account.catch_up(self.clock);
        }
        let changed = change(tenant);
        tenant.lines.retain(|line| !line.jobs.is_empty());
        if before != tenant.turn() {
            before.inspect(|before| _ = self.order.remove(before));
            self.order.extend(tenant.turn());
        }
        changed
    }

    pub fn enrol(&mut self, share: Share) {
        let new = || Tenant { account: Account::new(share), lines: vec![], paused: vec![] };
        self.tenants.entry(share.tenant).or_insert_with(new).account.share = share;
    }

    /// Fails with how long the job would wait, if that would be most of the time that it has.
    pub fn push(&mut self, job: Job) -> Result<(), Duration> {
        let (share, now) = (job.prepared.plan.spec.share, job.queued_at);
        self.note(share.tenant, now);
        self.enrol(share);
        let backlog = job.backlog;
        self.change(share.tenant, |tenant| {
            let line = tenant.line(Arc::as_ptr(&job.prepared.family));
            let wait = line.wait(now).filter(|&wait| wait > (job.deadline - now) / 4 * 3);
            wait.map_or(Ok(()), Err).map(|()| line.jobs.push_back(job))
        })?;
        self.backlog += backlog;
        Ok(())
    }

    /// Puts a job back at the head of its line.
    pub fn push_front(&mut self, job: Job) {
        self.backlog += job.backlog;
        self.change(job.prepared.plan.spec.share.tenant, |tenant| {
            tenant.line(Arc::as_ptr(&job.prepared.family)).jobs.push_front(job);
        });
    }

    pub fn pause(&mut self, run: Run) {
        self.note(run.tenant(), run.since);
        self.change(run.tenant(), |tenant| tenant.paused.push(run));
    }

    /// Removes the jobs at these ascending positions of a line.
    pub fn remove(&mut self, number: u64, line: usize, positions: &[usize]) -> Vec<Job> {
        let jobs = self.change(number, |tenant| tenant.lines[line].remove(positions));
        self.backlog -= jobs.iter().map(|job| job.backlog).sum();
        jobs
    }

    /// The same, for jobs that are about to run.
    pub fn take(
        &mut self,
        number: u64,
        line: usize,
        positions: &[usize],
        now: Instant,
    ) -> Vec<Job> {
        self.change(number, |tenant| tenant.lines[line].count_run(positions.len(), now));
        self.remove(number, line, positions)
    }

    pub fn take_paused(&mut self, number: u64, at: usize) -> Run {
        self.change(number, |tenant| tenant.paused.swap_remove(at))
    }

    /// Where a job waits, and its position in that line or run.
    pub fn find(&self, number: u64, origin: Origin) -> Option<(Claim, usize)> {
        let (tenant, is_it) = (self.tenants.get(&number)?, |job: &Job| job.origin == origin);
        let lines = tenant.lines.iter().enumerate();
        let lines = lines.map(|(at, line)| (Claim::Line(at), line.jobs.iter().position(is_it)));
        let paused = tenant.paused.iter().enumerate();
        let paused = paused.map(|(at, run)| (Claim::Paused(at), run.jobs.iter().position(is_it)));
        lines.chain(paused).find_map(|(claim, position)| Some((claim, position?)))
    }

    /// The waiting tenant that comes after `turn`, or else the first.
    pub fn next(&self, turn: Option<Turn>) -> Option<Turn> {
        self.order.range((turn.map_or(Unbounded, Excluded), Unbounded)).next().copied()
    }

    /// `slices` gives the tenant and the age of each slice on the device.
    pub fn running(&self, slices: impl Iterator<Item = (u64, Duration)>) -> Running {
        let mut running = SmallVec::<[Turn; 8]>::new();
        for (number, age) in slices {
            let account = &self.tenant(number).account;
            match running.iter_mut().find(|(_, other)| *other == number) {
                Some((served, _)) => *served += account.weigh(age),
                None => running.push((account.served() + account.weigh(age), number)),
            }
        }
        let least = running.iter().map(|&(served, _)| served).min().unwrap_or(Service::MAX);
        Running { turns: running, least }
    }

    /// Whether its quota and its share let a tenant have more of the device now.
    pub fn may_run(&self, number: u64, running: &Running, now: Instant) -> bool {
        let account = &self.tenant(number).account;
        let own = running.turns.iter().find(|(_, other)| *other == number);
        let served = own.map_or(account.served(), |&(served, _)| served);
        // What the other has saved up puts it first in the order, but holds nobody back.
        let is_near = |&(others, other): &Turn| {
            other == number || {
                let credit = self.tenant(other).account.weigh(limits::FAIR_CREDIT);
                served <= others + credit + account.weigh(limits::FAIR_LEAD)
            }
        };
        !account.is_over_quota(now) && running.turns.iter().all(is_near)
    }

    /// Notes that a tenant has been given a turn beside those that were running.
    pub fn advance(&mut self, number: u64, running: &Running) {
        let clock = self.clock;
        let served = self.change(number, |tenant| {
            tenant.account.catch_up(clock);
            tenant.account.served()
        });
        self.clock = clock.max(served.min(running.least));
    }

    pub fn amend(&mut self, number: u64, amend: impl FnOnce(&mut Account)) {
        self.change(number, |tenant| amend(&mut tenant.account));
    }

    /// Notes that a tenant wants the device.
    pub fn note(&mut self, number: u64, now: Instant) {
        if self.latest[0].is_some_and(|(latest, _)| latest != number) {
            self.latest.swap(0, 1);
        }
        self.latest[0] = Some((number, now));
    }

    /// Whether another tenant has wanted the device lately.
    pub fn has_neighbour(&self, number: u64, now: Instant) -> bool {
        let mut others = self.latest.iter().flatten().filter(|(other, _)| *other != number);
        others.any(|&(_, at)| now - at < limits::NEIGHBOUR_TIME)
    }

    /// How long a tenant's next slice should be.
    pub fn slice(&self, number: u64, now: Instant) -> Duration {
        // It is held to its quota only between slices.
        match self.tenant(number).account.would_pass_quota(limits::LONE_SLICE, now)
            || self.has_neighbour(number, now)
        {
            true => limits::SHARED_SLICE,
            false => limits::LONE_SLICE,
        }
    }

    /// Forgets the idle tenants that owe nothing.
    pub fn sweep(&mut self, has_run: impl Fn(u64) -> bool, now: Instant) {
        self.tenants.retain(|&number, tenant| {
            tenant.turn().is_some()
                || !tenant.account.is_settled(self.clock, now)
                || has_run(number)
        });
    }
}
