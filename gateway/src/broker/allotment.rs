//! A tenant's `device_ms_per_minute` on one device, over all of its sidecars. Each of those knows
//! only its own part, forgets it when it ends, and may be the tenant's own. So a wave waits here first.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_protocol::{DeviceId, DeviceTime, Ration, Share};

/// A change of the quota begins a new count.
type Key = (DeviceId, NonZero<u64>);

/// One tenant's.
#[derive(Default)]
pub struct Allotments(Mutex<HashMap<Key, Arc<Allotment>>>);

pub struct Allotment {
    share: Share,
    ration: Mutex<Ration>,
    /// What has been used since other nodes were last told.
    untold_ns: AtomicU64,
}

/// One wave's part of an allotment.
pub struct Claim {
    allotment: Arc<Allotment>,
    since: Instant,
}

impl Allotments {
    /// `None` if there is nothing to count, which keeps most tenants' waves off these locks.
    pub fn on(&self, device: DeviceId, share: Share) -> Option<Arc<Allotment>> {
        let key = (device, share.device_ms_per_minute?);
        let new = || Arc::new(Allotment { share, ration: Mutex::default(), untold_ns: 0.into() });
        Some(self.0.lock().entry(key).or_insert_with(new).clone())
    }

    /// The nanoseconds that have been used on each device since the last call.
    pub fn take_untold(&self) -> Vec<(DeviceId, u64)> {
        let allotments = self.0.lock();
        let used =
            allotments.iter().map(|(&(device, _), it)| (device, it.untold_ns.swap(0, Relaxed)));
        used.filter(|&(_, ns)| ns > 0).collect()
    }

    /// Counts time that was used on another node's device of this name.
    pub fn charge(&self, device: DeviceId, share: Share, time: Duration) {
        if let Some(allotment) = self.on(device, share) {
            allotment.ration.lock().charge(share, time, Instant::now());
        }
    }
}

impl Allotment {
    /// Waits until the tenant owes no time.
    pub async fn claim(self: &Arc<Self>) -> Claim {
        loop {
            let since = Instant::now();
            let wait = self.ration.lock().wait(self.share, Duration::ZERO, since);
            if wait.is_zero() {
                return Claim { allotment: self.clone(), since };
            }
            tokio::time::sleep(wait).await;
        }
    }
}

impl Claim {
    /// Charged as of its start, so that a wave which its sidecar has slowed does not wait twice.
    pub fn end(self, used: DeviceTime) {
        let Allotment { share, ration, untold_ns } = &*self.allotment;
        untold_ns.fetch_add(used.ns, Relaxed);
        ration.lock().charge(*share, Duration::from_nanos(used.ns), self.since);
    }
}
