//! The host's side of `control.cu`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wavegate_device::Result;
use wavegate_provider::Ended;

use crate::kernel::{Function, Module};
use crate::mapped::{Mapped, MappedPool};

pub const SOURCE: &str = include_str!("control.cu");
/// Device memory for a `Clock`, padded so that what follows is aligned for the libraries.
pub const CLOCK_BYTES: usize = 256 + 256 * 32;
/// Where `seen` lies in it.
pub const SEEN_OFFSET: u64 = 256;
/// The unit in which `start` and `finish` copy.
pub const WORD_BYTES: usize = 16;
pub const WORKGROUP: u32 = 256;

pub struct Control {
    pub start: Function,
    pub lap: Function,
    pub steer: Function,
    pub finish: Function,
}

impl Control {
    pub fn new(module: &Arc<Module>) -> Result<Self> {
        Ok(Self {
            start: module.function("start", WORKGROUP)?,
            lap: module.function("lap", 1)?,
            steer: module.function("steer", 1)?,
            finish: module.function("finish", WORKGROUP)?,
        })
    }
}

/// A word that the host and the device both use while a segment runs.
pub struct Signal(Mapped);

impl Signal {
    pub fn new(pool: &'static MappedPool) -> Result<Self> {
        pool.take(size_of::<u64>()).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn set(&self, value: u64) {
        self.word().store(value, Ordering::Release);
    }

    /// What `finish` has reported here, if it has.
    pub fn report(&self) -> Option<Ended> {
        let report = self.word().load(Ordering::Acquire);
        (report != 0).then_some(Ended { device_ns: report >> 2, running: report & 2 != 0 })
    }

    /// Not to be used once the signal has been dropped, when it may be another's.
    pub(crate) fn word(&self) -> &'static AtomicU64 {
        // SAFETY: mapped memory is aligned and never freed, and the host reaches this word by no
        // other way.
        unsafe { AtomicU64::from_ptr(self.0.as_ptr().cast()) }
    }
}
