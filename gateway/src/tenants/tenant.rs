use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use wavegate_protocol::Share;
use wavegate_wave::{Code, Error, Result, limits};

use super::books::Account;
use super::catalog::Catalog;
use super::commit::COMMITS;
use super::compiling::Debt;
use super::pins::Pins;
use super::quota::Quota;
use super::shard::Rate;
use super::waves::WaveCache;
use super::{Held, HostMemory, Meter, OPERATOR, Shard, Used};
use crate::broker::PlanAllowance;
use crate::queue::Queue;

#[repr(align(128))]
pub struct Tenant {
    pub name: String,
    terms: ArcSwap<Terms>,
    pub queue: Queue,
    number: u64,
    pub(super) node: Option<String>,
    pub(super) catalog: ArcSwap<Catalog>,
    pub(super) committing: Arc<Semaphore>,
    /// What the commits that are under way will add to `stored_bytes`.
    pub(super) growing_bytes: Arc<AtomicU64>,
    pub(super) is_deleted: AtomicBool,
    pub(super) waves: WaveCache,
    pub plans: Arc<PlanAllowance>,
    uploads: Arc<Semaphore>,
    decodes: Arc<Semaphore>,
    compiles: Arc<Semaphore>,
    pub(super) compile_debt: Debt,
    pub(super) rate: ArcSwap<Rate>,
    /// Its part of `host_memory`.
    pub(super) host_bytes: Arc<AtomicU64>,
    pub(super) host_memory: Arc<HostMemory>,
    pub(super) pins: Pins,
    running_jobs: Arc<AtomicU64>,
    /// Those that other nodes last said they were running.
    pub(super) jobs_elsewhere: AtomicU64,
    /// The tensors that its guests hold.
    guest_bytes: Arc<AtomicU64>,
    pub(super) account: Mutex<Account>,
    /// For each worker, from the first request that it serves.
    shards: Box<[OnceLock<Arc<Shard>>]>,
}

/// What is the same for every tenant.
pub(super) struct Surroundings {
    pub workers: usize,
    pub new_lanes: Arc<Notify>,
    pub host_memory: Arc<HostMemory>,
    /// This one's name, in a cluster.
    pub node: Option<String>,
    /// Only one node of a cluster meters what is stored.
    pub counts_storage: Arc<AtomicBool>,
}

/// What the operator allows a tenant.
#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    pub quota: Quota,
    pub is_suspended: bool,
    pub native_kernels: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Usage {
    #[serde(flatten)]
    used: Used,
    reserved_bytes: u64,
    host_memory_bytes: u64,
    running_jobs: u64,
    pub stored_bytes: u64,
    quota: Quota,
}

