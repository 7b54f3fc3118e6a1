//! Keeps this node at the end of the log. Entries are pushed to it as they are stored, and it asks
//! the log's leader for any that it has missed. That needs no consumer, whose server could die too.

use std::time::Duration;

use async_nats::header::NATS_SEQUENCE;
use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::sleep;

use super::link::{PAUSE, WINDOW, unavailable, wait};
use super::replica::Replica;
use crate::Result;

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
