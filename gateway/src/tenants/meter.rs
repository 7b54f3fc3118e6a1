//! What a tenant has used. Each worker counts on its own cache lines, and a reader adds them up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use wavegate_protocol::DeviceTime;

#[derive(Default)]
#[repr(align(128))]
pub struct Meter {
    jobs: AtomicU64,
    failed_jobs: AtomicU64,
    device_ns: AtomicU64,
    guest_ns: AtomicU64,
    reserved_bytes: AtomicU64,
}

#[derive(Serialize)]
pub struct Metered {
    jobs: u64,
    failed_jobs: u64,
    device_ns: u64,
    guest_ns: u64,
    reserved_bytes: u64,
}

/// One wave's part of `reserved_bytes`.
pub struct Reserved {
    meter: Arc<Meter>,
    bytes: u64,
}

impl Meter {
    pub fn reserve(self: &Arc<Self>, bytes: u64) -> Reserved {
        self.reserved_bytes.fetch_add(bytes, Relaxed);
        Reserved { meter: self.clone(), bytes }
    }

    pub fn count_guest(&self, guest_ns: u64) {
        self.guest_ns.fetch_add(guest_ns, Relaxed);
    }

    pub fn begin_job(&self) -> CountedJob<'_> {
        CountedJob { meter: self, failed: true }
    }

    pub fn total(meters: &[Arc<Self>]) -> Metered {
        let sum = |count: fn(&Self) -> &AtomicU64| {
            meters.iter().map(|meter| count(meter).load(Relaxed)).sum()
        };
        Metered {
            jobs: sum(|meter| &meter.jobs),
            failed_jobs: sum(|meter| &meter.failed_jobs),
            device_ns: sum(|meter| &meter.device_ns),
            guest_ns: sum(|meter| &meter.guest_ns),
            reserved_bytes: sum(|meter| &meter.reserved_bytes),
        }
    }
}

impl Reserved {
    pub fn end(self, used: DeviceTime) {
        self.meter.device_ns.fetch_add(used.ns, Relaxed);
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.meter.reserved_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A job that is counted when this is dropped: as failed, however it ended, unless it succeeded.
pub struct CountedJob<'a> {
    meter: &'a Meter,
    failed: bool,
}

impl CountedJob<'_> {
    pub fn succeed(mut self) {
        self.failed = false;
    }
}

impl Drop for CountedJob<'_> {
    fn drop(&mut self) {
        self.meter.jobs.fetch_add(1, Relaxed);
        self.meter.failed_jobs.fetch_add(self.failed.into(), Relaxed);
    }
}
