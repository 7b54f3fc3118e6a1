use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use wavegate_protocol::Arena;
use wavegate_sandbox::{Guest, Sandbox};
use wavegate_store::Blob;
use wavegate_wave::{Result, limits};

use crate::{Service, blocking};

/// What one thread serves its connections with. It shares no instance, arena or ring with another.
pub struct Worker {
    pub index: usize,
    pub service: Arc<Service>,
    pub sandbox: Sandbox,
    /// By the digest of their native code.
    guests: Mutex<LruCache<String, Guest>>,
}

impl Worker {
    pub fn new(index: usize, service: Arc<Service>) -> Result<Self> {
        let guests = Mutex::new(LruCache::new(limits::WORKER_MODULES));
        Ok(Self { index, service, sandbox: Sandbox::new(limits::WORKER_SANDBOXES)?, guests })
    }

    pub fn arena(&self) -> &Arc<Arena> {
        self.service.broker.arena(self.index)
    }

    pub async fn guest(self: &Arc<Self>, code: Arc<Blob>) -> Result<Guest> {
        if let Some(guest) = self.guests.lock().get(code.digest()) {
            return Ok(guest.clone());
        }
        let worker = self.clone();
        blocking::run(move || {
            let guest = worker.sandbox.load(code.path())?;
            worker.guests.lock().insert(code.digest().to_owned(), guest.clone());
            Ok(guest)
        })
        .await
    }
}