impl Tenant {
    pub(super) fn new(
        name: &str,
        terms: Terms,
        created: Option<Timestamp>,
        surroundings: &Surroundings,
    ) -> Arc<Self> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            name: name.to_owned(),
            terms: ArcSwap::from_pointee(terms),
            queue: Queue::new(surroundings.new_lanes.clone()),
            node: surroundings.node.clone(),
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            catalog: ArcSwap::default(),
            committing: Arc::new(Semaphore::new(COMMITS as usize)),
            growing_bytes: Arc::default(),
            is_deleted: false.into(),
            waves: WaveCache::default(),
            uploads: Arc::new(Semaphore::new(limits::CONCURRENT_UPLOADS)),
            plans: Arc::default(),
            decodes: Arc::new(Semaphore::new(limits::CONCURRENT_DECODES)),
            compiles: Arc::new(Semaphore::new(1)),
            compile_debt: Debt::default(),
            rate: ArcSwap::from_pointee(Rate::new(terms.quota.requests_per_second)),
            host_bytes: Arc::default(),
            host_memory: surroundings.host_memory.clone(),
            pins: Pins::default(),
            running_jobs: Arc::default(),
            jobs_elsewhere: 0.into(),
            guest_bytes: Arc::default(),
            account: Account::new(name, created, surroundings).into(),
            shards: (0..surroundings.workers).map(|_| OnceLock::new()).collect(),
        })
    }

    pub fn terms(&self) -> Terms {
        **self.terms.load()
    }

    /// Also has the requests in progress look at their tokens again.
    pub(super) fn set_terms(&self, terms: Terms) {
        if *self.terms.swap(Arc::new(terms)) != terms {
            // Sidecars know a quota only through the plans that were made under it.
            self.waves.clear();
        }
        if self.rate.load().per_second != terms.quota.requests_per_second {
            self.rate.store(Arc::new(Rate::new(terms.quota.requests_per_second)));
            self.shards().for_each(|shard| shard.permits.store(0, Relaxed));
        }
        self.review_requests();
    }

    pub(super) fn review_requests(&self) {
        self.shards().for_each(|shard| shard.changed.notify_waiters());
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        self.catalog.load().stored_bytes
    }

    pub fn shard(&self, worker: usize) -> &Arc<Shard> {
        self.shards[worker].get_or_init(Arc::default)
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &Arc<Shard>> {
        self.shards.iter().filter_map(OnceLock::get)
    }

    pub fn check_active(&self) -> Result<()> {
        if self.terms().is_suspended {
            return Err(Error::new(Code::Forbidden, "the operator has suspended this tenant"));
        }
        Ok(())
    }

    /// How many jobs it may run at once just now, over all nodes.
    pub fn allowed_jobs(&self) -> usize {
        let terms = self.terms();
        if terms.is_suspended { 0 } else { terms.quota.concurrent_jobs as usize }
    }

    pub fn is_operator(&self) -> bool {
        self.name == OPERATOR
    }

    pub fn share(&self) -> Share {
        Share {
            tenant: self.number,
            memory_bytes: self.terms().quota.memory_bytes,
            weight: self.terms().quota.weight,
            device_ms_per_minute: self.terms().quota.device_ms_per_minute,
        }
    }

    pub fn meter(&self, worker: usize) -> &Arc<Meter> {
        &self.shard(worker).meter
    }

    pub fn jobs_here(&self) -> u64 {
        self.running_jobs.load(Relaxed)
    }

    pub fn admit_job(&self) -> Result<Held> {
        let limit = self.terms().quota.concurrent_jobs;
        let left = limit.saturating_sub(self.jobs_elsewhere.load(Relaxed));
        Held::take(&self.running_jobs, 1, left).ok_or_else(|| {
            Error::new(
                Code::QuotaExceeded,
                format!("the `concurrent_jobs` quota of {limit} is in use"),
            )
        })
    }

    /// An upload has a thread for as long as it lasts, so a tenant's uploads take turns.
    pub async fn admit_upload(&self) -> OwnedSemaphorePermit {
        turn(&self.uploads).await
    }

    /// So has the decoding of a large descriptor.
    pub async fn admit_decode(&self) -> OwnedSemaphorePermit {
        turn(&self.decodes).await
    }

    /// One tenant never has all of a worker's sandboxes.
    pub async fn admit_guest(&self, worker: usize) -> OwnedSemaphorePermit {
        turn(&self.shard(worker).sandboxes).await
    }

    /// Nor all of the compilers.
    pub async fn admit_compile(&self) -> OwnedSemaphorePermit {
        turn(&self.compiles).await
    }

    /// Counts a tensor of a guest that has `held_bytes` of others.
    pub fn hold_guest_bytes(&self, bytes: u64, held_bytes: impl FnOnce() -> u64) -> Result<Held> {
        let limit = self.terms().quota.memory_bytes;
        Held::take(&self.guest_bytes, bytes, limit).ok_or_else(|| {
            let (code, whose) = match held_bytes().saturating_add(bytes) > limit {
                true => (Code::MemoryLimit, "the guest's"),
                false => (Code::QuotaExceeded, "the tenant's running guests'"),
            };
            let detail = format!(
                "{bytes} more bytes would take {whose} tensors past the `memory_bytes` quota of {limit}"
            );
            Error::new(code, detail)
        })
    }

    pub fn usage(&self) -> Usage {
        Usage {
            used: self.used(),
            reserved_bytes: self.shards().map(|shard| shard.meter.reserved_bytes()).sum(),
            host_memory_bytes: self.host_bytes.load(Relaxed),
            running_jobs: self.jobs_here() + self.jobs_elsewhere.load(Relaxed),
            stored_bytes: self.stored_bytes(),
            quota: self.terms().quota,
        }
    }
}

async fn turn(turns: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    turns.clone().acquire_owned().await.expect("the semaphore is never closed")
}
