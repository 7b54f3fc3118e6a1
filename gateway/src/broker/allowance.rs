//! Bounds what one tenant's plans cost the sidecars: in compiling now, and in memory afterwards.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wavegate_wave::limits;

use super::allotment::Allotments;

/// Every tenant's plans, so that many tenants cannot do what one may not.
static ALL_PLANNED: LazyLock<Mutex<Planned>> = LazyLock::new(Mutex::default);
/// Counts the plans that have been made. It is a clock that stands still while nothing is evicted.
static EPOCH: AtomicU64 = AtomicU64::new(0);

pub struct PlanAllowance {
    turns: Semaphore,
    pub(super) native_turns: Arc<tokio::sync::Mutex<()>>,
    /// The time of the turns that have ended, until the tenant is charged for it.
    spent_ns: AtomicU64,
    /// The same for what no job has waited for.
    background_ns: AtomicU64,
    planned: Mutex<Planned>,
    pub allotments: Allotments,
}

/// A turn at having a sidecar quote or prepare.
pub struct Turn {
    allowance: Arc<PlanAllowance>,
    started: Instant,
}

/// Something that has plans, and can make them again.
pub trait HasPlans: Send + Sync {
    fn recency(&self) -> &Recency;

    fn forget_plans(&self);
}

/// The epoch of a last use.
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
    owner: Weak<dyn HasPlans>,
    nodes: usize,
    epoch: u64,
}

impl Default for PlanAllowance {
    fn default() -> Self {
        let (native_turns, spent_ns, background_ns, planned, allotments) = Default::default();
        Self {
            turns: Semaphore::new(limits::CONCURRENT_PREPARATIONS),
            native_turns,
            spent_ns,
            background_ns,
            planned,
            allotments,
        }
    }
}

impl PlanAllowance {
    /// Keep it until the sidecar has answered, even if no job still waits for that.
    pub(super) async fn turn(self: &Arc<Self>) -> Turn {
        self.turns.acquire().await.expect("the semaphore is never closed").forget();
        Turn { allowance: self.clone(), started: Instant::now() }
    }

    pub(super) fn spend_in_background(&self, time: Duration) {
        self.background_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn take_background(&self) -> Duration {
        Duration::from_nanos(self.background_ns.swap(0, Relaxed))
    }

    /// What sidecars have spent on plans that jobs waited for, since this was last asked.
    pub fn take_spent(&self) -> Duration {
        Duration::from_nanos(self.spent_ns.swap(0, Relaxed))
    }

    /// Makes room for a new plan of so many nodes, by forgetting idle ones.
    pub(super) fn make_room(&self, owner: &Arc<impl HasPlans + 'static>, nodes: usize) {
        let (owner, nodes) = (Arc::downgrade(owner), nodes.max(limits::PLAN_LEAST_NODES));
        let entry = Entry { owner, nodes, epoch: EPOCH.fetch_add(1, Relaxed) + 1 };
        self.planned.lock().add(entry.clone(), limits::PLANNED_NODES);
        ALL_PLANNED.lock().add(entry, limits::ALL_PLANNED_NODES);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.allowance.spent_ns.fetch_add(self.started.elapsed().as_nanos() as u64, Relaxed);
        self.allowance.turns.add_permits(1);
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
            let owner = oldest.owner.upgrade();
            let used = owner.as_ref().map_or(0, |owner| owner.recency().0.load(Relaxed));
            if used > oldest.epoch && oldest.epoch < new.epoch {
                self.entries.push_back(Entry { epoch: new.epoch, ..oldest });
            } else {
                self.nodes -= oldest.nodes;
                owner.iter().for_each(|owner| owner.forget_plans());
            }
        }
        self.entries.push_back(new);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use futures_util::FutureExt;

    use super::*;

    #[derive(Default)]
    struct Owner {
        recency: Recency,
        is_forgotten: AtomicBool,
    }

    impl HasPlans for Owner {
        fn recency(&self) -> &Recency {
            &self.recency
        }

        fn forget_plans(&self) {
            self.is_forgotten.store(true, Relaxed);
        }
    }

    #[test]
    fn idle_plans_go_when_a_tenant_or_all_tenants_have_too_many() {
        let plan = |allowance: &PlanAllowance| {
            let owner = Arc::new(Owner::default());
            allowance.make_room(&owner, limits::PLANNED_NODES / 3);
            owner
        };
        let (allowance, is_gone) =
            (PlanAllowance::default(), |it: &Owner| it.is_forgotten.load(Relaxed));
        let [hot, idle, newest] = [(); 3].map(|()| plan(&allowance));
        assert!(!is_gone(&idle));
        hot.recency.touch();
        plan(&allowance);
        assert!(is_gone(&idle) && !is_gone(&hot) && !is_gone(&newest));
        for _ in 0..10 {
            hot.recency.touch();
            plan(&PlanAllowance::default());
        }
        assert!(is_gone(&newest) && !is_gone(&hot));
    }

    #[test]
    fn a_tenant_has_only_a_few_plans_made_at_once_and_owes_their_time() {
        let allowance = Arc::<PlanAllowance>::default();
        let mut turns: Vec<_> =
            std::iter::from_fn(|| allowance.turn().now_or_never()).take(99).collect();
        assert_eq!(turns.len(), limits::CONCURRENT_PREPARATIONS);
        turns.pop();
        assert!(allowance.turn().now_or_never().is_some());
        assert!(!allowance.take_spent().is_zero() && allowance.take_spent().is_zero());
    }
}
