//! What one worker keeps of one tenant, so that its requests write to nothing that another's do.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{Notify, Semaphore};
use wavegate_wave::{Code, Error, Result, limits};

use super::{Meter, Tenant};
use crate::job::Turns;

#[repr(align(128))]
pub struct Shard {
    pub(super) meter: Arc<Meter>,
    pub(super) sandboxes: Arc<Semaphore>,
    /// For its quick jobs.
    pub turns: Turns,
    /// Notified when the operator changes the tenant or its tokens.
    pub(super) changed: Notify,
    /// Requests that the tenant's rate has already allowed.
    pub(super) permits: AtomicU32,
    /// Requests in progress.
    pub requests: AtomicU64,
}

impl Default for Shard {
    fn default() -> Self {
        let sandboxes = Arc::new(Semaphore::new(limits::TENANT_SANDBOXES));
        let (meter, turns, changed, permits, requests) = Default::default();
        Self { meter, sandboxes, turns, changed, permits, requests }
    }
}

/// A second's requests can come at once. Workers draw a millisecond's at a time, so that they
/// seldom meet here, and a rate under 2,000 is exact.
pub(super) struct Rate {
    pub per_second: NonZero<u32>,
    limiter: DefaultDirectRateLimiter,
    /// Requests allowed here since other nodes were last told, and theirs that have not fitted yet.
    drawn: AtomicU64,
    owed: AtomicU64,
}

impl Rate {
    pub fn new(per_second: NonZero<u32>) -> Self {
        let limiter = RateLimiter::direct(Quota::per_second(per_second));
        Self { per_second, limiter, drawn: 0.into(), owed: 0.into() }
    }

    pub fn take_drawn(&self) -> u64 {
        self.drawn.swap(0, Relaxed)
    }

    /// Counts more of other nodes' requests, and as many of the earlier ones as now fit.
    pub fn repay(&self, more: u64) {
        let mut owed = self.owed.load(Relaxed).saturating_add(more);
        let mut step = owed.min(self.per_second.get().into()) as u32;
        while let Some(count) = NonZero::new(owed.min(step.into()) as u32) {
            match self.limiter.check_n(count) {
                Ok(Ok(())) => owed -= u64::from(count.get()),
                _ => step /= 2,
            }
        }
        self.owed.store(owed, Relaxed);
    }

    fn draw(&self) -> Result<u32> {
        let count = NonZero::new(self.per_second.get() / 1000).unwrap_or(NonZero::<u32>::MIN);
        if self.owed.load(Relaxed) == 0
            && let Ok(Ok(())) = self.limiter.check_n(count)
        {
            self.drawn.fetch_add(count.get().into(), Relaxed);
            return Ok(count.get());
        }
        let detail = format!("the `requests_per_second` quota of {} is used up", self.per_second);
        Err(Error::new(Code::QuotaExceeded, detail))
    }
}

impl Tenant {
    /// Counts a request against the rate. Only the shard's own worker calls this.
    pub fn take_permit(&self, shard: &Shard) -> Result<()> {
        if shard.permits.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            shard.permits.store(self.rate.load().draw()? - 1, Relaxed);
        }
        Ok(())
    }
}

/// Whether something that all tenants share has room, were `used` of its `limit` in use and `own`
/// of that one tenant's. Each can have three quarters of what the others leave, so a flood sheds
/// its own sender first.
pub fn has_room(used: u64, own: u64, limit: u64) -> bool {
    limit.checked_sub(used).is_some_and(|free| own <= 3 * free)
}
