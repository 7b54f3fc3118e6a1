//! A device, and the thread that keeps a sidecar running for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwapOption, Guard};
use tokio::sync::watch;
use wavegate_protocol::{DeviceInfo, Pulse, Setup};
use wavegate_wave::{Code, Error, Result};

use super::annex::Annexes;
use super::link::Link;
use super::port::Port;
use super::sidecar::Sidecar;

/// The pause before a restart doubles between these, until a sidecar outlives the longer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Device {
    pub info: DeviceInfo,
    pub(super) setup: Setup,
    pub(super) ports: Arc<[Port]>,
    pub(super) annexes: Annexes,
    supervised: Once,
    restarts: AtomicU64,
    running: ArcSwapOption<Sidecar>,
    /// Why the last start failed, if it did. It is sent again after every start.
    failure: watch::Sender<Option<String>>,
}

impl Device {
    pub(super) fn new(
        info: DeviceInfo,
        setup: Setup,
        ports: Arc<[Port]>,
        annexes: Annexes,
    ) -> Self {
        let (restarts, running, failure) = Default::default();
        Self { info, setup, ports, annexes, supervised: Once::new(), restarts, running, failure }
    }

    pub fn budget_bytes(&self) -> u64 {
        self.setup.budget_bytes
    }

    pub fn is_ready(&self) -> bool {
        self.running().as_ref().is_some_and(|sidecar| sidecar.vitals.is_responsive())
    }

    /// How often its main sidecar has ended.
    pub fn restarts(&self) -> u64 {
        self.restarts.load(Relaxed)
    }

    /// The waves that its main sidecar has.
    pub fn in_flight(&self) -> usize {
        self.running().iter().flat_map(|sidecar| &sidecar.links).map(Link::in_flight).sum()
    }

    /// What that last said of its memory.
    pub fn pulse(&self) -> Pulse {
        self.running().as_ref().map(|sidecar| sidecar.vitals.last()).unwrap_or_default()
    }

    pub(super) fn running(&self) -> Guard<Option<Arc<Sidecar>>> {
        self.running.load()
    }

    /// Returns once a sidecar is running, or has failed to start.
    pub async fn start(self: &Arc<Self>) {
        _ = self.sidecar().await;
    }

    pub(super) async fn sidecar(self: &Arc<Self>) -> Result<Arc<Sidecar>> {
        if let Some(sidecar) = self.running.load_full() {
            return Ok(sidecar);
        }
        let mut starts = self.failure.subscribe();
        self.supervised.call_once(|| {
            let device = self.clone();
            std::thread::spawn(move || device.supervise());
        });
        loop {
            if let Some(sidecar) = self.running.load_full() {
                return Ok(sidecar);
            } else if let Some(cause) = &*starts.borrow() {
                let detail = format!("{} cannot start: {cause}", self.info.id);
                return Err(Error::new(Code::DeviceFailed, detail));
            }
            _ = starts.changed().await;
        }
    }

    fn supervise(&self) -> ! {
        let (device, mut pause) = (self.info.id, SHORTEST_PAUSE);
        let mut earlier = None::<Arc<Sidecar>>;
        loop {
            let setup = Setup { withheld_bytes: self.annexes.lent_bytes(), ..self.setup.clone() };
            match Sidecar::start(&setup, &self.ports) {
                Ok((sidecar, mut child)) => {
                    let started = Instant::now();
                    if let Some(earlier) = earlier.replace(sidecar.clone()) {
                        sidecar.estate.succeed(&earlier.estate);
                    }
                    self.running.store(Some(sidecar.clone()));
                    self.failure.send_replace(None);
                    sidecar.take_replies(|_| self.annexes.retire_idle());
                    self.running.store(None);
                    self.restarts.fetch_add(1, Relaxed);
                    // Only its exit proves that the device has stopped using what it was given.
                    let status = child.end();
                    tracing::warn!(%device, status, "a sidecar ended, and is being replaced");
                    sidecar.close();
                    if started.elapsed() > LONGEST_PAUSE {
                        pause = SHORTEST_PAUSE;
                    }
                }
                Err(error) => {
                    if self.failure.send_replace(Some(error.to_string())).is_none() {
                        tracing::error!(%device, %error, "a sidecar cannot start");
                    }
                }
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
