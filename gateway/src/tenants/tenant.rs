use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wavegate_protocol::Share;
use wavegate_wave::{Code, Error, Result, limits};

use super::OPERATOR;
use super::catalog::Catalog;
use super::meter::{Meter, Metered};
use super::quota::Quota;
use super::waves::WaveCache;

pub struct Tenant {
    pub name: String,
    pub quota: Quota,
    number: u64,
    pub(super) catalog: ArcSwap<Catalog>,
    /// Held from reading the catalog to replacing it.
    pub(super) committing: Arc<tokio::sync::Mutex<()>>,
    pub(super) waves: WaveCache,
    uploads: Arc<Semaphore>,
    running_jobs: Arc<AtomicU64>,
    /// The tensors that its guests hold.
    guest_bytes: Arc<AtomicU64>,
    meters: Box<[Arc<Meter>]>,
}

/// Part of a quota, which is given back when this is dropped.
pub struct Held {
    total: Arc<AtomicU64>,
    pub amount: u64,
}

impl Held {
    fn take(total: &Arc<AtomicU64>, amount: u64, limit: u64) -> Option<Self> {
        total
            .fetch_update(Relaxed, Relaxed, |total| {
                total.checked_add(amount).filter(|&sum| sum <= limit)
            })
            .ok()?;
        Some(Self { total: total.clone(), amount })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}

#[derive(Serialize)]
pub struct Usage {
    #[serde(flatten)]
    metered: Metered,
    running_jobs: u64,
    stored_bytes: u64,
    quota: Quota,
}

impl Tenant {
    pub(super) fn new(name: String, quota: Quota, catalog: Catalog, workers: usize) -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        Self {
            name,
            quota,
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            catalog: ArcSwap::from_pointee(catalog),
            committing: Arc::default(),
            waves: WaveCache::default(),
            uploads: Arc::new(Semaphore::new(limits::CONCURRENT_UPLOADS)),
            running_jobs: Arc::default(),
            guest_bytes: Arc::default(),
            meters: (0..workers).map(|_| Arc::default()).collect(),
        }
    }

    pub fn is_operator(&self) -> bool {
        self.name == OPERATOR
    }

    pub fn share(&self) -> Share {
        Share {
            tenant: self.number,
            memory_bytes: self.quota.memory_bytes,
            weight: self.quota.weight,
        }
    }

    pub fn meter(&self, worker: usize) -> &Arc<Meter> {
        &self.meters[worker]
    }

    pub fn admit_job(&self) -> Result<Held> {
        let limit = self.quota.concurrent_jobs;
        Held::take(&self.running_jobs, 1, limit).ok_or_else(|| {
            Error::new(
                Code::QuotaExceeded,
                format!("the `concurrent_jobs` quota of {limit} is in use"),
            )
        })
    }

    /// An upload has a thread for as long as it lasts, so a tenant's uploads take turns.
    pub async fn admit_upload(&self) -> OwnedSemaphorePermit {
        self.uploads.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Counts a tensor of a guest that has `held_bytes` of others.
    pub fn hold_guest_bytes(&self, bytes: u64, held_bytes: impl FnOnce() -> u64) -> Result<Held> {
        let limit = self.quota.memory_bytes;
        Held::take(&self.guest_bytes, bytes, limit).ok_or_else(|| {
            let (code, whose) = match held_bytes().saturating_add(bytes) > limit {
                true => (Code::MemoryLimit, "the guest's"),
                false => (Code::QuotaExceeded, "the tenant's running guests'"),
            };
            Error::new(code, format!("{bytes} more bytes would take {whose} tensors past the `memory_bytes` quota of {limit}"))
        })
    }

    pub fn usage(&self) -> Usage {
        Usage {
            metered: Meter::total(&self.meters),
            running_jobs: self.running_jobs.load(Relaxed),
            stored_bytes: self.catalog.load().stored_bytes,
            quota: self.quota,
        }
    }
}
