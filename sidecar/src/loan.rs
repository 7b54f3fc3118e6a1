//! The part of a budget that is left to a device's other sidecars. The main sidecar withholds what
//! it has lent them, and each of them what it has yet to borrow.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use wavegate_protocol::Answer;

use crate::charge::Charge;
use crate::ledger::Ledger;
use crate::replies::Replies;

#[derive(Default)]
pub struct Loans {
    withheld: Mutex<Option<Charge>>,
    withheld_bytes: AtomicU64,
    /// The way to the gateway, in a sidecar that borrows.
    lender: Option<Replies>,
    wanted_bytes: AtomicU64,
    /// Whether the main sidecar has lacked room since this was last asked.
    is_short: AtomicBool,
    /// Whether it borrows to keep what is idle. A loan only grows, so only a sidecar that a quota
    /// bounds may.
    pub is_eager: bool,
}

impl Loans {
    pub fn new(lender: Option<Replies>, is_eager: bool) -> Self {
        Self { lender, is_eager, ..Self::default() }
    }

    /// Asks for more, since the ledger has no room to have `charged_bytes` charged in all.
    pub fn note_shortage(&self, charged_bytes: u64) {
        let Some(lender) = &self.lender else { return self.is_short.store(true, Relaxed) };
        let bytes = charged_bytes.saturating_sub(self.withheld_bytes.load(Relaxed));
        if self.wanted_bytes.fetch_max(bytes, Relaxed) < bytes {
            lender.tell(Answer::Wants(bytes), &[]);
        }
    }

    /// What it has lent, if it has lacked room since the last call.
    pub fn take_missed_bytes(&self) -> Option<u64> {
        let lent_bytes = self.withheld_bytes.load(Relaxed);
        (self.is_short.swap(false, Relaxed) && lent_bytes > 0).then_some(lent_bytes)
    }
}

impl Ledger {
    /// Sets the bytes that are withheld, if there is room for them.
    pub fn withhold(&self, bytes: u64) -> Answer {
        let mut withheld = self.loans.withheld.lock();
        match &mut *withheld {
            Some(charge) if bytes <= charge.bytes() => {
                drop(charge.split_off(charge.bytes() - bytes))
            }
            // A loan only grows, so a later request has overtaken this one.
            Some(_) if self.loans.lender.is_some() => return Answer::Done,
            held => {
                let held_bytes = held.as_ref().map_or(0, Charge::bytes);
                let Some(mut more) = self.charge(bytes - held_bytes) else { return Answer::NoRoom };
                held.take().into_iter().for_each(|held| more.absorb(held));
                *held = Some(more);
            }
        }
        self.loans.withheld_bytes.store(bytes, Relaxed);
        Answer::Done
    }
}
