//! The one account of a device's memory: resident tensors, running frames and idle frames.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_device::{Device, Frame};
use wavegate_wave::limits;

use crate::loan::Loans;
use crate::plan::Plan;

pub struct Ledger {
    device: Arc<dyn Device>,
    budget_bytes: u64,
    pub loans: Loans,
    charged_bytes: Arc<AtomicU64>,
    /// Frames between runs, by wave. They stay charged, and are freed when room is needed.
    idle: Mutex<HashMap<u64, Vec<IdleFrame>>>,
}

/// Bytes counted against the budget until this is dropped. Declare it after the memory that it
/// stands for, so that the memory is freed first.
pub struct Charge {
    bytes: u64,
    charged_bytes: Arc<AtomicU64>,
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn shrink_to(&mut self, bytes: u64) {
        self.charged_bytes.fetch_sub(std::mem::replace(&mut self.bytes, bytes) - bytes, Relaxed);
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.charged_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

pub struct ChargedFrame {
    pub frame: Box<dyn Frame>,
    pub charge: Charge,
}

struct IdleFrame {
    frame: ChargedFrame,
    plan: Weak<Plan>,
    route: usize,
    since: Instant,
}

impl Ledger {
    pub fn new(device: Arc<dyn Device>, budget_bytes: u64, loans: Loans) -> Self {
        Self { device, budget_bytes, loans, charged_bytes: Arc::default(), idle: Mutex::default() }
    }

    pub fn budget_bytes(&self) -> u64 {
        self.budget_bytes
    }

    /// Counts `bytes` if they fit, freeing the longest-idle frames to make room.
    pub fn charge(&self, bytes: u64) -> Option<Charge> {
        let add = |charged: u64| charged.checked_add(bytes).filter(|&sum| sum <= self.budget_bytes);
        while let Err(charged) = self.charged_bytes.fetch_update(Relaxed, Relaxed, add) {
            self.loans.note_shortage(charged.saturating_add(bytes));
            let mut idle = self.idle.lock();
            // Each wave's frames are in the order in which they became idle.
            let waves = idle.values_mut().filter(|frames| !frames.is_empty());
            waves.min_by_key(|frames| frames[0].since)?.remove(0);
        }
        self.device.trim(self.budget_bytes - self.charged_bytes.load(Relaxed));
        Some(Charge { bytes, charged_bytes: self.charged_bytes.clone() })
    }

    pub fn park(&self, plan: &Arc<Plan>, route: usize, frame: ChargedFrame) {
        let frame = IdleFrame { frame, plan: Arc::downgrade(plan), route, since: Instant::now() };
        self.idle.lock().entry(plan.spec.wave_id).or_default().push(frame);
    }

    pub fn unpark(&self, plan: &Arc<Plan>, route: usize) -> Option<ChargedFrame> {
        self.take(plan, |idle| idle.plan.as_ptr() == Arc::as_ptr(plan) && idle.route == route)
    }

    /// A frame of the same wave at shapes that were used only once, so that a stream of ever-new
    /// shapes passes one frame along instead of leaving one behind for each.
    pub fn donor(&self, plan: &Arc<Plan>) -> Option<ChargedFrame> {
        self.take(plan, |idle| {
            idle.plan
                .upgrade()
                .is_some_and(|other| !Arc::ptr_eq(&other, plan) && other.planner.runs() == 1)
        })
    }

    fn take(&self, plan: &Plan, wanted: impl Fn(&IdleFrame) -> bool) -> Option<ChargedFrame> {
        let mut idle = self.idle.lock();
        let frames = idle.get_mut(&plan.spec.wave_id)?;
        Some(frames.remove(frames.iter().rposition(wanted)?).frame)
    }

    /// Frees the frames that have been idle too long, and those whose plans are gone.
    pub fn sweep(&self) {
        let now = Instant::now();
        self.idle.lock().retain(|_, frames| {
            frames.retain(|idle| {
                idle.plan.strong_count() > 0 && now - idle.since < limits::FRAME_IDLE_TIME
            });
            !frames.is_empty()
        });
    }
}
