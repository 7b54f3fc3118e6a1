use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_device::Device;
use wavegate_protocol::{
    Answer, DeviceKind, Doorbell, Duty, Envelope, PlanId, Pulse, Setup, TensorId, socket,
};
use wavegate_wave::{Code, Error, Result};

use crate::background::Background;
use crate::batch::{Families, Prepared};
use crate::ledger::Ledger;
use crate::link::Link;
use crate::loan::Loans;
use crate::resident::Resident;
use crate::spill::Spill;

/// Drivers' compilers recurse as deeply as they would on a main thread.
pub const STACK_BYTES: usize = 8 << 20;

/// What the control threads and the dispatch thread share. Each lock is held only briefly.
pub struct State {
    pub device: Arc<dyn Device>,
    pub duty: Duty,
    /// The gateway's socket, for writing.
    pub replies: Arc<Mutex<UnixStream>>,
    pub ledger: Arc<Ledger>,
    pub tensors: Mutex<HashMap<TensorId, Arc<Resident>>>,
    pub plans: Mutex<HashMap<PlanId, Arc<Prepared>>>,
    pub families: Families,
    /// Links that the dispatch thread has yet to take over.
    pub new_links: Mutex<Vec<Link>>,
    /// Wakes the dispatch thread.
    pub doorbell: Arc<Doorbell>,
    pub background: Arc<Background>,
}

impl State {
    pub fn new(
        device: Arc<dyn Device>,
        setup: &Setup,
        doorbell: Arc<Doorbell>,
        socket: &UnixStream,
    ) -> anyhow::Result<Self> {
        let replies = Arc::new(Mutex::new(socket.try_clone()?));
        let loans = Loans::new(
            (setup.duty != Duty::Main).then(|| replies.clone()),
            setup.duty == Duty::Native,
        );
        let ledger = Ledger::new(
            device.clone(),
            setup.budget_bytes,
            loans,
            Spill::new(setup.cache.clone()),
            doorbell.clone(),
        )?;
        ledger.withhold(setup.withheld_bytes);
        Ok(Self {
            duty: setup.duty,
            replies,
            ledger,
            device,
            tensors: Mutex::default(),
            plans: Mutex::default(),
            families: Families::default(),
            new_links: Mutex::default(),
            doorbell,
            background: Background::start()?,
        })
    }

    /// Whether short waves must be kept clear of long ones. The kernel does that for a CPU's threads.
    pub fn sheds_long_work(&self) -> bool {
        self.duty == Duty::Main && self.device.info().id.kind != DeviceKind::Cpu
    }

    /// Sends what the gateway has not asked for.
    pub fn tell(&self, news: Answer, files: &[OwnedFd]) {
        let body: Result<_> = Ok(news);
        // If the gateway has gone, the thread that reads its requests sees that too.
        _ = socket::send(&self.replies.lock(), &Envelope { serial: 0, body }, files);
    }

    /// Shows the gateway that the dispatch thread is alive.
    pub fn tell_pulse(&self) {
        let (used_bytes, evictions) = (self.ledger.charged_bytes(), self.ledger.evictions());
        self.tell(Answer::Pulse(Pulse { used_bytes, evictions }), &[]);
    }

    pub fn check_fits(&self, bytes: u64) -> Result<()> {
        let (budget, device) = (self.ledger.budget_bytes(), self.device.info().id);
        if bytes > budget {
            let detail =
                format!("a tensor of {bytes} bytes cannot fit the {budget} bytes of {device}");
            return Err(Error::new(Code::MemoryLimit, detail));
        }
        Ok(())
    }

    pub fn tensor(&self, id: TensorId) -> Result<Arc<Resident>> {
        let tensor = self.tensors.lock().get(&id).cloned();
        tensor.ok_or_else(|| Error::new(Code::TensorLost, "a tensor is no longer on the device"))
    }
}
