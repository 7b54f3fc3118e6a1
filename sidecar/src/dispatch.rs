//! The dispatch thread's loop: take orders, finish runs, start runs, send completions.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wavegate_device::Armed;
use wavegate_protocol::{Completion, DeviceTime, Order, PlanId, Report};
use wavegate_wave::{Error, Result, limits};

use crate::batch;
use crate::job::{Job, Origin};
use crate::lanes::Lanes;
use crate::link::Link;
use crate::queue::Queues;
use crate::run::{Reservation, Run, cancelled};
use crate::state::State;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

struct Dispatcher<'a> {
    state: &'a Arc<State>,
    links: Vec<Link>,
    queues: Queues,
    lanes: Lanes,
    /// What the links' gauges say of how long a new wave would wait.
    backlog: Duration,
    /// How much longer than usual to poll, after the last run that ended.
    linger: Duration,
}

/// Returns only if a ring is corrupt.
pub fn run(state: &Arc<State>) -> anyhow::Result<()> {
    // Naps while a run is polled are short, and must not be rounded up.
    rustix::thread::set_current_timer_slack(std::num::NonZero::new(1000))?;
    let mut dispatcher = Dispatcher {
        state,
        links: Vec::new(),
        queues: Queues::default(),
        lanes: Default::default(),
        backlog: Duration::ZERO,
        linger: Duration::ZERO,
    };
    let (mut busy_at, mut swept_at) = (Instant::now(), Instant::now());
    let mut may_start = false;
    loop {
        dispatcher.links.append(&mut state.new_links.lock());
        let mut busy = dispatcher.take_orders()? | dispatcher.finish_runs();
        // Completions go first: starting a run can take as long as the run.
        let flushed = dispatcher.flush();
        may_start |= busy;
        if may_start {
            may_start = dispatcher.start_run();
            busy |= may_start;
            dispatcher.publish_backlog();
        }
        let now = Instant::now();
        if now - swept_at > SWEEP_INTERVAL {
            if dispatcher.lanes.runs().any(|run| run.is_stuck(now)) {
                crate::exit("a cancelled wave has not stopped");
            }
            state.ledger.sweep();
            state.families.sweep();
            swept_at = now;
        }
        if busy {
            busy_at = now;
        } else if flushed && now - busy_at > limits::SPIN_TIME + dispatcher.linger {
            may_start = dispatcher.rest(now);
        } else {
            std::thread::yield_now();
        }
    }
}

