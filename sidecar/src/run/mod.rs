//! One dispatch, through its seven stages. Only a [`Reservation`] can become a [`Run`], and a run
//! gives its memory back only when the device has finished with it.

mod finish;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use wavegate_device::gap::LongSlice;
use wavegate_device::{Armed, Bindings, Finished, Memory, Pause, Source, Urgency};
use wavegate_protocol::{DeviceTime, GraphUpdate, HostStages};
use wavegate_wave::{Code, Error, Result, limits};

use crate::job::{Job, JobInput, Origin};
use crate::plan::Plan;
use crate::reservation::{self, Backing, Reservation};
use crate::state::State;
use crate::{failed, survive};

pub struct Run {
    pub jobs: Vec<Job>,
    pub plan: Arc<Plan>,
    pub lane: Option<usize>,
    pub urgency: Urgency,
    first_urgency: Urgency,
    /// When its present slice, pause or fetch began.
    pub since: Instant,
    /// How long that slice was asked to be.
    pub slice: Duration,
    pub armed: Armed,
    pub expected: Duration,
    /// Its workgroups have proved to hold the device for long.
    pub is_long_work: bool,
    phase: Phase,
    /// When it first had a lane, and how long it has had one in its earlier slices.
    launched: Option<Instant>,
    busy: Duration,
    /// The device time that its tenant has been charged for.
    charged: DeviceTime,
    route: usize,
    backing: Backing,
    stages: HostStages,
    graph_update: Option<GraphUpdate>,
    stopped_at: Option<Instant>,
}

enum Phase {
    /// A thread is bringing its tensors to the device.
    Fetching(Receiver<Result<()>>),
    Waiting,
    OnDevice {
        _gap: Option<LongSlice>,
    },
}

/// A run's turn on the device.
pub struct Grant {
    pub lane: usize,
    pub urgency: Urgency,
    pub slice: Duration,
    pub long_slice: Option<LongSlice>,
}

pub enum Event {
    /// It needs a turn to go on.
    Paused(Pause),
    Ended(Result<Finished>),
}

/// Jobs that did not get as far as the device, and why.
pub type NotSubmitted = (Vec<Job>, Error);

struct Stopwatch(Instant);

impl Stopwatch {
    fn lap_ns(&mut self) -> u64 {
        let previous = std::mem::replace(&mut self.0, Instant::now());
        (self.0 - previous).as_nanos() as u64
    }
}

impl Run {
    /// Gives `jobs` their memory, and begins to fetch what is away. Reserving began at `started`.
    pub fn new(
        state: &Arc<State>,
        reservation: Reservation,
        jobs: Vec<Job>,
        urgency: Urgency,
        started: Instant,
    ) -> Result<Self, NotSubmitted> {
        let mut watch = Stopwatch(started);
        let contract_validate_and_reserve = watch.lap_ns();
        let (plan, route) = (reservation.plan.clone(), reservation.route);
        let backed = reservation.back(state, &jobs[0]).and_then(|backing| {
            let phase = fetch(state, &plan, &jobs[0], &backing)?;
            Ok((backing, phase))
        });
        let (backing, phase) = match backed {
            Ok(backed) => backed,
            Err(error) => return Err((jobs, error)),
        };
        let stages = HostStages {
            contract_validate_and_reserve,
            backing_and_input_encode: watch.lap_ns(),
            ..HostStages::default()
        };
        Ok(Self {
            expected: Duration::from_nanos(plan.planner.run_ns()),
            jobs,
            plan,
            lane: None,
            urgency,
            first_urgency: urgency,
            since: started,
            slice: Duration::ZERO,
            armed: Armed::Wakes,
            is_long_work: false,
            phase,
            launched: None,
            busy: Duration::ZERO,
            charged: DeviceTime::default(),
            route,
            backing,
            stages,
            graph_update: None,
            stopped_at: None,
        })
    }

    /// Puts its next slice on the device. After an error nothing of it is there.
    pub fn go(&mut self, grant: Grant, waker: &Waker) -> Result<()> {
        (self.urgency, self.slice, self.since) = (grant.urgency, grant.slice, Instant::now());
        self.backing.frame.frame.pace(grant.slice);
        match self.launched {
            Some(_) => self.backing.frame.frame.resume(grant.lane),
            None => self.launch(grant.lane, waker),
        }
        .map_err(survive)?;
        (self.lane, self.phase) = (Some(grant.lane), Phase::OnDevice { _gap: grant.long_slice });
        Ok(())
    }

