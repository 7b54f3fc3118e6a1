//! What a tenant has used. Each worker counts on its own cache lines, and the books take it from there.

use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wavegate_protocol::DeviceTime;

#[derive(Default)]
#[repr(align(128))]
pub struct Meter {
    jobs: AtomicU64,
    failed_jobs: AtomicU64,
    device_ns: AtomicU64,
    guest_ns: AtomicU64,
    compile_ns: AtomicU64,
    device_byte_ms: AtomicU64,
    reserved_bytes: AtomicU64,
}

/// What can be billed. Byte-seconds soon outgrow 64 bits.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Used {
    pub(super) jobs: u64,
    pub(super) failed_jobs: u64,
    pub(super) device_ns: u64,
    pub(super) guest_ns: u64,
    pub(super) compile_ns: u64,
    pub(super) device_byte_seconds: f64,
    pub(super) stored_byte_seconds: f64,
}

impl Add for Used {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            jobs: self.jobs + other.jobs,
            failed_jobs: self.failed_jobs + other.failed_jobs,
            device_ns: self.device_ns.saturating_add(other.device_ns),
            guest_ns: self.guest_ns.saturating_add(other.guest_ns),
            compile_ns: self.compile_ns.saturating_add(other.compile_ns),
            device_byte_seconds: self.device_byte_seconds + other.device_byte_seconds,
            stored_byte_seconds: self.stored_byte_seconds + other.stored_byte_seconds,
        }
    }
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

    pub fn count_job(&self, has_succeeded: bool) {
        self.jobs.fetch_add(1, Relaxed);
        self.failed_jobs.fetch_add((!has_succeeded).into(), Relaxed);
    }

    pub fn begin_job(&self) -> CountedJob<'_> {
        CountedJob { meter: self, failed: true }
    }

    pub(super) fn count_compiling(&self, time: Duration) {
        self.compile_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.reserved_bytes.load(Relaxed)
    }

    /// What has been counted since the last call.
    pub(super) fn take(&self) -> Used {
        Used {
            jobs: self.jobs.swap(0, Relaxed),
            failed_jobs: self.failed_jobs.swap(0, Relaxed),
            device_ns: self.device_ns.swap(0, Relaxed),
            guest_ns: self.guest_ns.swap(0, Relaxed),
            compile_ns: self.compile_ns.swap(0, Relaxed),
            device_byte_seconds: self.device_byte_ms.swap(0, Relaxed) as f64 / 1e3,
            stored_byte_seconds: 0.0,
        }
    }
}

impl Reserved {
    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    pub fn end(self, used: DeviceTime) {
        self.meter.device_ns.fetch_add(used.ns, Relaxed);
        let byte_ms = self.bytes as f64 * used.ns as f64 / 1e6;
        self.meter.device_byte_ms.fetch_add(byte_ms as u64, Relaxed);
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
        self.meter.count_job(!self.failed);
    }
}
