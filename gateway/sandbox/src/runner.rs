//! Runs the built-in guest, with the making and resetting of its instances off the request's path.
//!
//! While one job waits for its device, the worker has nothing to do. It then resets the last job's
//! instance and makes the next one's. Each instance still serves one job only.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use wasmtime::Engine;

use crate::instance::Instance;
use crate::{Guest, Host, Limits, Outcome};

/// The pool's slots that its [`Standby`] has, and no job holds.
pub const RUNNER_SLOTS: u32 = 2;

pub struct Runner {
    pub guest: Guest,
    engine: Engine,
    standby: Mutex<Standby>,
}

#[derive(Default)]
struct Standby {
    fresh: Option<Instance>,
    spent: Option<Instance>,
}

impl Runner {
    pub fn new(engine: &Engine) -> wasmtime::Result<Self> {
        Ok(Self {
            guest: Guest::runner(engine)?,
            engine: engine.clone(),
            standby: Mutex::default(),
        })
    }

    /// The outcome and the computing time of a job that holds a slot. The runner's own work is
    /// bounded by a wave's ports, so it is neither interrupted nor moved to another thread.
    pub async fn run(
        &self,
        host: Box<dyn Host>,
        limits: Limits,
    ) -> (Outcome<Box<dyn Host>>, Duration) {
        let fresh = self.standby.lock().fresh.take();
        let mut instance = fresh.unwrap_or_else(|| Instance::new(&self.engine));
        let mut run = Box::pin(instance.run(&self.guest, host, limits));
        let mut busy = Duration::ZERO;
        let outcome = poll_fn(|context| {
            let started = Instant::now();
            let progress = run.as_mut().poll(context);
            busy += started.elapsed();
            if progress.is_pending() {
                self.refill(limits.memory_bytes);
            }
            progress
        })
        .await;
        drop(run);
        self.standby.lock().spent = Some(instance);
        (outcome, busy)
    }

    fn refill(&self, memory_bytes: usize) {
        let mut standby = self.standby.lock();
        standby.spent = None;
        if standby.fresh.is_none() {
            let mut instance = Instance::new(&self.engine);
            // If this fails, the next job makes its own instance and reports the cause.
            if let Some(Ok(())) = instance.prepare(&self.guest, memory_bytes).now_or_never() {
                standby.fresh = Some(instance);
            }
        }
    }
}
