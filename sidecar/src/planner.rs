//! Chooses among a plan's routes: what is feasible, then what is cheapest.
//!
//! A plan starts on the route that answers soonest, compilation included. Once it is hot, the
//! routes whose estimates come near the best are built in the background and tried on real runs,
//! and it moves to one that measures clearly faster.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use wavegate_device::{Offer, Route};
use wavegate_protocol::{Candidate, Candidates, Considered, DeviceId};
use wavegate_wave::{Code, Error, Result};

use crate::background::Background;

/// A route is tried if its cost is at most this many times the best.
const CONTENDER_FACTOR: u64 = 2;
/// A plan is hot after this many runs, or from its first if that takes `HOT_RUN`.
const HOT_RUNS: u64 = 2;
const HOT_RUN: Duration = Duration::from_micros(500);
/// A trial is this many runs, or two if they take `TRIAL_TIME`. The first is always slow.
const TRIAL_RUNS: u32 = 8;
const TRIAL_TIME: Duration = Duration::from_millis(50);
/// A challenger must cost less than this many hundredths of the incumbent.
const HYSTERESIS_PERCENT: u64 = 95;
/// Trials may have met a busy device, so they are repeated after this many runs, then ever rarer.
const FIRST_REVIEW_RUNS: u64 = 256;

pub struct Planner {
    /// The feasible routes, by rising estimate.
    routes: Vec<Arc<Built>>,
    refused: Vec<(Candidate, String)>,
    history: Mutex<History>,
}

struct Built {
    route: Arc<dyn Route>,
    estimate_ns: u64,
    outcome: OnceLock<Result<()>>,
}

impl Built {
    fn build(&self) -> Result<()> {
        let build = || {
            let outcome = self.route.build().map_err(crate::survive);
            outcome.inspect_err(|error| tracing::warn!(%error, "a route could not be built"))
        };
        self.outcome.get_or_init(build).clone()
    }

    fn is_ready(&self) -> bool {
        matches!(self.outcome.get(), Some(Ok(())))
    }
}

struct History {
    current: usize,
    runs: u64,
    review_at_runs: u64,
    builds_started: bool,
    trials: Vec<Trial>,
}

#[derive(Clone, Copy, Default)]
struct Trial {
    runs: u32,
    total: Duration,
    /// The fastest run, since noise only ever adds time.
    best_ns: Option<u64>,
}

impl Trial {
    fn is_over(&self) -> bool {
        self.runs >= TRIAL_RUNS || self.runs >= 2 && self.total >= TRIAL_TIME
    }

    fn measured_ns(&self) -> Option<u64> {
        self.best_ns.filter(|_| self.runs >= 2)
    }
}

impl Planner {
    /// `fits` says whether a frame of so many bytes is allowed.
    pub fn new(
        offer: Offer,
        pinned: Option<Candidate>,
        device: DeviceId,
        fits: impl Fn(u64) -> Result<()>,
    ) -> Result<Self> {
        fits(0)?;
        let Offer { mut routes, mut refused } = offer;
        let mut refuse = |route: &dyn Route, reason: &str| {
            refused
                .extend(route.candidates().iter().map(|candidate| (candidate, reason.to_owned())));
        };
        if let Some(pinned) = pinned {
            for route in routes.extract_if(.., |route| !route.candidates().contains(pinned)) {
                refuse(&*route, &format!("the job pins {pinned}"));
            }
        }
        let Some(smallest) = routes.iter().map(|route| route.frame_bytes()).min() else {
            return Err(no_route(&refused, pinned, device));
        };
        fits(smallest)?;
        routes.retain(|route| {
            fits(route.frame_bytes()).inspect_err(|error| refuse(&**route, &error.detail)).is_ok()
        });

        let built = |route: Arc<dyn Route>| {
            let estimate_ns = route.estimate().as_nanos().min(u128::from(u64::MAX >> 16)) as u64;
            Arc::new(Built { route, estimate_ns, outcome: OnceLock::new() })
        };
        let mut routes: Vec<_> = routes.into_iter().map(built).collect();
        routes.sort_by_key(|built| built.estimate_ns);
        let trials = vec![Trial::default(); routes.len()];
        let history = History {
            current: 0,
            runs: 0,
            review_at_runs: FIRST_REVIEW_RUNS,
            builds_started: false,
            trials,
        };
        Ok(Self { routes, refused, history: Mutex::new(history) })
    }

    pub fn route(&self, index: usize) -> &dyn Route {
        &*self.routes[index].route
    }

    pub fn runs(&self) -> u64 {
        self.history.lock().runs
    }

    pub fn current(&self) -> usize {
        self.history.lock().current
    }

    /// The route that would answer soonest from now, and in how many nanoseconds.
    pub fn quickest(&self) -> (usize, u64) {
        let costs = (0..self.routes.len()).map(|index| (index, self.first_ns(index)));
        costs.min_by_key(|&(_, cost)| cost).expect("a planner has a route")
    }

    fn first_ns(&self, index: usize) -> u64 {
        let built = &self.routes[index];
        let preparation = if built.is_ready() { Duration::ZERO } else { built.route.preparation() };
        built.estimate_ns + preparation.as_nanos() as u64
    }

    /// Builds the first route for a plan that a job is waiting for.
    pub fn build_quickest(&self) -> Result<()> {
        let mut order: Vec<_> = (0..self.routes.len()).collect();
        order.sort_by_cached_key(|&index| self.first_ns(index));
        self.start_on(order)
    }

    /// Builds the first route for a plan that no job is waiting for.
    pub fn build_best(&self) -> Result<()> {
        self.start_on(0..self.routes.len())
    }

