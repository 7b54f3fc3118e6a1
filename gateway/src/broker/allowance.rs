//! Bounds what one tenant's plans cost the sidecars: in compiling now, and in memory afterwards.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wavegate_wave::limits;

use super::variant::Variant;

pub struct PlanAllowance {
    turns: Arc<Semaphore>,
    /// An entry for each plan that has been prepared, the oldest first.
    planned: Mutex<VecDeque<Weak<Variant>>>,
}

impl Default for PlanAllowance {
    fn default() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(limits::CONCURRENT_PREPARATIONS)),
            planned: Mutex::default(),
        }
    }
}

impl PlanAllowance {
    /// Keep it until the sidecar has answered, even if no job still waits for that.
    pub(super) async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Makes room for a new plan of `variant`, by forgetting old ones, which can be made again.
    pub(super) fn make_room(&self, variant: &Arc<Variant>) {
        let weight = |variant: &Variant| variant.nodes.max(limits::PLAN_LEAST_NODES);
        let (mut planned, mut nodes) = (self.planned.lock(), weight(variant));
        let mut kept = VecDeque::from([Arc::downgrade(variant)]);
        for older in planned.iter().rev().filter_map(Weak::upgrade) {
            nodes += weight(&older);
            if nodes <= limits::PLANNED_NODES {
                kept.push_front(Arc::downgrade(&older));
            } else if !Arc::ptr_eq(&older, variant) {
                older.forget_plans();
            }
        }
        *planned = kept;
    }
}
