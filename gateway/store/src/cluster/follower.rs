//! Keeps this node at the end of the log. Entries are pushed to it as they are stored, and it asks
//! the log's leader for any that it has missed. That needs no consumer, whose server could die too.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use async_nats::header::NATS_SEQUENCE;
use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::link::{PAUSE, WINDOW, unavailable, wait};
use super::replica::Replica;
use crate::Result;

/// How often the leader is asked where the log ends, which bounds how stale a node can be.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIME: Duration = Duration::from_secs(2);
/// How long an entry that is known of may take to be pushed, before it is asked for.
const PUSH_TIME: Duration = Duration::from_millis(20);

enum News {
    Pushed(u64, Message),
    Missed(u64),
}

impl Replica {
    /// Blocks until the store closes.
    pub fn follow(&self, mut pushes: Subscriber, mut closed: watch::Receiver<()>) {
        // What a watcher drops may want a runtime.
        let (_entered, mut is_stuck) = (self.link.runtime.enter(), false);
        loop {
            let news = self.link.runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = closed.changed() => None,
                    news = self.news(&mut pushes) => news,
                }
            });
            let outcome = match news {
                None => return,
                Some(News::Missed(position)) => self.fetch_through(position),
                Some(News::Pushed(position, message)) => self.take(position, &message.payload),
            };
            if let Err(error) = &outcome {
                if !is_stuck {
                    tracing::warn!(%error, "this node cannot follow the cluster's log");
                }
                std::thread::sleep(PAUSE);
            }
            is_stuck = outcome.is_err();
        }
    }

    async fn news(&self, pushes: &mut Subscriber) -> Option<News> {
        let missed = async {
            let (mut known, position) = (self.known.subscribe(), self.folder.position());
            let known = *known.wait_for(|&known| known > position).await.ok()?;
            sleep(PUSH_TIME).await;
            Some(News::Missed(known))
        };
        tokio::select! {
            biased;
            message = pushes.next() => {
                let message = message?;
                let header = message.headers.as_ref().and_then(|all| all.get_last(NATS_SEQUENCE));
                let position = header.and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
                Some(News::Pushed(position, message))
            }
            missed = missed => missed,
        }
    }

    fn take(&self, position: u64, entry: &[u8]) -> Result<()> {
        self.learn_of(position);
        self.fetch_through(position.saturating_sub(1))?;
        if position == self.folder.position() + 1 { self.fold(position, entry) } else { Ok(()) }
    }

    pub fn fetch_through(&self, last: u64) -> Result<()> {
        while self.folder.position() < last {
            if let Err(error) = self.fetch_some(last)
                && !self.skip_to_snapshot()?
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn fetch_some(&self, last: u64) -> Result<()> {
        let get = |position| {
            let link = self.link.clone();
            async move { link.log.get_raw_message(position).await.map_err(unavailable) }
        };
        let gets = Vec::from_iter((self.folder.position() + 1..=last).take(2 * WINDOW).map(get));
        let entries = wait(&self.link.runtime, try_join_all(gets))?;
        entries.iter().try_for_each(|entry| self.fold(entry.sequence, &entry.payload))
    }

    /// The log's first and last positions, as its leader has them.
    pub fn extent(&self) -> impl Future<Output = Result<(u64, u64)>> + use<> {
        let link = self.link.clone();
        async move {
            let info = link.log.get_info().await.map_err(unavailable)?;
            if info.cluster.is_some_and(|cluster| cluster.leader.is_none()) {
                return Err(unavailable("the log has no leader"));
            }
            Ok((info.state.first_sequence, info.state.last_sequence))
        }
    }
}

/// Finds out whether this node has all that the log does. However many want to know, one question
/// is under way at a time.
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
        let mut was_current = true;
        loop {
            let (number, asked) = (self.begun.fetch_add(1, SeqCst) + 1, self.epoch.elapsed());
            let outcome = timeout(PROBE_TIME, confirm(&replica)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(unavailable("no answer in time")));
            match &outcome {
                Ok(()) if !was_current => tracing::info!("this node is in touch with the cluster"),
                Err(error) if was_current => tracing::warn!(%error, "this node is out of touch"),
                _ => {}
            }
            was_current = outcome.is_ok();
            if was_current {
                self.confirmed_ms.store(asked.as_millis() as u64, Relaxed);
            }
            self.ended.send_modify(|it| *it = (number, if was_current { number } else { it.1 }));
            _ = timeout(PROBE_INTERVAL, self.wanted.notified()).await;
        }
    }
}

async fn confirm(replica: &Replica) -> Result<()> {
    if replica.link.client.connection_state() != async_nats::connection::State::Connected {
        return Err(unavailable("there is no connection"));
    }
    let position = replica.folder.position();
    let (_, last) = replica.extent().await?;
    if last < position {
        return Err(unavailable(
            "the log is shorter than it was. If it was restored, restart this node",
        ));
    }
    replica.learn_of(last);
    replica
        .folded
        .subscribe()
        .wait_for(|&folded| folded >= last)
        .await
        .map(drop)
        .map_err(unavailable)
}
