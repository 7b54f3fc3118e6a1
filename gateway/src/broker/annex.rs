//! A device's extra sidecars: one for long work, and tenants' own for their native kernels. Each
//! starts on demand, borrows its memory from the main sidecar's ledger, and ends when it is idle.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use wavegate_protocol::{Answer, Duty, Request, Setup, Strict};
use wavegate_wave::{Code, Error, Result, limits};

use super::Device;
use super::sidecar::{Sidecar, lost};

/// How often a full device is asked again for a loan, and how often idleness is looked for.
const LOAN_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// A tenant that waits for a place has another's sidecar retired this often.
const RETIREMENT_INTERVAL: Duration = Duration::from_millis(250);

/// `None` until the sidecar is ready or has failed.
type Started = Option<Result<Arc<Sidecar>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    LongWork,
    /// A tenant's number, and the most that its sidecar may borrow, its context included.
    Tenant {
        number: u64,
        memory_bytes: u64,
    },
}

/// An extra sidecar, which is kept running for as long as this is held.
pub struct Annex {
    occupant: Occupant,
    started: watch::Receiver<Started>,
    events: mpsc::Sender<Event>,
    used: Mutex<Instant>,
    is_doomed: AtomicBool,
    ending: OnceLock<String>,
}

enum Event {
    Wants(u64),
    End,
}

pub struct Annexes {
    open: Mutex<Vec<Arc<Annex>>>,
    /// For tenants' sidecars. One is given back only at a process's exit.
    places: Arc<Semaphore>,
    lent_bytes: AtomicU64,
    /// Held from changing `lent_bytes` until the main sidecar has agreed.
    lending: Mutex<()>,
    /// Where tenants' sidecars have their homes.
    scratch: PathBuf,
}

impl Annexes {
    pub fn new(scratch: PathBuf) -> Self {
        let (open, lent_bytes, lending) = Default::default();
        let places = Arc::new(Semaphore::new(limits::TENANT_SIDECARS));
        Self { open, places, lent_bytes, lending, scratch }
    }

    fn new_home(&self) -> io::Result<TempDir> {
        std::fs::create_dir_all(&self.scratch).and_then(|()| TempDir::new_in(&self.scratch))
    }

    pub fn lent_bytes(&self) -> u64 {
        self.lent_bytes.load(Relaxed)
    }

    /// Waits for a tenant's place. A retired sidecar ends once its wave has.
    async fn place(&self) -> OwnedSemaphorePermit {
        let mut turn = std::pin::pin!(self.places.clone().acquire_owned());
        let mut patience = Duration::ZERO;
        loop {
            if let Ok(place) = tokio::time::timeout(patience, &mut turn).await {
                return place.expect("the semaphore is never closed");
            }
            self.retire_idlest();
            patience = RETIREMENT_INTERVAL;
        }
    }

    fn retire_idlest(&self) {
        let mut open = self.open.lock();
        let tenants = (0..open.len()).filter(|&at| open[at].occupant != Occupant::LongWork);
        let idlest =
            tenants.min_by_key(|&at| (Arc::strong_count(&open[at]), *open[at].used.lock()));
        idlest.into_iter().for_each(|at| drop(open.remove(at)));
    }

    fn retire(&self, annex: &Weak<Annex>) {
        self.open.lock().retain(|open| Arc::as_ptr(open) != annex.as_ptr());
    }
}

impl Annex {
    pub async fn sidecar(&self) -> Result<Arc<Sidecar>> {
        let mut started = self.started.clone();
        let started = started.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        started.unwrap_or_else(|| Err(Error::new(Code::DeviceFailed, "a sidecar was not started")))
    }

    pub fn is_started(&self) -> bool {
        self.started.borrow().is_some()
    }

    /// How the process ended, once it has.
    pub fn ending(&self) -> &str {
        self.ending.get().map_or("", String::as_str)
    }

    /// Kills the process, whatever it is doing.
    pub fn end(&self) {
        self.is_doomed.store(true, Relaxed);
        _ = self.events.send(Event::End);
    }
}

impl Drop for Annex {
    fn drop(&mut self) {
        self.end();
    }
}

impl Device {
    /// What an extra sidecar takes of the device before it holds anything.
    pub(super) fn context_bytes(&self) -> u64 {
        let is_host = self.info.memory == "host";
        (if is_host { limits::HOST_CONTEXT_BYTES } else { limits::GPU_CONTEXT_BYTES }) as u64
    }

