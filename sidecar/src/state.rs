use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_device::Device;
use wavegate_protocol::{
    Answer, DeviceKind, Doorbell, Duty, Outing, PlanId, Pulse, Setup, TensorId,
};
use wavegate_wave::{Code, Error, Result};

use crate::background::Background;
use crate::batch::{Families, Prepared};
use crate::ledger::Ledger;
use crate::link::Link;
use crate::loan::Loans;
use crate::replies::Replies;
use crate::resident::Resident;
use crate::spill::Spill;
use crate::waves::Waves;

/// Drivers' compilers recurse as deeply as they would on a main thread.
pub const STACK_BYTES: usize = 8 << 20;

/// What the control threads and the dispatch thread share. Each lock is held only briefly.
pub struct State {
    pub device: Arc<dyn Device>,
    pub duty: Duty,
    pub replies: Replies,
    pub ledger: Arc<Ledger>,
    pub tensors: Mutex<HashMap<TensorId, Arc<Resident>>>,
    pub plans: Mutex<HashMap<PlanId, Arc<Prepared>>>,
    pub families: Families,
    pub waves: Waves,
    notices: mpsc::Sender<Notice>,
    /// Wakes the dispatch thread.
    pub doorbell: Arc<Doorbell>,
    pub background: Arc<Background>,
}

/// What the other threads hand to the dispatch thread.
pub enum Notice {
    Link(Link),
    /// With the serial of the request.
    BeginOuting(u64, Outing),
    EndOuting(Outing),
}

impl State {
    pub fn new(
        device: Arc<dyn Device>,
        setup: &Setup,
        doorbell: Arc<Doorbell>,
        notices: mpsc::Sender<Notice>,
        socket: &UnixStream,
    ) -> anyhow::Result<Self> {
        let replies = Replies::new(socket.try_clone()?);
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
        let gateway = replies.clone();
        let bill = move |tenant, time: Duration| {
            let us = time.as_micros().try_into().unwrap_or(u32::MAX);
            gateway.tell(Answer::Compiled { tenant, us }, &[]);
        };
        Ok(Self {
            duty: setup.duty,
            replies,
            ledger,
            device,
            tensors: Mutex::default(),
            plans: Mutex::default(),
            families: Families::default(),
            waves: Waves::default(),
            notices,
            doorbell,
            background: Background::start(bill)?,
        })
    }

    /// Whether short waves must be kept clear of long ones. The kernel does that for a CPU's threads.
    pub fn sheds_long_work(&self) -> bool {
        self.duty == Duty::Main && self.device.info().id.kind != DeviceKind::Cpu
    }

    pub fn notify(&self, notice: Notice) {
        _ = self.notices.send(notice);
        self.doorbell.ring();
    }

    /// Shows the gateway that the dispatch thread is alive.
    pub fn tell_pulse(&self) {
        let (used_bytes, evictions) = (self.ledger.charged_bytes(), self.ledger.evictions());
        self.replies.tell(Answer::Pulse(Pulse { used_bytes, evictions }), &[]);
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
