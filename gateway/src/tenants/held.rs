//! Parts of quotas that are given back, and the gateway's memory, which is counted in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use wavegate_wave::{Code, Error, Result, limits};

use super::{Tenant, has_room};

/// Part of a quota, which is given back when this is dropped.
pub struct Held {
    total: Arc<AtomicU64>,
    /// Where all tenants' parts are added up too.
    host: Option<Arc<HostMemory>>,
    pub amount: u64,
}

/// What the gateway holds for all tenants: bodies, inputs, guests' memories and unsent replies.
pub struct HostMemory {
    used_bytes: AtomicU64,
    pub limit_bytes: u64,
}

impl HostMemory {
    pub(super) fn new(limit_bytes: u64) -> Self {
        Self { used_bytes: AtomicU64::new(0), limit_bytes }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }
}

/// Gives the new total, if that is `allowed`.
fn add(total: &AtomicU64, amount: u64, allowed: impl Fn(u64) -> bool) -> Option<u64> {
    let sum = |total: u64| total.checked_add(amount).filter(|&sum| allowed(sum));
    total.fetch_update(Relaxed, Relaxed, sum).ok().map(|before| before + amount)
}

impl Held {
    pub(super) fn take(total: &Arc<AtomicU64>, amount: u64, limit: u64) -> Option<Self> {
        add(total, amount, |sum| sum <= limit)?;
        Some(Self { total: total.clone(), host: None, amount })
    }

    /// The same bytes, which keep a part of the quota until the last of them is dropped.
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
        if let Some(host) = &self.host {
            host.used_bytes.fetch_sub(self.amount, Relaxed);
        }
    }
}

impl Tenant {
    /// Counts a reply of about this size until it has been sent.
    pub fn hold_reply(&self, bytes: usize) -> Result<Option<Held>> {
        let mut held = None;
        self.hold_memory(&mut held, bytes, "the reply").map(|()| held)
    }

    /// Makes `held` stand for `bytes` of the gateway's memory, which `what` has grown to. A small
    /// thing is not counted, since the number of requests bounds those.
    pub fn hold_memory(&self, held: &mut Option<Held>, bytes: usize, what: &str) -> Result<()> {
        if bytes <= limits::INLINE_WORK_BYTES {
            Ok(())
        } else {
            self.hold_lasting(held, bytes, what)
        }
    }

    /// The same for something that outlives its request, and so counts however small it is.
    pub(super) fn hold_lasting(
        &self,
        held: &mut Option<Held>,
        bytes: usize,
        what: &str,
    ) -> Result<()> {
        let more = (bytes as u64).saturating_sub(held.as_ref().map_or(0, |held| held.amount));
        if more == 0 {
            return Ok(());
        }
        let (quota, host) = (self.terms().quota.host_memory_bytes, &self.host_memory);
        let refuse = |code, cause: &str| {
            Error::new(code, format!("{what} needs {bytes} bytes of the gateway's memory, {cause}"))
        };
        if bytes as u64 > quota {
            let cause = format!("and the `host_memory_bytes` quota is {quota}");
            return Err(refuse(Code::MemoryLimit, &cause));
        } else if !has_room(bytes as u64, bytes as u64, host.limit_bytes) {
            return Err(refuse(Code::MemoryLimit, "which is more than the service ever gives"));
        }
        let own = add(&self.host_bytes, more, |sum| sum <= quota).ok_or_else(|| {
            let cause = format!("and the `host_memory_bytes` quota of {quota} is in use");
            refuse(Code::QuotaExceeded, &cause)
        })?;
        if add(&host.used_bytes, more, |used| has_room(used, own, host.limit_bytes)).is_none() {
            self.host_bytes.fetch_sub(more, Relaxed);
            return Err(refuse(Code::Overloaded, "which is all in use"));
        }
        let empty = || Held { total: self.host_bytes.clone(), host: Some(host.clone()), amount: 0 };
        held.get_or_insert_with(empty).amount += more;
        Ok(())
    }
}