    /// The occupant's sidecar, which is started if it has none.
    pub(super) async fn annex(self: &Arc<Self>, occupant: Occupant) -> Result<Arc<Annex>> {
        let find = |open: &[Arc<Annex>]| {
            let annex = open
                .iter()
                .find(|annex| annex.occupant == occupant && !annex.is_doomed.load(Relaxed))?;
            *annex.used.lock() = Instant::now();
            Some(annex.clone())
        };
        if let Some(annex) = find(&self.annexes.open.lock()) {
            return Ok(annex);
        }
        let (setup, place) = match occupant {
            Occupant::LongWork => (self.annex_setup(Duty::LongWork, u64::MAX)?, None),
            Occupant::Tenant { memory_bytes, .. } => {
                (self.annex_setup(Duty::Native, memory_bytes)?, Some(self.annexes.place().await))
            }
        };
        let mut open = self.annexes.open.lock();
        if let Some(annex) = find(&open) {
            return Ok(annex);
        }
        let ((events, inbox), (start, started)) = (mpsc::channel(), watch::channel(None));
        let (used, (is_doomed, ending)) = (Mutex::new(Instant::now()), Default::default());
        let annex =
            Arc::new(Annex { occupant, started, events: events.clone(), used, is_doomed, ending });
        let keeper = Keeper {
            device: self.clone(),
            annex: Arc::downgrade(&annex),
            runtime: Handle::current(),
            start,
            inbox,
            loan_bytes: 0,
            _place: place,
        };
        let keep = move || keeper.keep(&setup, events);
        std::thread::Builder::new()
            .name("annex".into())
            .spawn(keep)
            .map_err(|_| lost(self.info.id))?;
        open.push(annex.clone());
        Ok(annex)
    }

    fn annex_setup(&self, duty: Duty, quota_bytes: u64) -> Result<Setup> {
        let (context_bytes, room) = (self.context_bytes(), self.budget_bytes().min(quota_bytes));
        let budget_bytes = room.checked_sub(context_bytes).ok_or_else(|| {
            let whose = match room == quota_bytes {
                true => "the tenant's `memory_bytes` quota is",
                false => "the device has",
            };
            let device = self.info.id;
            let detail = format!(
                "the wave needs a sidecar of its own, whose context takes {context_bytes} bytes on \
                 {device}, and {whose} {room}"
            );
            Error::new(Code::MemoryLimit, detail).within("wave")
        })?;
        Ok(Setup { budget_bytes, withheld_bytes: budget_bytes, duty, ..self.setup.clone() })
    }
}

/// The thread that an extra sidecar is a child of. It holds the loan until the process has exited.
struct Keeper {
    device: Arc<Device>,
    annex: Weak<Annex>,
    runtime: Handle,
    start: watch::Sender<Started>,
    inbox: mpsc::Receiver<Event>,
    loan_bytes: u64,
    _place: Option<OwnedSemaphorePermit>,
}

impl Keeper {
    fn keep(mut self, setup: &Setup, events: mpsc::Sender<Event>) {
        let outcome = self.run(setup, events);
        self.device.annexes.retire(&self.annex);
        if let Err(error) = outcome {
            tracing::error!(device = %setup.device, duty = %setup.duty, %error, "a sidecar cannot start");
            let (code, what) = match error.kind() {
                io::ErrorKind::Unsupported => {
                    (Code::DeviceUnavailable, "this host cannot jail native kernels")
                }
                _ => (Code::DeviceFailed, "a sidecar cannot start"),
            };
            let detail = format!("{what} on {}: {error}", setup.device);
            self.start.send_replace(Some(Err(Error::new(code, detail))));
        }
        self.set_loan(0);
    }

