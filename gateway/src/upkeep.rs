//! What the service does between requests, and at its end.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;
use wavegate_wave::limits;

use crate::{Service, blocking};

/// How often a drain looks whether the requests have ended.
const DRAIN_INTERVAL: Duration = Duration::from_millis(10);
/// The last replies get this long to be sent, even if the drain has used all its time.
const FAREWELL: Duration = Duration::from_millis(100);

impl Service {
    /// Saves metered use and forgets idle waves, for ever.
    pub(crate) async fn keep_house(self: &Arc<Self>) -> Infallible {
        let mut swept_at = Instant::now();
        loop {
            // In step with the clock, so that no interval lies across two minutes.
            let interval_us = limits::USAGE_INTERVAL.as_micros() as u64;
            let now_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
            sleep(Duration::from_micros(interval_us - now_us % interval_us)).await;
            let (service, sweeps) = (self.clone(), swept_at.elapsed() >= limits::WAVE_IDLE_TIME);
            blocking::run(move || {
                // A failure has been logged, and the next call saves what this one could not.
                _ = service.tenants.save_usage(false);
                if sweeps {
                    service.tenants.all().iter().for_each(|tenant| tenant.forget_idle_waves());
                }
            })
            .await;
            if sweeps {
                swept_at = Instant::now();
            }
        }
    }

    /// Tells load balancers, then refuses new requests and waits for those in progress. A single
    /// node does not wait for its async jobs, which run again at its next start. One of a cluster
    /// does, and gives back those that take too long.
    pub(crate) async fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        let requests = || self.metrics.iter().map(|it| it.requests.load(Relaxed)).sum::<u64>();
        tracing::info!(requests = requests(), "draining");
        self.peers.iter().for_each(|peers| peers.news.notify_one());
        let usual_notice = self.peers.as_ref().map(|_| limits::NODE_DRAIN_NOTICE);
        sleep(self.limits.drain_notice.or(usual_notice).unwrap_or_default()).await;
        _ = self.closed_at.set(Instant::now());
        self.tenants.all().iter().for_each(|tenant| tenant.queue.dismiss_followers());
        let has_jobs = || self.peers.as_ref().is_some_and(|peers| !peers.recall.is_closed());
        while (requests() > 0 || has_jobs()) && self.drain_time_left() > FAREWELL {
            sleep(DRAIN_INTERVAL).await;
        }
        if let Some(peers) = &self.peers {
            peers.leave().await;
        }
        tracing::info!(unfinished_requests = requests(), "stopping");
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed_at.get().is_some()
    }

    pub(crate) fn drain_time_left(&self) -> Duration {
        let spent = self.closed_at.get().map_or(self.limits.drain, Instant::elapsed);
        self.limits.drain.saturating_sub(spent) + FAREWELL
    }
}