    fn launch(&mut self, lane: usize, waker: &Waker) -> wavegate_device::Result<()> {
        let mut watch = Stopwatch(*self.launched.insert(self.since));
        self.bind()?;
        let (stages, frame) = (&mut self.stages, &mut self.backing.frame.frame);
        stages.backing_and_input_encode += watch.lap_ns();
        self.graph_update = frame.encode()?;
        stages.provider_node_encode = watch.lap_ns();

        let mut enclosing = Stopwatch(watch.0);
        self.lane = Some(lane);
        stages.lane_reserve = watch.lap_ns();
        frame.submit(lane)?;
        stages.device_runtime_submit = watch.lap_ns();
        // The work is on the device now, so no failure can mean that it was not submitted.
        self.armed = frame.arm(waker).unwrap_or_else(|error| crate::exit(&error.to_string()));
        stages.completion_arm = watch.lap_ns();
        stages.lane_reserve_submit_and_arm = enclosing.lap_ns();
        Ok(())
    }

    fn bind(&mut self) -> wavegate_device::Result<()> {
        let first = &self.jobs[0];
        let pieces = |index: usize| -> SmallVec<[&[u8]; 1]> {
            let jobs = if first.is_batched(index) { &self.jobs[..] } else { &self.jobs[..1] };
            let staged = jobs.iter().filter_map(|job| match job.inputs[index] {
                JobInput::Staged(bytes) => Some(bytes),
                JobInput::Resident(_) => None,
            });
            staged.collect()
        };
        let pieces: SmallVec<[_; 4]> = (0..first.inputs.len()).map(pieces).collect();
        let Backing { frame, operands: pins, outputs } = &mut self.backing;
        let mut residents =
            pins.iter().map(|pin| Source::Resident(pin.memory().expect("it has been fetched")));
        let inputs = first.inputs.iter().zip(&pieces).filter_map(|(input, pieces)| match input {
            JobInput::Staged(_) => Some(Source::Host(pieces)),
            JobInput::Resident(_) => residents.next(),
        });
        let mut operands: SmallVec<[_; 16]> = inputs.collect();
        operands.extend(residents);
        let mut outputs: SmallVec<[Option<Arc<dyn Memory>>; 4]> =
            outputs.iter().map(|output| output.as_ref()?.1.memory().cloned()).collect();
        outputs.resize(self.plan.contract.program().outputs.len(), None);
        let profile = self.jobs.iter().any(|job| job.explain);
        frame.frame.bind(Bindings { operands: &operands, outputs: &outputs, profile })
    }

    pub fn tenant(&self) -> u64 {
        self.plan.spec.share.tenant
    }

    pub fn rows(&self) -> usize {
        self.jobs.iter().map(Job::rows).sum()
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.plan.reserved_bytes(self.route)
    }

    pub fn is_fetching(&self) -> bool {
        matches!(self.phase, Phase::Fetching(_))
    }

    /// How long its present slice has been on the device.
    pub fn age(&self, now: Instant) -> Option<Duration> {
        matches!(self.phase, Phase::OnDevice { .. }).then(|| now - self.since)
    }

