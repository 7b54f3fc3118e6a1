//! One worker's connections. When they are too many, idle ones make way for the new.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::AbortHandle;

use crate::metrics::Metrics;

/// The pause before a refusal, by how many the connection has had and not been forgiven.
const PAUSES_MS: [u64; 6] = [0, 0, 4, 16, 64, 256];
/// The other replies that it takes to forgive one.
const FORGIVENESS: usize = 32;

/// What one connection is doing. Its clock is the number of connections that have been accepted.
pub struct Activity {
    metrics: Arc<Metrics>,
    active_at: AtomicU64,
    is_busy: AtomicBool,
    has_shown_token: AtomicBool,
    /// [`FORGIVENESS`] for each refusal, less one for each other reply.
    demerits: AtomicUsize,
}

/// Keeps a connection from being closed to make room.
pub struct Busy(Arc<Activity>);

impl Activity {
    pub fn begin(self: &Arc<Self>) -> Busy {
        self.is_busy.store(true, Relaxed);
        Busy(self.clone())
    }

    /// How long to hold a reply back. A client that ignores `Retry-After` would otherwise keep the
    /// worker busy with refusals, in the time that admitted jobs need.
    pub fn pause(&self, is_refusal: bool) -> Option<Duration> {
        let earlier = self.demerits.load(Relaxed);
        let next = if is_refusal { earlier + FORGIVENESS } else { earlier.saturating_sub(1) };
        self.demerits.store(next.min(PAUSES_MS.len() * FORGIVENESS - 1), Relaxed);
        let pause_ms = PAUSES_MS[earlier / FORGIVENESS];
        (is_refusal && pause_ms > 0).then(|| Duration::from_millis(pause_ms))
    }

    pub fn trust(&self) {
        self.has_shown_token.store(true, Relaxed);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.active_at.store(self.0.metrics.accepted.load(Relaxed), Relaxed);
        self.0.is_busy.store(false, Relaxed);
    }
}

struct Open(Arc<Metrics>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.closed.fetch_add(1, Relaxed);
    }
}

pub struct Crowd {
    metrics: Arc<Metrics>,
    limit: usize,
    /// Some have ended. They are looked through only when the list has reached `thin_at`.
    members: Vec<(Arc<Activity>, AbortHandle)>,
    thin_at: usize,
}

impl Crowd {
    pub fn new(metrics: Arc<Metrics>, limit: usize) -> Self {
        Self { metrics, limit, members: Vec::new(), thin_at: 0 }
    }

    pub fn spawn<F>(&mut self, serve: impl FnOnce(Arc<Activity>) -> F)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        if self.members.len() >= self.thin_at {
            self.thin();
        }
        let activity = Arc::new(Activity {
            metrics: self.metrics.clone(),
            active_at: self.metrics.accepted.fetch_add(1, Relaxed).into(),
            is_busy: false.into(),
            has_shown_token: false.into(),
            demerits: 0.into(),
        });
        let (open, served) = (Open(self.metrics.clone()), Box::pin(serve(activity.clone())));
        let task = tokio::spawn(async move {
            let _open = open;
            served.await;
        });
        self.members.push((activity, task.abort_handle()));
    }

    /// Leaves room for an eighth of the limit. Connections that have had their time to show a token
    /// and have not go first, and then those that have been idle longest.
    fn thin(&mut self) {
        self.members.retain(|(_, task)| !task.is_finished());
        let (room, now) = (self.limit / 8, self.metrics.accepted.load(Relaxed));
        let mut excess = self.members.len().saturating_sub(self.limit - room);
        if excess > 0 {
            self.members.sort_by_cached_key(|(activity, _)| {
                let active_at = activity.active_at.load(Relaxed);
                let is_new = now - active_at <= room as u64;
                (is_new || activity.has_shown_token.load(Relaxed), active_at)
            });
            self.members.retain(|(activity, task)| {
                let stays = excess == 0 || activity.is_busy.load(Relaxed);
                if !stays {
                    excess -= 1;
                    self.metrics.evicted.fetch_add(1, Relaxed);
                    task.abort();
                }
                stays
            });
        }
        self.thin_at = (2 * self.members.len()).min(self.limit);
    }
}
