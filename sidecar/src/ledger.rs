//! The one account of a device's memory: tensors, running frames and idle frames. When there is
//! no room, what has been idle longest leaves.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wavegate_device::Device;
use wavegate_protocol::Doorbell;
use wavegate_wave::limits;

use crate::charge::{Charge, Totals};
use crate::frames::IdleFrames;
use crate::loan::Loans;
use crate::resident::{Eviction, Resident};
use crate::spill::Spill;

/// After a spill has failed, as on a full disk, only what needs none is evicted for this long.
const SPILL_PAUSE: Duration = Duration::from_secs(5);

pub struct Ledger {
    device: Arc<dyn Device>,
    budget_bytes: u64,
    pub loans: Loans,
    totals: Arc<Totals>,
    pub frames: Mutex<IdleFrames>,
    pub spill: Spill,
    /// The tensors on the device, by their last use that is known here, and their addresses. A
    /// run does not touch this: a tensor moves back when it comes up and proves to have been used.
    tensors: Mutex<BTreeMap<(Instant, usize), Weak<Resident>>>,
    leaving: Sender<Arc<Resident>>,
    leaving_bytes: AtomicU64,
    spill_failed_at: Mutex<Option<Instant>>,
    evictions: AtomicU64,
}

impl Ledger {
    /// The doorbell rings when a spill has made room.
    pub fn new(
        device: Arc<dyn Device>,
        budget_bytes: u64,
        loans: Loans,
        spill: Spill,
        doorbell: Arc<Doorbell>,
    ) -> std::io::Result<Arc<Self>> {
        let (leaving, leavers) = mpsc::channel();
        let ledger = Arc::new(Self {
            device,
            budget_bytes,
            loans,
            totals: Arc::default(),
            frames: Mutex::default(),
            spill,
            tensors: Mutex::default(),
            leaving,
            leaving_bytes: 0.into(),
            spill_failed_at: Mutex::default(),
            evictions: 0.into(),
        });
        let spiller = ledger.clone();
        let thread = std::thread::Builder::new().name("spill".into());
        thread.spawn(move || spiller.spill_each(leavers, &doorbell))?;
        Ok(ledger)
    }

    pub fn budget_bytes(&self) -> u64 {
        self.budget_bytes
    }

    pub fn charged_bytes(&self) -> u64 {
        self.totals.charged_bytes()
    }

    /// How often a tensor has left the device to make room.
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// Counts `bytes`, if they fit once idle things have left. Some take a while to leave.
    pub fn charge(&self, bytes: u64) -> Option<Charge> {
        loop {
            if let Some(charge) = self.totals.charge(bytes, self.budget_bytes) {
                self.device.trim(self.budget_bytes.saturating_sub(self.charged_bytes()));
                return Some(charge);
            }
            let lack = self.charged_bytes().saturating_add(bytes).saturating_sub(self.budget_bytes);
            let borrow = || self.loans.note_shortage(self.budget_bytes.saturating_add(lack));
            if self.loans.is_eager {
                borrow();
            }
            // Nothing leaves in vain, nor beyond what is needed.
            if self.is_leaving(lack) {
                return None;
            } else if lack > self.totals.idle_bytes() || lack > 0 && !self.evict_oldest() {
                borrow();
                return None;
            }
        }
    }

    /// Whether spills that have begun will free so much.
    fn is_leaving(&self, bytes: u64) -> bool {
        (1..=self.leaving_bytes.load(Relaxed)).contains(&bytes)
    }

    /// Lets a tensor that has come to the device be evicted in its turn.
    pub fn enlist(&self, tensor: &Arc<Resident>, now: Instant) {
        self.tensors.lock().insert((now, Arc::as_ptr(tensor).addr()), Arc::downgrade(tensor));
        if self.totals.charges() > limits::DEVICE_BLOCKS {
            self.evict_oldest();
        }
    }

    /// Says whether anything has left, or begun to.
    fn evict_oldest(&self) -> bool {
        let oldest_frame = self.frames.lock().oldest();
        self.evict_tensor(oldest_frame)
            || oldest_frame.inspect(|_| self.frames.lock().free_oldest()).is_some()
    }

    fn evict_tensor(&self, before: Option<Instant>) -> bool {
        let may_spill = self.spill_failed_at.lock().is_none_or(|at| at.elapsed() > SPILL_PAUSE);
        let (mut tensors, mut busy) = (self.tensors.lock(), Vec::new());
        let has_evicted = loop {
            let oldest = tensors.first_entry();
            let Some(oldest) = oldest.filter(|it| before.is_none_or(|at| it.key().0 < at)) else {
                break false;
            };
            let ((since, address), listed) = oldest.remove_entry();
            let Some(tensor) = listed.upgrade() else { continue };
            match tensor.evict(since, may_spill) {
                Eviction::Used(used) => _ = tensors.insert((used, address), listed),
                Eviction::Refused => busy.push(((since, address), listed)),
                Eviction::Done => break true,
                Eviction::MustSpill => {
                    self.leaving_bytes.fetch_add(tensor.bytes, Relaxed);
                    self.leaving.send(tensor).expect("the thread outlives its sender");
                    break true;
                }
            }
        };
        tensors.extend(busy);
        self.evictions.fetch_add(has_evicted.into(), Relaxed);
        has_evicted
    }

    fn spill_each(&self, leavers: Receiver<Arc<Resident>>, doorbell: &Doorbell) {
        for tensor in leavers {
            if let Err(error) = tensor.spill(&self.spill) {
                tracing::warn!(%error, "an idle tensor cannot be moved to disk");
                *self.spill_failed_at.lock() = Some(Instant::now());
                self.enlist(&tensor, Instant::now());
            }
            self.leaving_bytes.fetch_sub(tensor.bytes, Relaxed);
            doorbell.ring();
        }
    }

    pub fn sweep(&self, now: Instant) {
        self.frames.lock().sweep(now);
        self.tensors.lock().retain(|_, tensor| tensor.strong_count() > 0);
    }
}
