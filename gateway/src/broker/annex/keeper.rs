//! Starts an extra sidecar, lends it memory, and sees it end.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, watch};
use wavegate_protocol::{Answer, Duty, Request, Setup, Strict};
use wavegate_wave::{Code, Error, limits};

use super::{Annex, Annexes, Event, Started};
use crate::broker::Device;
use crate::broker::sidecar::Sidecar;

/// How often a full device is asked again for a loan, and how often idleness is looked for.
const LOAN_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// The thread that an extra sidecar is a child of. It holds the loan until the process has exited.
pub(super) struct Keeper {
    pub device: Arc<Device>,
    pub annex: Weak<Annex>,
    pub runtime: Handle,
    pub start: watch::Sender<Started>,
    pub inbox: mpsc::Receiver<Event>,
    pub loan_bytes: u64,
    pub _place: Option<OwnedSemaphorePermit>,
}

impl Keeper {
    pub fn keep(mut self, setup: &Setup, events: mpsc::Sender<Event>) {
        let outcome = self.run(setup, events);
        self.device.annexes.retire(&self.annex);
        if let Err(error) = outcome {
            let Setup { device, duty, .. } = setup;
            tracing::error!(%device, %duty, %error, "a sidecar cannot start");
            let (code, what) = match error.kind() {
                io::ErrorKind::Unsupported => {
                    (Code::DeviceUnavailable, "this host cannot jail native kernels")
                }
                _ => (Code::DeviceFailed, "a sidecar cannot start"),
            };
            let detail = format!("{what} on {device}: {error}");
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
            self.device.annexes.retire_idle();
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
