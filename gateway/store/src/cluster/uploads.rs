//! Bytes that are too many for an entry of the log. Each upload has a subject of its own that is
//! never used again, so deleting one cannot race with another of the same content.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::link::{BLOB, Link, PATIENCE, WINDOW, persist, unavailable, wait};
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Upload {
    pub name: Name,
    /// Its messages in the stream of blobs.
    sequences: Vec<u64>,
    pub digest: String,
}

/// The end of an upload's subject.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Name {
    Data { begun_ms: u64, random: u64 },
    Snapshot { mark: u64 },
}

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Name {
    pub fn fresh() -> Self {
        Self::Data { begun_ms: now_ms(), random: super::random() as u64 }
    }

    pub fn precedes(self, horizon_ms: u64) -> bool {
        matches!(self, Self::Data { begun_ms, .. } if begun_ms < horizon_ms)
    }

    fn subject(self) -> String {
        match self {
            Self::Data { begun_ms, random } => format!("{BLOB}.{begun_ms}.{random}"),
            Self::Snapshot { mark } => format!("{BLOB}.snapshot.{mark}"),
        }
    }

    fn of_subject(subject: &str) -> Option<Self> {
        Some(match subject.strip_prefix(BLOB)?.strip_prefix('.')?.split_once('.')? {
            ("snapshot", mark) => Self::Snapshot { mark: mark.parse().ok()? },
            (ms, random) => Self::Data { begun_ms: ms.parse().ok()?, random: random.parse().ok()? },
        })
    }
}

/// These calls block.
impl Link {
    pub fn upload(self: &Arc<Self>, name: Name, from: impl Read) -> Result<Upload> {
        self.send(name, from).inspect_err(|_| self.discard(name))
    }

    fn send(self: &Arc<Self>, name: Name, mut from: impl Read) -> Result<Upload> {
        let (mut sequences, mut hasher) = (Vec::new(), blake3::Hasher::new());
        loop {
            let mut batch = Vec::new();
            from.by_ref().take((WINDOW * self.message_bytes) as u64).read_to_end(&mut batch)?;
            if batch.is_empty() {
                return Ok(Upload { name, sequences, digest: hasher.finalize().to_string() });
            }
            hasher.update(&batch);
            let batch = Bytes::from(batch);
            let chunks = batch.chunks(self.message_bytes);
            let puts = chunks.map(|chunk| self.clone().put(name, batch.slice_ref(chunk)));
            sequences.extend(wait(&self.runtime, try_join_all(Vec::from_iter(puts)))?);
        }
    }

    /// What it has written is right only if it succeeds.
    pub fn download(self: &Arc<Self>, upload: &Upload, mut into: impl Write) -> Result<()> {
        let mut hasher = blake3::Hasher::new();
        for batch in upload.sequences.chunks(WINDOW) {
            let gets = Vec::from_iter(batch.iter().map(|&sequence| self.clone().get(sequence)));
            for chunk in wait(&self.runtime, try_join_all(gets))? {
                hasher.update(&chunk);
                into.write_all(&chunk)?;
            }
        }
        match hasher.finalize().to_string() == upload.digest {
            true => Ok(()),
            false => Err(Error::Damaged(format!("{} has other bytes", upload.name.subject()))),
        }
    }

    pub fn delete(self: &Arc<Self>, name: Name) -> Result<()> {
        self.run(|link| async move { link.purge_blob(name.subject()).await })
    }

    /// Deletes without waiting. What this misses, the janitor finds.
    pub fn discard(self: &Arc<Self>, name: Name) {
        let link = self.clone();
        self.runtime.spawn(async move { link.purge_blob(name.subject()).await });
    }

    pub fn uploads(self: &Arc<Self>) -> Result<Vec<Name>> {
        let all = format!("{BLOB}.>");
        let subjects = self.run(|link| async move { Self::subjects(&link.blobs, all).await })?;
        Ok(subjects.iter().filter_map(|subject| Name::of_subject(subject)).collect())
    }

    async fn put(self: Arc<Self>, name: Name, chunk: Bytes) -> Result<u64> {
        let _room = self.window.acquire().await;
        persist(PATIENCE, || self.publish(name.subject(), chunk.clone())).await
    }

    /// Any replica will do if it has the message, since none ever changes.
    async fn get(self: Arc<Self>, sequence: u64) -> Result<Bytes> {
        let _room = self.window.acquire().await;
        let get = || async {
            match self.blobs.direct_get(sequence).await {
                Ok(message) => Ok(message.payload),
                Err(_) => {
                    Ok(self.blobs.get_raw_message(sequence).await.map_err(unavailable)?.payload)
                }
            }
        };
        persist(PATIENCE, get).await
    }
}