    fn run(&mut self, setup: &Setup, events: mpsc::Sender<Event>) -> io::Result<()> {
        while !self.set_loan(self.device.context_bytes()) {
            if let Some(Event::End) = self.next_event(LOAN_INTERVAL) {
                return Ok(());
            }
        }
        let device = self.device.clone();
        // A tenant's sidecar must not see the workers' arenas, which hold everyone's tensors.
        let is_native = setup.duty == Duty::Native;
        let ports = if is_native { &[] } else { &device.ports[..] };
        let home = is_native.then(|| device.annexes.new_home()).transpose()?;
        let setup =
            &home.as_ref().map_or_else(|| setup.clone(), |home| confined(setup, home.path()));
        let (sidecar, mut child) = Sidecar::start(setup, ports)?;
        let reader = sidecar.clone();
        std::thread::Builder::new()
            .name("annex-reader".into())
            .spawn(move || listen(&reader, &events))?;
        ports.iter().for_each(|port| port.add_annex(&sidecar));
        self.start.send_replace(Some(Ok(sidecar.clone())));
        self.serve(&sidecar);
        device.annexes.retire(&self.annex);
        // Only its exit proves that the device has stopped using what it was given.
        let status = child.end();
        tracing::debug!(device = %setup.device, duty = %setup.duty, status, "an extra sidecar ended");
        ports.iter().for_each(|port| port.remove_annex(&sidecar));
        self.annex.upgrade().iter().for_each(|annex| _ = annex.ending.set(status.clone()));
        sidecar.close();
        Ok(())
    }

    /// Lends the sidecar what it asks for, until it is to end.
    fn serve(&mut self, sidecar: &Sidecar) {
        let mut wanted = None;
        loop {
            match self.next_event(if wanted.is_some() { LOAN_INTERVAL } else { IDLE_INTERVAL }) {
                Some(Event::End) => return,
                Some(Event::Wants(bytes)) => wanted = Some(bytes),
                None => {}
            }
            let context_bytes = self.device.context_bytes();
            if let Some(bytes) = wanted.take_if(|bytes| self.set_loan(context_bytes + *bytes)) {
                sidecar.tell(Request::Withhold(sidecar.budget_bytes - bytes));
            }
        }
    }

    /// Also retires the sidecar if it has been idle for long, which makes the next event its end.
    fn next_event(&self, patience: Duration) -> Option<Event> {
        let mut open = self.device.annexes.open.lock();
        if let Some(at) = open.iter().position(|open| Arc::as_ptr(open) == self.annex.as_ptr()) {
            if Arc::strong_count(&open[at]) > 1 {
                *open[at].used.lock() = Instant::now();
            } else if open[at].used.lock().elapsed() > limits::ANNEX_IDLE_TIME {
                open.remove(at);
            }
        }
        drop(open);
        match self.inbox.recv_timeout(patience) {
            Ok(event) => Some(event),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Event::End),
        }
    }

    /// Says whether the main sidecar had room.
    fn set_loan(&mut self, bytes: u64) -> bool {
        let Annexes { lent_bytes, lending, .. } = &self.device.annexes;
        let _turn = lending.lock();
        let before = lent_bytes.load(Relaxed);
        let after = before - self.loan_bytes + bytes;
        if after > self.device.budget_bytes() {
            return false;
        }
        lent_bytes.store(after, Relaxed);
        let ask =
            async { self.device.sidecar().await?.ask(Request::Withhold(after), None, ()).await };
        // If the main sidecar fails instead, the next one starts with `lent_bytes` withheld.
        let has_room = !matches!(self.runtime.block_on(ask), Ok(Answer::NoRoom));
        match has_room {
            true => self.loan_bytes = bytes,
            false => lent_bytes.store(before, Relaxed),
        }
        has_room
    }
}

/// The set-up of a tenant's own sidecar, which shares no cache that it could read or poison.
fn confined(setup: &Setup, home: &Path) -> Setup {
    let memory_bytes = setup.budget_bytes + limits::NATIVE_HOST_BYTES as u64;
    let strict = Strict { memory_bytes, home_bytes: limits::NATIVE_SCRATCH_BYTES as u64 };
    Setup { cache: home.to_owned(), jail: setup.jail.strict(home, strict), ..setup.clone() }
}

/// Takes a sidecar's replies until it ends. However often it asks for memory, few events come of it.
fn listen(sidecar: &Sidecar, events: &mpsc::Sender<Event>) {
    let mut most_bytes = 0;
    sidecar.take_replies(|bytes| {
        let steps = bytes.min(sidecar.budget_bytes).next_multiple_of(limits::LOAN_BYTES as u64);
        let bytes = steps.min(sidecar.budget_bytes);
        if bytes > most_bytes {
            most_bytes = bytes;
            _ = events.send(Event::Wants(bytes));
        }
    });
    _ = events.send(Event::End);
}
