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

struct Entry<T> {
    sidecar: Weak<Sidecar>,
    serial: u64,
    making: Shared<BoxFuture<'static, Result<Arc<T>>>>,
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
                Some((making, None)) => making.clone(),
                _ => {
                    entries.retain(|entry| {
                        entry.serial != sidecar.serial
                            && entry.sidecar.upgrade().is_some_and(|other| !other.has_exited())
                    });
                    let making = make().boxed().shared();
                    entries.push(Entry {
                        sidecar: Arc::downgrade(sidecar),
                        serial: sidecar.serial,
                        making: making.clone(),
                    });
                    making
                }
            }
        };
        making.await
    }
}