    /// The same, without what the host took to hand it over.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        let stages = &self.stages;
        let host_ns = stages.backing_and_input_encode
            + stages.provider_node_encode
            + stages.lane_reserve_submit_and_arm;
        self.age(now)?.checked_sub(Duration::from_nanos(host_ns))
    }

    pub fn is_measured(&self) -> bool {
        self.plan.planner.has_measured(self.route)
    }

    pub fn is_young(&self, now: Instant) -> bool {
        self.age(now).is_some_and(|age| age < limits::LONG_RUN)
    }

    /// Unlike a run that has been paused, which may go on for any time.
    pub fn frees_memory_soon(&self, now: Instant) -> bool {
        self.is_young(now) && self.busy < limits::LONG_RUN
    }

    /// The urgency of its next slice.
    pub fn next_urgency(&self) -> Urgency {
        self.urgency.max(Urgency::of(Duration::from_nanos(self.charged.ns)))
    }

    /// The device time of the slice that `event` ends.
    pub fn take_time(&mut self, event: &Event) -> Duration {
        let total = match event {
            Event::Paused(Pause { device_time, .. })
            | Event::Ended(Ok(Finished { device_time, .. })) => self.charged.max(*device_time),
            Event::Ended(Err(_)) => self.charged,
        };
        Duration::from_nanos(total.ns - std::mem::replace(&mut self.charged, total).ns)
    }

    /// What it has taken by now, if its present slice has had the device all along.
    pub fn time_so_far(&self, now: Instant) -> DeviceTime {
        DeviceTime { ns: self.charged.ns + self.age(now).unwrap_or_default().as_nanos() as u64 }
    }

    pub fn device_time(&self) -> DeviceTime {
        self.charged
    }

    /// It stops once all of its jobs have been cancelled.
    pub fn cancel(&mut self, origin: Origin) {
        let Some(job) = self.jobs.iter_mut().find(|job| job.origin == origin) else { return };
        job.cancelled = true;
        if self.jobs.iter().all(|job| job.cancelled) {
            self.stop();
        }
    }

    /// How long its slice may take before that is blamed on its workgroups. A library's call
    /// is never cut, so only a tenant's kernel is expected to keep to its slice.
    pub fn patience(&self, state: &State) -> Duration {
        match self.plan.has_kernel {
            true => 4 * state.device.info().long_workgroups() + 2 * self.slice,
            false if self.could_be_unstoppable() => limits::UNSTOPPABLE_RUN,
            false => Duration::MAX,
        }
    }

    /// No estimate is so far out that a short run holds the device for seconds.
    pub fn could_be_unstoppable(&self) -> bool {
        self.expected >= limits::SHORT_RUN
    }

    pub fn has_long_workgroups(&self) -> bool {
        self.backing.frame.frame.has_long_workgroups()
    }

    /// Has the gateway run it, or at least those that follow, in the sidecar for long work.
    pub fn evict_as_long_work(&mut self) {
        self.is_long_work = true;
        if self.may_move() {
            self.stop();
        }
    }

    /// What has been overwritten cannot be read again.
    pub fn may_move(&self) -> bool {
        self.plan.spec.in_place.is_empty() && matches!(&self.jobs[..], [job] if job.may_move)
    }

    fn stop(&mut self) {
        self.stopped_at.get_or_insert_with(Instant::now);
        self.backing.frame.frame.stop();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    /// Whether it is inside one kernel so long that only the sidecar's exit will stop it.
    pub fn is_stuck(&self, now: Instant) -> bool {
        self.age(now).is_some() && self.stopped_at.is_some_and(|at| now - at > limits::STOP_TIME)
    }

    pub fn poll(&mut self) -> Option<Event> {
        let event = match &self.phase {
            Phase::Fetching(fetched) => match fetched.try_recv().ok()? {
                Ok(()) => Event::Paused(Pause::default()),
                Err(error) => Event::Ended(Err(error)),
            },
            Phase::Waiting if self.launched.is_none() => Event::Ended(Err(stopped())),
            Phase::Waiting | Phase::OnDevice { .. } => match self.backing.frame.frame.poll() {
                Poll::Ready(outcome) => Event::Ended(outcome.map_err(survive)),
                Poll::Pending => Event::Paused(self.backing.frame.frame.pause()?),
            },
        };
        let now = Instant::now();
        self.busy += self.age(now).unwrap_or_default();
        (self.phase, self.since) = (Phase::Waiting, now);
        Some(event)
    }
}

/// A new run's first phase. Tensors that are not on the device yet get a thread.
fn fetch(state: &Arc<State>, plan: &Plan, job: &Job, backing: &Backing) -> Result<Phase> {
    let operands = reservation::operands(plan, job).zip(&backing.operands);
    let away = operands.filter(|(_, pin)| pin.memory().is_none());
    let away: Vec<_> = away.map(|(tensor, pin)| (tensor.clone(), pin.clone())).collect();
    if away.is_empty() {
        return Ok(Phase::Waiting);
    }
    let (state, (sender, fetched)) = (state.clone(), mpsc::channel());
    let fetch = move || {
        let mut away = away.into_iter();
        let outcome =
            away.try_for_each(|(tensor, pin)| tensor.fetch(&pin, &*state.device).map(drop));
        _ = sender.send(outcome);
        state.doorbell.ring();
    };
    std::thread::Builder::new().name("fetch".into()).spawn(fetch).map_err(failed)?;
    Ok(Phase::Fetching(fetched))
}

/// What a stopped run completes with. The gateway has given it up, or will run it elsewhere.
pub fn stopped() -> Error {
    Error::new(Code::DeviceFailed, "the wave was stopped")
}