    /// Starts on the first of these routes that builds.
    fn start_on(&self, order: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut outcome = Ok(());
        for index in order {
            outcome = self.routes[index].build();
            if outcome.is_ok() {
                self.history.lock().current = index;
                break;
            }
        }
        outcome
    }

    fn contenders(&self) -> impl Iterator<Item = (usize, &Arc<Built>)> {
        let bound_ns = self.routes[0].estimate_ns * CONTENDER_FACTOR;
        self.routes.iter().enumerate().take_while(move |(_, built)| built.estimate_ns <= bound_ns)
    }

    /// The built route that the next run should take.
    pub fn choose(&self, background: &Background, tenant: u64) -> usize {
        let mut history = self.history.lock();
        let is_long = self.routes[history.current].estimate_ns >= HOT_RUN.as_nanos() as u64;
        if !history.builds_started && (history.runs >= HOT_RUNS || is_long) {
            history.builds_started = true;
            for (_, built) in self.contenders() {
                // A plan that is released meanwhile is not worth compiling for.
                let built = Arc::downgrade(built);
                background.spawn(tenant, move || _ = built.upgrade().map(|built| built.build()));
            }
        }
        let mut untried = self
            .contenders()
            .filter(|(index, built)| built.is_ready() && !history.trials[*index].is_over());
        untried.next().map_or(history.current, |(index, _)| index)
    }

    /// Takes in how long a run took, from binding to completion.
    pub fn record(&self, index: usize, elapsed: Duration) {
        let history = &mut *self.history.lock();
        history.runs += 1;
        let elapsed_ns = elapsed.as_nanos() as u64;
        let trial = &mut history.trials[index];
        trial.runs = trial.runs.saturating_add(1);
        trial.total += elapsed;
        trial.best_ns = Some(trial.best_ns.map_or(elapsed_ns, |best| best.min(elapsed_ns)));

        let (challenger_ns, incumbent_ns) =
            (self.cost_ns(history, index), self.cost_ns(history, history.current));
        let incumbent_is_measured = history.trials[history.current].measured_ns().is_some();
        let is_faster = challenger_ns * 100 < incumbent_ns * HYSTERESIS_PERCENT;
        if history.trials[index].is_over() && (is_faster || !incumbent_is_measured) {
            history.current = index;
        }
        if history.runs == history.review_at_runs {
            history.review_at_runs *= 8;
            for (index, trial) in history.trials.iter_mut().enumerate() {
                if index != history.current
                    && trial.best_ns.is_some_and(|best| best <= incumbent_ns * CONTENDER_FACTOR)
                {
                    *trial = Trial::default();
                }
            }
        }
    }

    fn cost_ns(&self, history: &History, index: usize) -> u64 {
        history.trials[index].measured_ns().unwrap_or(self.routes[index].estimate_ns)
    }

    pub fn cost(&self, index: usize) -> Duration {
        Duration::from_nanos(self.cost_ns(&self.history.lock(), index))
    }

    pub fn has_measured(&self, index: usize) -> bool {
        self.history.lock().trials[index].measured_ns().is_some()
    }

    pub fn is_measured(&self) -> bool {
        self.history.lock().trials.iter().any(|trial| trial.measured_ns().is_some())
    }

    /// What a run costs on the best route, built or not.
    pub fn run_ns(&self) -> u64 {
        let history = self.history.lock();
        let current_ns = self.cost_ns(&history, history.current);
        self.contenders().map(|(index, _)| self.cost_ns(&history, index)).fold(current_ns, u64::min)
    }

    pub fn considered(&self, candidates: Candidates) -> Vec<Considered> {
        let history = self.history.lock();
        candidates.iter().map(|candidate| self.consider(&history, candidate)).collect()
    }

    fn consider(&self, history: &History, candidate: Candidate) -> Considered {
        let serves = |&index: &usize| self.route(index).candidates().contains(candidate);
        let serving = (0..self.routes.len()).filter(serves);
        let failure = |index: usize| self.routes[index].outcome.get()?.as_ref().err();
        let usable = serving.clone().filter(|&index| failure(index).is_none());
        if let Some(best) = usable.min_by_key(|&index| self.cost_ns(history, index)) {
            let measured = history.trials[best].measured_ns().is_some();
            return Considered { candidate, cost: Ok(self.cost_ns(history, best)), measured };
        }
        let failed = serving.rev().find_map(failure).map(|error| error.detail.as_str());
        let reason = failed.or(refusal(&self.refused, candidate)).unwrap_or("no route uses it");
        Considered { candidate, cost: Err(reason.into()), measured: false }
    }
}

fn refusal(refused: &[(Candidate, String)], wanted: Candidate) -> Option<&str> {
    refused.iter().find(|(candidate, _)| *candidate == wanted).map(|(_, reason)| reason.as_str())
}

fn no_route(refused: &[(Candidate, String)], pinned: Option<Candidate>, device: DeviceId) -> Error {
    // Fusion serves the most waves, so its reason is the nearest to the cause.
    let reason = refusal(refused, pinned.unwrap_or(Candidate::ProviderFusion));
    let first = refused.first().map(|(_, reason)| reason.as_str());
    let reason = reason.or(first).unwrap_or("it has no route");
    let (code, field, what) = match pinned {
        Some(pinned) => (Code::CandidateUnavailable, "candidate", format!("{pinned} on {device}")),
        None => (Code::DeviceUnavailable, "device", device.to_string()),
    };
    Error::new(code, format!("{what} cannot run this wave: {reason}")).within(field)
}
