use std::os::unix::net::UnixStream;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use wavegate_device::{Device, Memory};
use wavegate_protocol::{Doorbell, Duty, PlanId, Setup, TensorId};
use wavegate_wave::{Code, Error, Result, limits};

use crate::batch::{Families, Prepared};
use crate::ledger::{Charge, Ledger};
use crate::link::Link;
use crate::loan::Loans;

/// Drivers' compilers recurse as deeply as they would on a main thread.
pub const STACK_BYTES: usize = 8 << 20;

/// What the control threads and the dispatch thread share. Each lock is held only briefly.
pub struct State {
    pub device: Arc<dyn Device>,
    pub duty: Duty,
    /// The gateway's socket, for writing.
    pub replies: Arc<Mutex<UnixStream>>,
    pub ledger: Ledger,
    pub tensors: Mutex<HashMap<TensorId, Arc<Resident>>>,
    pub plans: Mutex<HashMap<PlanId, Arc<Prepared>>>,
    pub families: Families,
    /// Links that the dispatch thread has yet to take over.
    pub new_links: Mutex<Vec<Link>>,
    /// Wakes the dispatch thread.
    pub doorbell: Arc<Doorbell>,
    /// For work that no job waits for: better routes, and plans for batches.
    pub background: ThreadPool,
}

pub struct Resident {
    pub memory: Arc<dyn Memory>,
    pub charge: Charge,
}

impl State {
    pub fn new(
        device: Arc<dyn Device>,
        setup: &Setup,
        doorbell: Arc<Doorbell>,
        socket: &UnixStream,
    ) -> anyhow::Result<Self> {
        let replies = Arc::new(Mutex::new(socket.try_clone()?));
        let loans = Loans::new((setup.duty != Duty::Main).then(|| replies.clone()));
        let ledger = Ledger::new(device.clone(), setup.budget_bytes, loans);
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
            background: thread_pool("background", limits::BACKGROUND_THREADS)?,
        })
    }

    pub fn tensor(&self, id: TensorId) -> Result<Arc<Resident>> {
        let tensor = self.tensors.lock().get(&id).cloned();
        tensor.ok_or_else(|| Error::new(Code::TensorLost, "a tensor is no longer on the device"))
    }
}

pub fn thread_pool(name: &'static str, threads: usize) -> anyhow::Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| name.into());
    Ok(pool.stack_size(STACK_BYTES).build()?)
}