impl Dispatcher<'_> {
    fn take_orders(&mut self) -> io::Result<bool> {
        let mut any = false;
        for link in 0..self.links.len() {
            any |= self.links[link].orders.fetch()?;
            while let Some(order) = self.links[link].orders.pop()? {
                match order {
                    Order::Cancel { ticket, plan } => self.cancel(Origin { link, ticket }, plan),
                    Order::Submit(submission) => {
                        let origin = Origin { link, ticket: submission.ticket };
                        match Job::check(self.state, &self.links[link], origin, submission) {
                            Ok(job) => self.queues.push(job),
                            Err(error) => self.complete(origin, DeviceTime::default(), Err(error)),
                        }
                    }
                }
            }
        }
        Ok(any)
    }

    fn cancel(&mut self, origin: Origin, plan: PlanId) {
        let family =
            self.state.plans.lock().get(&plan).map(|prepared| Arc::as_ptr(&prepared.family));
        if family.and_then(|family| self.queues.cancel(family, origin)).is_some() {
            return self.complete(origin, DeviceTime::default(), Err(cancelled()));
        }
        for run in self.lanes.runs_mut() {
            if let Some(job) = run.jobs.iter_mut().find(|job| job.origin == origin) {
                job.cancelled = true;
                if run.jobs.iter().all(|job| job.cancelled) {
                    run.stop();
                }
            }
        }
    }

    fn finish_runs(&mut self) -> bool {
        let mut any = false;
        while let Some((run, outcome)) = self.lanes.take_ended() {
            any = true;
            let is_polled = run.armed == Armed::Polled;
            self.linger = if is_polled { limits::linger(run.expected) } else { Duration::ZERO };
            let time =
                outcome.as_ref().map_or(DeviceTime::default(), |finished| finished.device_time);
            self.queues.charge(run.plan.spec.share, time);
            let (jobs, reports) = match outcome {
                Ok(finished) => run.finish(self.state, finished),
                Err(error) => (run.jobs, Err(error)),
            };
            match reports {
                Ok(reports) => {
                    let rows: usize = jobs.iter().map(Job::rows).sum();
                    for (job, report) in jobs.into_iter().zip(reports) {
                        let part = DeviceTime { ns: time.ns * job.rows() as u64 / rows as u64 };
                        self.complete(job.origin, part, Ok(report));
                    }
                }
                Err(error) => self.fail(jobs, time, error),
            }
        }
        any
    }

    /// A failure may be one job's doing, so the jobs of a batch go back to run one at a time.
    fn fail(&mut self, jobs: Vec<Job>, time: DeviceTime, error: Error) {
        if let [job] = &jobs[..] {
            return self.complete(job.origin, time, Err(error));
        }
        for job in jobs.into_iter().rev() {
            if job.cancelled {
                self.complete(job.origin, DeviceTime::default(), Err(cancelled()));
            } else {
                self.queues.push_front(Job { runs_alone: true, ..job });
            }
        }
    }

    fn complete(&mut self, origin: Origin, device_time: DeviceTime, outcome: Result<Report>) {
        self.links[origin.link].completions.push(&Completion {
            ticket: origin.ticket,
            device_time,
            outcome,
        });
    }

    fn flush(&mut self) -> bool {
        self.links.iter_mut().fold(true, |all, link| link.completions.flush() & all)
    }

    /// Starts the most deserving run that can start. Says whether there was one.
    fn start_run(&mut self) -> bool {
        let started = Instant::now();
        if self.queues.is_empty() || !self.lanes.has_room(started) {
            return false;
        }
        for family in self.queues.in_turn() {
            let waiting = self.queues.jobs(family);
            let Some(quota_left_bytes) = self.lanes.allowance(&waiting[0], started) else {
                continue;
            };
            let (plan, positions) = batch::select(self.state, waiting);
            let route = plan.planner.choose(&self.state.background);
            if plan.reserved_bytes(route) > quota_left_bytes {
                continue;
            }
            let Some(reservation) = Reservation::new(self.state, &plan, route) else {
                // Short runs will soon make room, and smaller waves must not take it first.
                if self.lanes.runs().any(|run| run.is_young(started)) {
                    return false;
                }
                continue;
            };
            let jobs = self.queues.take(family, &positions);
            if let Err((jobs, error)) =
                Run::start(self.state, &mut self.lanes, reservation, jobs, started)
            {
                self.fail(jobs, DeviceTime::default(), error);
            }
            return true;
        }
        false
    }

    fn publish_backlog(&mut self) {
        let backlog: Duration = self.lanes.runs().map(|run| run.expected).sum();
        // Short waves come and go too quickly to steer by, or to be worth a write to every link.
        if backlog.abs_diff(self.backlog) > limits::SHORT_RUN
            || backlog.is_zero() && !self.backlog.is_zero()
        {
            self.backlog = backlog;
            self.links
                .iter()
                .for_each(|link| link.completions.set_gauge(backlog.as_nanos() as u64));
        }
    }

    /// Sleeps for as long as the runs in flight allow. Says whether it did.
    fn rest(&self, now: Instant) -> bool {
        let polled = self.lanes.runs().filter(|run| run.armed == Armed::Polled);
        // A waiting job may be able to start as soon as a run is no longer young.
        let longest = if self.queues.is_empty() { SWEEP_INTERVAL } else { limits::LONG_RUN };
        let nap =
            polled.map(|run| nap(now - run.started, run.expected)).fold(longest, Duration::min);
        if nap.is_zero() {
            std::thread::yield_now();
            return false;
        }
        if self.links.iter().all(|link| link.orders.sleep()) {
            self.state.doorbell.wait(nap);
        }
        self.links.iter().for_each(|link| link.orders.wake());
        true
    }
}

/// How long a polled run of this age can be left, so that its end is seen within a few percent
/// of its length, and at once if it ends about when expected.
fn nap(age: Duration, expected: Duration) -> Duration {
    if age < limits::SHORT_RUN || age.abs_diff(expected) < limits::SHORT_RUN / 2 {
        return Duration::ZERO;
    }
    (age / 32).min(limits::SHORT_RUN / 4)
}
