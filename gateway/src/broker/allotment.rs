//! A tenant's quotas on one device, over all of its sidecars. Each of those knows only its own
//! part, forgets it when it ends, and may be the tenant's own. So a wave waits here first.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wavegate_protocol::{DeviceId, DeviceTime, Ration, Share};

/// Memory is counted in these, since a semaphore gives no more than `u32::MAX` at once.
const UNIT_BYTES: u64 = 4096;

/// The quotas that are counted: `device_ms_per_minute` and `memory_bytes`.
type Bounds = (Option<NonZero<u64>>, Option<u32>);

/// One tenant's. A change of its quota begins a new count.
#[derive(Default)]
pub struct Allotments(Mutex<HashMap<(DeviceId, Bounds), Arc<Allotment>>>);

pub struct Allotment {
    share: Share,
    ration: Mutex<Ration>,
    /// With its size.
    room: Option<(Arc<Semaphore>, u32)>,
}

/// One wave's part of an allotment.
pub struct Claim {
    allotment: Arc<Allotment>,
    since: Instant,
    _room: Option<OwnedSemaphorePermit>,
}

impl Allotments {
    /// `None` if there is nothing to count, which keeps most tenants' waves off these locks.
    pub fn on(
        &self,
        device: DeviceId,
        share: Share,
        may_be_native: bool,
    ) -> Option<Arc<Allotment>> {
        let units = u32::try_from(share.memory_bytes / UNIT_BYTES).ok().filter(|_| may_be_native);
        let bounds = (share.device_ms_per_minute, units);
        let new = || {
            let room = units.map(|units| (Arc::new(Semaphore::new(units as usize)), units));
            Arc::new(Allotment { share, ration: Mutex::default(), room })
        };
        (bounds != (None, None))
            .then(|| self.0.lock().entry((device, bounds)).or_insert_with(new).clone())
    }
}

impl Allotment {
    /// Waits until the tenant owes no time, and its other waves leave room for so many bytes.
    pub async fn claim(self: &Arc<Self>, bytes: u64) -> Claim {
        let mut room = None;
        if let Some((free, units)) = &self.room {
            let wanted = bytes.div_ceil(UNIT_BYTES).min((*units).into()) as u32;
            room = free.clone().acquire_many_owned(wanted).await.ok();
        }
        loop {
            let since = Instant::now();
            let wait = self.ration.lock().wait(self.share, Duration::ZERO, since);
            if wait.is_zero() {
                return Claim { allotment: self.clone(), since, _room: room };
            }
            tokio::time::sleep(wait).await;
        }
    }
}

impl Claim {
    /// Charged as of its start, so that a wave which its sidecar has slowed does not wait twice.
    pub fn end(self, used: DeviceTime) {
        let Allotment { share, ration, .. } = &*self.allotment;
        ration.lock().charge(*share, Duration::from_nanos(used.ns), self.since);
    }
}
