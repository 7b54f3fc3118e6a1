use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use wavegate_wave::Result;

use super::sidecar::Sidecar;

/// Something that is made at most once in each sidecar, and again in one that replaces it.
///
/// The making is kept here, so jobs that need the same thing share it, and it is not lost when
/// the job that began it gives up.
pub struct PerSidecar<T>(Mutex<Vec<Entry<T>>>);

type Making<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

struct Entry<T> {
    sidecar: Weak<Sidecar>,
    serial: u64,
    making: Making<T>,
}

impl<T> Default for PerSidecar<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + Sync + 'static> PerSidecar<T> {
    pub fn get(&self, sidecar: &Sidecar) -> Option<Arc<T>> {
        let entries = self.0.lock();
        let entry = entries.iter().find(|entry| entry.serial == sidecar.serial)?;
        entry.making.peek()?.as_ref().ok().cloned()
    }

    /// Whether the making has begun.
    pub fn has(&self, sidecar: &Sidecar) -> bool {
        self.0.lock().iter().any(|entry| entry.serial == sidecar.serial)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// A failure is not remembered. The future must not own this, or neither would ever be freed.
    pub async fn get_or_make<F>(
        &self,
        sidecar: &Arc<Sidecar>,
        make: impl FnOnce() -> F,
    ) -> Result<Arc<T>>
    where
        F: Future<Output = Result<Arc<T>>> + Send + 'static,
    {
        let making = {
            let mut entries = self.0.lock();
            let known = entries.iter().find(|entry| entry.serial == sidecar.serial);
            match known.map(|entry| (&entry.making, entry.making.peek())) {
                Some((_, Some(Ok(made)))) => return Ok(made.clone()),
                Some((making, None)) => {
                    // It may own a turn, which a job that only waits must neither keep nor pay for.
                    drop(make);
                    making.clone()
                }
                _ => Self::begin(&mut entries, sidecar, make().boxed().shared()),
            }
        };
        making.await
    }

    /// Also forgets what was made in sidecars that have exited.
    fn begin(entries: &mut Vec<Entry<T>>, sidecar: &Arc<Sidecar>, making: Making<T>) -> Making<T> {
        let (sidecar, serial) = (Arc::downgrade(sidecar), sidecar.serial);
        let is_live = |entry: &Entry<T>| entry.sidecar.upgrade().is_some_and(|it| !it.has_exited());
        entries.retain(|entry| entry.serial != serial && is_live(entry));
        entries.push(Entry { sidecar, serial, making: making.clone() });
        making
    }
}
