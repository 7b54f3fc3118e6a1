use std::any::Any;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout_at;
use wasmtime::Engine;
use wasmtime::component::Linker;
use wavegate_wave::{Code, Error, Result};

use crate::guest::{self, Guest, Origin};
use crate::runner::{RUNNER_SLOTS, Runner};
use crate::standby::{self, Standby};
use crate::state::State;
use crate::threads::{Departure, Run};
use crate::ticker::Ticker;
use crate::{Host, bounds, engine, failure};

/// What one job's guest may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub deadline: Instant,
    /// For all of its memories and tables. It also bounds what one host call can carry.
    pub memory_bytes: usize,
}

/// How a run ended.
#[derive(Debug)]
pub struct Outcome<H> {
    /// The host, with every handle that the guest did not give up.
    pub host: H,
    /// The guest's result, which is valid JSON.
    pub result: Result<Option<String>>,
    /// Time spent in the guest and its host calls, less the time that it waited.
    pub guest_ns: u64,
    pub log: String,
}

/// A pool of instances. Each of the gateway's workers has its own, so that they share no lock.
pub struct Sandbox {
    engine: Engine,
    slots: Arc<Semaphore>,
    seats: Arc<Semaphore>,
    ticker: Arc<Ticker>,
    runner: Runner,
    standby: Arc<Standby>,
    /// Has all of WASI in it, so it is built when the first tenant's guest is loaded.
    linker: OnceLock<Linker<State>>,
}

impl Sandbox {
    /// A sandbox for `slots` guests at once. More wait their turn.
    ///
    /// A slot takes 4 GiB of address space and up to six mappings. Linux's defaults leave room for
    /// about 8,000 in a process.
    pub fn new(slots: usize) -> Result<Self> {
        Self::start(slots).map_err(|cause| {
            Error::new(Code::DeviceFailed, format!("the sandbox cannot start: {cause:#}"))
        })
    }

    fn start(slots: usize) -> wasmtime::Result<Self> {
        // A component fills a slot for each of its memories, and the largest must fit.
        let slots = u32::try_from(slots)?.max(bounds::MEMORIES);
        let all_slots = slots.saturating_add(RUNNER_SLOTS + bounds::STANDBY_SLOTS);
        let engine = Engine::new(&engine::config(all_slots))?;
        Ok(Self {
            slots: Arc::new(Semaphore::new(slots as usize)),
            seats: Arc::new(Semaphore::new(bounds::WORKER_SEATS)),
            ticker: Arc::new(Ticker::start(engine.clone())?),
            runner: Runner::new(&engine)?,
            standby: Standby::new(&engine),
            linker: OnceLock::new(),
            engine,
        })
    }

    /// The built-in guest, which runs the job's wave on the job's inputs.
    pub fn runner(&self) -> &Guest {
        &self.runner.guest
    }

    /// Maps a file that holds the output of [`crate::compile`].
    ///
    /// The file is native code. It must come from nowhere else, and while the guest lives it may be
    /// removed or replaced by a rename, but not written to.
    pub fn load(&self, path: &Path) -> Result<Guest> {
        self.linker().and_then(|linker| Guest::load(linker, path)).map_err(|cause| {
            let detail = format!("the compiled module cannot be loaded: {}", cause.root_cause());
            Error::new(Code::StorageFailed, detail)
        })
    }

    fn linker(&self) -> wasmtime::Result<&Linker<State>> {
        if let Some(linker) = self.linker.get() {
            return Ok(linker);
        }
        let linker = guest::linker(&self.engine, Origin::Tenant)?;
        Ok(self.linker.get_or_init(|| linker))
    }

    /// Runs one of this sandbox's guests in a fresh instance, on a tokio runtime that has timers.
    ///
    /// A tenant's guest may move to another thread, and its host with it. Dropping the future stops
    /// the guest and drops the host: at once, or within a tick if they have moved.
    pub async fn run<H: Host>(&self, guest: &Guest, host: H, limits: Limits) -> Outcome<H> {
        let Outcome { host, result, guest_ns, log } =
            self.run_boxed(guest, Box::new(host), limits).await;
        let host = (host as Box<dyn Any>).downcast().expect("the host comes back as it went in");
        Outcome { host: *host, result, guest_ns, log }
    }

    async fn run_boxed(
        &self,
        guest: &Guest,
        host: Box<dyn Host>,
        limits: Limits,
    ) -> Outcome<Box<dyn Host>> {
        let Some(slots) = self.take_slots(guest.0.slots, limits.deadline).await else {
            let result = Err(failure::deadline_exceeded("it waited for a sandbox"));
            return Outcome { host, result, guest_ns: 0, log: String::new() };
        };
        let (outcome, busy) = match guest.0.origin {
            Origin::BuiltIn => self.runner.run(host, limits).await,
            Origin::Tenant => self.run_tenants(guest.clone(), host, limits, slots).await,
        };
        Outcome { guest_ns: busy.as_nanos() as u64, ..outcome }
    }

    async fn take_slots(&self, count: u32, deadline: Instant) -> Option<OwnedSemaphorePermit> {
        if let Ok(slots) = self.slots.clone().try_acquire_many_owned(count) {
            return Some(slots);
        }
        timeout_at(deadline.into(), self.slots.clone().acquire_many_owned(count)).await.ok()?.ok()
    }

    async fn run_tenants(
        &self,
        guest: Guest,
        host: Box<dyn Host>,
        limits: Limits,
        slots: OwnedSemaphorePermit,
    ) -> (Outcome<Box<dyn Host>>, Duration) {
        let departure = Departure::default();
        let (mut instance, making_time) = self.standby.take(&guest, limits.memory_bytes);
        instance.interrupt(limits.deadline, departure.clone());
        let payer = host.payer();
        (payer.meter)(making_time);
        let run = async move {
            // Dropped in this order: the slots are free only when the instance is gone.
            let mut held = (instance, slots);
            let outcome = held.0.run(&guest, host, limits).await;
            // Resetting its memory can wait until the reply has been sent.
            standby::spawn_for(&guest, async move { drop(held) });
            outcome
        };
        let run = Run::new(run, self.ticker.clone(), self.seats.clone(), payer, limits.deadline);
        let (outcome, busy) = run.finish(&departure).await;
        (outcome, making_time + busy)
    }
}
