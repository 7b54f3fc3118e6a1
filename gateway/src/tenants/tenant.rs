use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wavegate_protocol::Share;
use wavegate_wave::{Code, Error, Result, limits};

use super::OPERATOR;
use super::catalog::Catalog;
use super::meter::{Meter, Metered};
use super::quota::Quota;
use super::waves::WaveCache;
use crate::broker::PlanAllowance;
use crate::queue::Queue;

pub struct Tenant {
    pub name: String,
    terms: ArcSwap<Terms>,
    pub queue: Queue,
    number: u64,
    pub(super) catalog: ArcSwap<Catalog>,
    /// Held from reading the catalog to replacing it. Says whether the tenant has been deleted.
    pub(super) committing: Arc<tokio::sync::Mutex<bool>>,
    pub(super) waves: WaveCache,
    pub plans: Arc<PlanAllowance>,
    uploads: Arc<Semaphore>,
    decodes: Arc<Semaphore>,
    /// For each worker.
    sandboxes: Box<[Arc<Semaphore>]>,
    reply_bytes: Arc<AtomicU64>,
    running_jobs: Arc<AtomicU64>,
    /// The tensors that its guests hold.
    guest_bytes: Arc<AtomicU64>,
    meters: Box<[Arc<Meter>]>,
}

/// What the operator allows a tenant.
#[derive(Clone, Copy)]
pub struct Terms {
    pub quota: Quota,
    pub is_suspended: bool,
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

    /// The same bytes, which keep a part of the quota until they have been sent.
    pub fn attach(held: Option<Self>, bytes: impl Into<Bytes>) -> Bytes {
        struct Attached(Bytes, #[expect(dead_code, reason = "it is only dropped")] Held);
        impl AsRef<[u8]> for Attached {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        match held {
            Some(held) => Bytes::from_owner(Attached(bytes.into(), held)),
            None => bytes.into(),
        }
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
    pub(super) fn new(name: String, terms: Terms, catalog: Catalog, workers: usize) -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        Self {
            name,
            terms: ArcSwap::from_pointee(terms),
            queue: Queue::default(),
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            catalog: ArcSwap::from_pointee(catalog),
            committing: Arc::default(),
            waves: WaveCache::default(),
            uploads: Arc::new(Semaphore::new(limits::CONCURRENT_UPLOADS)),
            plans: Arc::default(),
            decodes: Arc::new(Semaphore::new(limits::CONCURRENT_DECODES)),
            sandboxes: (0..workers)
                .map(|_| Arc::new(Semaphore::new(limits::TENANT_SANDBOXES)))
                .collect(),
            reply_bytes: Arc::default(),
            running_jobs: Arc::default(),
            guest_bytes: Arc::default(),
            meters: (0..workers).map(|_| Arc::default()).collect(),
        }
    }

    pub fn terms(&self) -> Terms {
        **self.terms.load()
    }

    pub(super) fn set_terms(&self, terms: Terms) {
        self.terms.store(Arc::new(terms));
        // Sidecars know a quota only through the plans that were made under it.
        self.waves.clear();
        if terms.is_suspended {
            self.queue.dismiss_followers();
        }
    }

    pub fn check_active(&self) -> Result<()> {
        if self.terms().is_suspended {
            return Err(Error::new(Code::Forbidden, "the operator has suspended this tenant"));
        }
        Ok(())
    }

    pub fn is_operator(&self) -> bool {
        self.name == OPERATOR
    }

    pub fn share(&self) -> Share {
        Share {
            tenant: self.number,
            memory_bytes: self.terms().quota.memory_bytes,
            weight: self.terms().quota.weight,
        }
    }

    pub fn meter(&self, worker: usize) -> &Arc<Meter> {
        &self.meters[worker]
    }

    pub fn admit_job(&self) -> Result<Held> {
        let limit = self.terms().quota.concurrent_jobs;
        Held::take(&self.running_jobs, 1, limit).ok_or_else(|| {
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
        turn(&self.sandboxes[worker]).await
    }

    /// Counts a reply of about this size, unless it is small. Any one reply can be had.
    pub fn hold_reply(&self, bytes: usize) -> Result<Option<Held>> {
        let limit = limits::UNSENT_REPLY_BYTES;
        let hold = || {
            Held::take(&self.reply_bytes, bytes.min(limit) as u64, limit as u64).ok_or_else(|| {
                Error::new(
                    Code::QuotaExceeded,
                    format!("the tenant's unread replies may have at most {limit} bytes"),
                )
            })
        };
        (bytes > limits::INLINE_WORK_BYTES).then(hold).transpose()
    }

    /// Counts a tensor of a guest that has `held_bytes` of others.
    pub fn hold_guest_bytes(&self, bytes: u64, held_bytes: impl FnOnce() -> u64) -> Result<Held> {
        let limit = self.terms().quota.memory_bytes;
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
            quota: self.terms().quota,
        }
    }
}

async fn turn(turns: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    turns.clone().acquire_owned().await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_counts_until_its_last_byte_is_dropped() {
        let terms = Terms { quota: crate::tenants::quota::UNLIMITED, is_suspended: false };
        let tenant = Tenant::new(OPERATOR.into(), terms, Catalog::default(), 1);
        let unsent = Held::attach(tenant.hold_reply(usize::MAX).unwrap(), "text").slice(2..);
        assert!(tenant.hold_reply(limits::INLINE_WORK_BYTES).is_ok());
        assert!(tenant.hold_reply(limits::INLINE_WORK_BYTES + 1).is_err());
        drop(unsent);
        assert!(tenant.hold_reply(limits::UNSENT_REPLY_BYTES).is_ok());
    }
}
