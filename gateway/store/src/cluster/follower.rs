//! Keeps this node at the end of the log. Entries are pushed to it as they are stored, and it asks
//! the log's leader for any that it has missed. That needs no consumer, whose server could die too.

use std::collections::HashSet;
use std::time::Duration;

use async_nats::header::NATS_SEQUENCE;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{ClusterInfo, PeerInfo};
use async_nats::{Message, Subscriber};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::sleep;

use super::link::{PAUSE, WINDOW, unavailable, wait};
use super::replica::Replica;
use crate::Result;

/// How long an entry that is known of may take to be pushed, before it is asked for.
const PUSH_TIME: Duration = Duration::from_millis(20);

/// Replicas answer their leader each second, and look for another after 4 s at the soonest.
const LEASE: Duration = Duration::from_secs(3);

enum News {
    Pushed(u64, Message),
    Missed(u64),
}

/// A leader that has been cut off goes on answering for up to 20 s, while another takes writes.
fn is_led(cluster: &ClusterInfo) -> bool {
    // The time is zero for one that has never been heard.
    let follows =
        |peer: &&PeerInfo| peer.active < LEASE && (peer.current || !peer.active.is_zero());
    cluster.leader.is_some()
        && 2 * cluster.replicas.iter().filter(follows).count() >= cluster.replicas.len()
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
                && !self.skip_refused()?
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
        let entries = wait(&self.link.runtime, join_all(gets).map(Ok))?;
        let fold = |entry: StreamMessage| self.fold(entry.sequence, &entry.payload);
        entries.into_iter().try_for_each(|entry| fold(entry?))
    }

    /// 2.9 stores a message before it finds that the account is full, and then deletes it. On a
    /// later server a gap is damage, and going on would hide that.
    fn skip_refused(&self) -> Result<bool> {
        if self.link.client.is_server_compatible(2, 10, 0) {
            return Ok(false);
        }
        let (info, start) =
            (self.link.log.info_builder().with_deleted(true), self.folder.position());
        let found = wait(&self.link.runtime, async { info.fetch().await.map_err(unavailable) })?;
        let gaps = HashSet::<_>::from_iter(found.info.state.deleted.into_iter().flatten());
        let end = (start + 1..).take_while(|position| gaps.contains(position)).last();
        Ok(end.map(|end| self.reach(end)).is_some())
    }

    /// The log's first and last positions, as its leader has them.
    pub fn extent(&self) -> impl Future<Output = Result<(u64, u64)>> + use<> {
        let link = self.link.clone();
        async move {
            let info = link.log.get_info().await.map_err(unavailable)?;
            if info.cluster.is_some_and(|cluster| !is_led(&cluster)) {
                return Err(unavailable("the log has no leader that most of its replicas follow"));
            }
            Ok((info.state.first_sequence, info.state.last_sequence))
        }
    }
}
