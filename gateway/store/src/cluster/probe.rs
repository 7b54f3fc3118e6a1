//! Finds out whether this node has all that the log does.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::entry::damaged;
use super::link::unavailable;
use super::replica::Replica;
use crate::{Error, Result};

/// How often the leader is asked where the log ends, which bounds how stale a node can be.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIME: Duration = Duration::from_secs(2);
/// Longer than an election. After that it may be this node's server that is cut off, so others are tried.
const LOYALTY: Duration = Duration::from_secs(10);

/// However many want to know, one question is under way at a time.
pub struct Probe {
    wanted: Notify,
    begun: AtomicU64,
    /// The numbers of the last question that has ended, and of the last that was answered well.
    ended: watch::Sender<(u64, u64)>,
    epoch: Instant,
    /// When that one was asked, from `epoch`.
    confirmed_ms: AtomicU64,
}

impl Probe {
    pub fn new() -> Arc<Self> {
        let (wanted, begun, ended, confirmed_ms) = Default::default();
        Arc::new(Self { wanted, begun, ended, epoch: Instant::now(), confirmed_ms })
    }

    pub fn silence(&self) -> Duration {
        self.epoch.elapsed().saturating_sub(Duration::from_millis(self.confirmed_ms.load(Relaxed)))
    }

    pub async fn catch_up(&self) -> Result<()> {
        // One that has begun may have been answered before whatever the caller has heard of.
        let (number, mut ended) = (self.begun.load(SeqCst) + 1, self.ended.subscribe());
        self.wanted.notify_one();
        match ended.wait_for(|&(ended, _)| ended >= number).await {
            Ok(ended) if ended.1 >= number => Ok(()),
            _ => Err(unavailable("the log's leader does not answer")),
        }
    }

    pub async fn run(self: Arc<Self>, replica: Arc<Replica>) {
        // From a first failure until the next success: what was last folded before it.
        let (mut trouble, mut anchor) = (None, None);
        let mut moved = Instant::now();
        loop {
            let (number, asked) = (self.begun.fetch_add(1, SeqCst) + 1, self.epoch.elapsed());
            let position = replica.folder.position();
            let outcome = timeout(PROBE_TIME, confirm(&replica, anchor)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(unavailable("no answer in time")));
            let now = outcome.as_ref().err().map(std::mem::discriminant);
            match &outcome {
                _ if std::mem::replace(&mut trouble, now) == now => {}
                Ok(()) => tracing::info!("this node is in touch with the cluster again"),
                Err(error) => tracing::warn!(%error, "this node is out of touch with the cluster"),
            }
            anchor = anchor.or(*replica.latest.lock()).filter(|_| outcome.is_err());
            if outcome.is_ok() {
                self.confirmed_ms.store(asked.as_millis() as u64, Relaxed);
            } else if matches!(outcome, Err(Error::Unavailable(_)))
                && self.silence() > LOYALTY
                && moved.elapsed() > PROBE_TIME
                && replica.link.client.connection_state() == State::Connected
                && replica.folder.position() == position
            {
                moved = Instant::now();
                replica.link.move_on().await;
            }
            self.ended
                .send_modify(|it| *it = (number, if outcome.is_ok() { number } else { it.1 }));
            _ = timeout(PROBE_INTERVAL, self.wanted.notified()).await;
        }
    }
}

/// NATS may come back from an outage without its latest entries, or from a backup. So the log must
/// still have the `anchor`, or else it is not the one that this node has folded.
async fn confirm(replica: &Replica, anchor: Option<(u64, blake3::Hash)>) -> Result<()> {
    if replica.link.client.connection_state() != State::Connected {
        return Err(unavailable("there is no connection"));
    }
    let position = replica.folder.position();
    let (first, last) = replica.extent().await?;
    let mut is_same = last >= position;
    if let Some((at, digest)) = anchor.filter(|&(at, _)| is_same && at >= first) {
        let entry = replica.link.log.get_raw_message(at).await.map_err(unavailable)?;
        is_same = blake3::hash(&entry.payload) == digest;
    }
    if !is_same {
        return Err(damaged("the log has lost entries. If this lasts, restart this node"));
    }
    replica.learn_of(last);
    let mut folded = replica.folded.subscribe();
    folded.wait_for(|&folded| folded >= last).await.map(drop).map_err(unavailable)
}
