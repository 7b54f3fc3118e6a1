//! Reclaims what the cluster no longer needs. Every node does this, after a random delay, and the
//! log settles any race between them. These calls block.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use futures_util::StreamExt;

use super::entry::{PLACES, Place, Step};
use super::link::unavailable;
use super::replica::{Replica, Verdict};
use super::uploads::{Name, now_ms};
use crate::Result;

/// Where nodes name the blobs that have no record, but that their jobs can still read.
pub const HELD: &str = "wavegate.held";
const DIGESTS_AT_ONCE: usize = 2048;
/// The log is cut after so many entries, or so many times `grace`.
const LOG_ENTRIES: f64 = 100_000.0;
const LOG_GRACES: u32 = 20;
/// An upload has this many times `grace` to be committed.
const UPLOAD_GRACES: u32 = 120;

#[derive(Clone)]
pub struct Janitor {
    pub replica: Arc<Replica>,
    /// How long a blob outlasts its last use.
    pub grace: Duration,
}

/// From 1 to 1.5, so that one node is usually done before another begins.
fn delay() -> f64 {
    1.0 + fastrand::f64() / 2.0
}

impl Janitor {
    /// Tells the others which of the loose blobs this node has use for.
    pub fn hold_blobs(&self) -> Result<()> {
        let Replica { loose, folder, link, .. } = &*self.replica;
        let loosened =
            Vec::from_iter(loose.lock().iter().map(|(digest, at)| (digest.clone(), *at)));
        let mut held = Vec::new();
        for (digest, at) in loosened {
            if folder.records.refer_to(&digest)? {
                let mut loose = loose.lock();
                // It may have lost that record since.
                if loose.get(&digest) == Some(&at) {
                    loose.remove(&digest);
                }
            } else if folder.blobs.is_held(&digest) {
                held.push(digest);
            }
        }
        for digests in held.chunks(DIGESTS_AT_ONCE) {
            let text = digests.join(" ");
            link.run(|link| async move {
                link.client.publish(HELD, text.into()).await.map_err(unavailable)
            })?;
        }
        Ok(())
    }

    pub async fn hear_holders(self, mut holders: Subscriber) {
        while let Some(message) = holders.next().await {
            let mut loose = self.replica.loose.lock();
            for digest in String::from_utf8_lossy(&message.payload).split(' ') {
                loose.get_mut(digest).into_iter().for_each(|at| *at = Instant::now());
            }
        }
    }

    /// For a node that has been out of touch, and so may not have heard who holds what.
    pub fn start_over(&self) {
        self.replica.loose.lock().values_mut().for_each(|at| *at = Instant::now());
    }

    pub fn reclaim_blobs(&self) -> Result<()> {
        let (replica, grace) = (&self.replica, self.grace.mul_f64(delay()));
        loop {
            let loose = replica.loose.lock();
            let idle = loose.iter().filter(|(_, at)| at.elapsed() > grace).take(DIGESTS_AT_ONCE);
            let digests = Vec::from_iter(idle.map(|(digest, _)| digest.clone()));
            drop(loose);
            if digests.is_empty() {
                return Ok(());
            } else if let Verdict::Forgotten(names) = replica.append(Step::Forget(digests), None)? {
                names.into_iter().try_for_each(|name| replica.link.delete(name))?;
            }
        }
    }

    /// If it is time, puts a snapshot in the place of the log so far.
    pub fn compact(&self) -> Result<()> {
        let (replica, delay) = (&self.replica, delay());
        let (last_mark, marked_at) = *replica.marked.lock();
        let entries = replica.folder.position().saturating_sub(last_mark) as f64;
        if entries < LOG_ENTRIES * delay
            && marked_at.elapsed() < (self.grace * LOG_GRACES).mul_f64(delay)
        {
            return Ok(());
        }
        let horizon_ms = now_ms().saturating_sub((self.grace * UPLOAD_GRACES).as_millis() as u64);
        let Verdict::Marked(mark, records) = replica.append(Step::Mark { horizon_ms }, None)?
        else {
            unreachable!("a mark is never refused")
        };
        replica.save_snapshot(mark, &records)?;
        let mut used = HashSet::new();
        records.each(|key, row| {
            if key.starts_with(PLACES) {
                used.extend(Place::of_row(&row)?.upload().map(|upload| upload.name));
            }
            Ok(())
        })?;
        drop(records);
        // Nodes that are a moment behind need not load the snapshot.
        std::thread::sleep(self.grace);
        replica.cut_log(mark)?;
        let is_unused = |name: &Name| match *name {
            Name::Snapshot { mark: older } => older < mark,
            Name::Data { .. } => name.precedes(horizon_ms) && !used.contains(name),
        };
        let mut unused = replica.link.uploads()?.into_iter().filter(is_unused);
        unused.try_for_each(|name| replica.link.delete(name))
    }
}
