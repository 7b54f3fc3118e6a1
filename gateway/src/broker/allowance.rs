//! Bounds what one tenant's plans cost the sidecars: in compiling now, and in memory afterwards.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wavegate_wave::limits;

use super::variant::Variant;

/// Every tenant's plans, so that many tenants cannot do what one may not.
static ALL_PLANNED: LazyLock<Mutex<Planned>> = LazyLock::new(Mutex::default);
/// Counts the plans that have been made. It is a clock that stands still while nothing is evicted.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// The epoch at which a variant was last used.
#[derive(Default)]
pub struct Recency(AtomicU64);

/// Plans, in the order in which they were made or last found to be in use.
#[derive(Default)]
struct Planned {
    entries: VecDeque<Entry>,
    nodes: usize,
}

#[derive(Clone)]
struct Entry {
    variant: Weak<Variant>,
    nodes: usize,
    epoch: u64,
}

pub struct PlanAllowance {
    turns: Arc<Semaphore>,
    pub(super) native_turns: Arc<tokio::sync::Mutex<()>>,
    planned: Mutex<Planned>,
}

impl Default for PlanAllowance {
    fn default() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(limits::CONCURRENT_PREPARATIONS)),
            native_turns: Arc::default(),
            planned: Mutex::default(),
        }
    }
}

impl PlanAllowance {
    /// Keep it until the sidecar has answered, even if no job still waits for that.
    pub(super) async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Makes room for a new plan of `variant`, by forgetting idle ones, which can be made again.
    pub(super) fn make_room(&self, variant: &Arc<Variant>) {
        let nodes = variant.nodes.max(limits::PLAN_LEAST_NODES);
        let epoch = EPOCH.fetch_add(1, Relaxed) + 1;
        let entry = Entry { variant: Arc::downgrade(variant), nodes, epoch };
        self.planned.lock().add(entry.clone(), limits::PLANNED_NODES);
        ALL_PLANNED.lock().add(entry, limits::ALL_PLANNED_NODES);
    }
}

impl Recency {
    /// Every worker reads this, so it is written only when it changes.
    pub fn touch(&self) {
        let epoch = EPOCH.load(Relaxed);
        if self.0.load(Relaxed) != epoch {
            self.0.store(epoch, Relaxed);
        }
    }
}

impl Planned {
    fn add(&mut self, new: Entry, most_nodes: usize) {
        self.nodes += new.nodes;
        while self.nodes > most_nodes
            && let Some(oldest) = self.entries.pop_front()
        {
            let variant = oldest.variant.upgrade();
            let used = variant.as_ref().map_or(0, |variant| variant.recency.0.load(Relaxed));
            if used > oldest.epoch && oldest.epoch < new.epoch {
                self.entries.push_back(Entry { epoch: new.epoch, ..oldest });
            } else {
                self.nodes -= oldest.nodes;
                variant.iter().for_each(|variant| variant.forget_plans());
            }
        }
        self.entries.push_back(new);
    }
}
