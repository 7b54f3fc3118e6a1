use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hashlink::LruCache;
use parking_lot::Mutex;
use wavegate_protocol::Arena;
use wavegate_sandbox::{Guest, Sandbox};
use wavegate_store::Blob;
use wavegate_wave::{Result, limits};

use crate::metrics::Metrics;
use crate::{Service, blocking};

/// What one thread serves its connections with. It shares no instance, arena or ring with another.
#[repr(align(128))]
pub struct Worker {
    pub index: usize,
    pub service: Arc<Service>,
    pub sandbox: Sandbox,
    /// Its part of the service's limit.
    pub concurrent_requests: u64,
    failure_lines: DefaultDirectRateLimiter,
    /// By the digest of their native code.
    guests: Mutex<LruCache<String, Guest>>,
}

impl Worker {
    pub fn new(index: usize, service: Arc<Service>) -> Result<Self> {
        let guests = Mutex::new(LruCache::new(limits::WORKER_MODULES));
        let lines = const { NonZero::new(limits::LOGGED_FAILURES).unwrap() };
        Ok(Self {
            index,
            sandbox: Sandbox::new(limits::WORKER_SANDBOXES)?,
            concurrent_requests: service.limits.concurrent_requests(service.workers) as u64,
            failure_lines: RateLimiter::direct(Quota::per_second(lines)),
            service,
            guests,
        })
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.service.metrics[self.index]
    }

    /// Strangers can cause failures at will, and must not fill the disk with them.
    pub fn may_log_failure(&self) -> bool {
        let may = self.failure_lines.check().is_ok();
        self.metrics().unlogged_failures.fetch_add((!may).into(), Relaxed);
        may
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
            // wasmtime takes only a path, and a cached file can lose its name at any time.
            let file = code.open().map_err(blocking::failed)?;
            let guest =
                worker.sandbox.load(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
            worker.guests.lock().insert(code.digest().to_owned(), guest.clone());
            Ok(guest)
        })
        .await
    }
}
