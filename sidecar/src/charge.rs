//! Bytes that count against a device's budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

#[derive(Default)]
pub struct Totals {
    charged_bytes: AtomicU64,
    /// The part that nothing is using. Threads may add and subtract out of order.
    idle_bytes: AtomicI64,
}

/// It counts until it is dropped. Declare it after the memory that it stands for, so that the
/// memory is freed first. It begins with one use.
pub struct Charge {
    bytes: u64,
    uses: AtomicUsize,
    totals: Arc<Totals>,
}

impl Totals {
    pub fn charge(self: &Arc<Self>, bytes: u64, budget_bytes: u64) -> Option<Charge> {
        let add = |charged: u64| charged.checked_add(bytes).filter(|&sum| sum <= budget_bytes);
        self.charged_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { bytes, uses: 1.into(), totals: self.clone() })
    }

    pub fn charged_bytes(&self) -> u64 {
        self.charged_bytes.load(Relaxed)
    }

    pub fn idle_bytes(&self) -> u64 {
        self.idle_bytes.load(Relaxed).max(0) as u64
    }

    pub fn charges(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Makes some of its bytes a charge of their own. It must be in use.
    pub fn split_off(&mut self, bytes: u64) -> Self {
        self.bytes -= bytes;
        Self { bytes, uses: 1.into(), totals: self.totals.clone() }
    }

    /// The opposite.
    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    pub fn begin_use(&self) {
        if self.uses.fetch_add(1, SeqCst) == 0 {
            self.totals.idle_bytes.fetch_sub(self.bytes as i64, Relaxed);
        }
    }

    pub fn end_use(&self) {
        if self.uses.fetch_sub(1, SeqCst) == 1 {
            self.totals.idle_bytes.fetch_add(self.bytes as i64, Relaxed);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.uses.load(SeqCst) == 0
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.begin_use();
        self.totals.charged_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
