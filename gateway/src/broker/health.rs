//! Keeps a wave that kills sidecars from doing so again and again, or to the same jobs twice.
//!
//! Nobody knows which of a sidecar's waves ended it, so all are suspects until they have run again.
//! Suspects run one at a time, and one that is there at several ends in a row is quarantined.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use wavegate_wave::{Code, Error, Result, limits};

use super::sidecar::Sidecar;

static PROBATION: Semaphore = Semaphore::const_new(1);

/// A suspect's turn.
pub type Probation = Option<SemaphorePermit<'static>>;

#[derive(Default)]
pub struct Health {
    /// The sidecars that have ended under it since one last saw it through.
    losses: AtomicU32,
    /// The serial of the last of those, and when it ended.
    last: Mutex<Option<(u64, Instant)>>,
}

impl Health {
    pub fn is_suspect(&self) -> bool {
        self.losses.load(Relaxed) > 0
    }

    /// A suspect that has waited long goes on without a turn.
    pub async fn admit(&self) -> Result<Probation> {
        self.check()?;
        let turn = timeout(limits::PROBATION_TIME, PROBATION.acquire()).await;
        self.check()?;
        Ok(turn.ok().and_then(Result::ok).filter(|_| self.is_suspect()))
    }

    fn check(&self) -> Result<()> {
        let (losses, last) = (self.losses.load(Relaxed), *self.last.lock());
        let left = last.and_then(|(_, at)| limits::QUARANTINE_TIME.checked_sub(at.elapsed()));
        let Some(left) = left.filter(|_| losses >= limits::QUARANTINE_LOSSES) else {
            return Ok(());
        };
        let detail = format!(
            "{losses} sidecars in a row ended while they had this wave, so it is refused for \
             another {} s",
            left.as_secs()
        );
        Err(Error::new(Code::Quarantined, detail).within("wave"))
    }

    /// Notes that the wave has failed in a sidecar, which counts if that has ended.
    pub fn fail(&self, sidecar: &Sidecar) {
        let mut last = self.last.lock();
        if sidecar.has_exited() && last.is_none_or(|(serial, _)| serial < sidecar.serial) {
            *last = Some((sidecar.serial, Instant::now()));
            if self.losses.fetch_add(1, Relaxed) + 1 >= limits::QUARANTINE_LOSSES {
                tracing::warn!(device = %sidecar.device, "a wave is quarantined");
            }
        }
    }

    /// Every worker reads this, so it is written only when it changes.
    pub fn clear(&self) {
        if self.is_suspect() {
            self.losses.store(0, Relaxed);
        }
    }
}
