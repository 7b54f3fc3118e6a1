//! Adds entries to the log, and learns what became of them. These calls block.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::entry::{Entry, Place, Step};
use super::link::{LOG, PATIENCE, persist, unavailable, wait};
use super::replica::{Author, Replica, Verdict};
use super::uploads::{Name, Upload};
use crate::commit::{Commit, Then};
use crate::{Blob, Error, Record, Result};

/// A blob of this size goes in its commit's entry, and so costs no message of its own.
const INLINE_BYTES: u64 = 4096;

impl Replica {
    pub fn commit_to_log(self: &Arc<Self>, commit: Commit) -> Result<()> {
        if !commit.is_urgent {
            let bytes = |(key, record): &(String, Option<Record>)| {
                (key.len() + record.as_ref().map_or(0, |it| it.value.len())) as u64
            };
            self.link.take_room(commit.changes.iter().map(bytes).sum())?;
        }
        let blobs: HashMap<_, _> =
            commit.blobs().map(|blob| (blob.digest().to_owned(), blob.clone())).collect();
        let mut places = Vec::new();
        for (digest, blob) in &blobs {
            // Were a new one not uploaded, a quick reply would show that another tenant has the same.
            let is_new =
                blob.unsent_bytes.swap(0, Relaxed) > 0 || blob.unused_upload.lock().is_some();
            if is_new || Place::of(digest, &self.folder.records)?.is_none() {
                places.push((digest.to_owned(), self.place(blob)?));
            }
        }
        let step = Step::Commit(commit.edit(), places.clone());
        if let Verdict::Taken = self.append(step, commit.then)? {
            for upload in places.iter().filter_map(|(_, place)| place.upload()) {
                self.discard_if_spare(upload);
            }
            return Ok(());
        }
        for (digest, place) in places {
            let upload = place.upload().filter(|upload| !self.has_lapsed(upload.name));
            *blobs[&*digest].unused_upload.lock() = upload.cloned();
        }
        Err(Error::Conflict)
    }

    pub fn send_ahead(&self, commit: &Commit) -> Result<()> {
        for blob in commit.blobs().filter(|blob| blob.unsent_bytes.swap(0, Relaxed) > 0) {
            let upload = self.place(blob)?.upload().cloned();
            *blob.unused_upload.lock() = upload;
        }
        Ok(())
    }

    /// For an upload that has been committed. The cluster may have had its content already.
    fn discard_if_spare(&self, upload: &Upload) {
        if let Ok(Some(place)) = Place::of(&upload.digest, &self.folder.records)
            && place.upload().is_none_or(|used| used.name != upload.name)
        {
            self.link.discard(upload.name);
        }
    }

    fn place(&self, blob: &Blob) -> Result<Place> {
        // It is taken, since an upload that one commit has used can be deleted under another.
        if let Some(upload) = blob.unused_upload.lock().take() {
            return Ok(Place::Uploaded(upload));
        }
        let (mut file, mut bytes) = (blob.open()?, Vec::new());
        let size = file.metadata()?.len();
        self.link.take_room(size)?;
        if size > INLINE_BYTES {
            return self.link.upload(Name::fresh(), file).map(Place::Uploaded);
        }
        file.read_to_end(&mut bytes)?;
        Ok(Place::Inline(BASE64_STANDARD.encode(bytes)))
    }

    /// Returns once this node has folded the entry. After [`Error::Unavailable`] it may yet do so.
    pub fn append(self: &Arc<Self>, step: Step, then: Option<Then>) -> Result<Verdict> {
        let id = super::random();
        let mut entry = Entry { id, step }.encode();
        if entry.len() > self.link.message_bytes {
            let step = Step::Spilled(self.link.upload(Name::fresh(), &entry[..])?);
            entry = Entry { id, step }.encode();
        }
        let (verdict, mut told) = oneshot::channel();
        self.authors.lock().insert(id, Author { then, verdict });
        let replica = self.clone();
        wait(&self.link.runtime, async move {
            let failure = tokio::select! {
                verdict = &mut told => return verdict.map_err(unavailable),
                failure = replica.offer(entry) => failure,
            };
            // If its author is no longer listed, it is being folded at this moment.
            let is_given_up = replica.authors.lock().remove(&id).is_some();
            if is_given_up { Err(failure) } else { told.await.map_err(unavailable) }
        })
    }

    /// Sends an entry until it is acknowledged. It ends only when there is no more hope.
    async fn offer(&self, entry: Bytes) -> Error {
        let (deadline, was_sent) = (Instant::now() + PATIENCE, AtomicBool::new(false));
        let publish = || async {
            let is_repeat = was_sent.swap(true, Relaxed);
            let outcome = self.link.publish(format!("{LOG}.entry"), entry.clone()).await;
            // The refusal of a second copy says nothing of the first.
            outcome.map_err(|error| if is_repeat { unavailable(error) } else { error })
        };
        match persist(PATIENCE, publish).await {
            Ok(position) => self.learn_of(position),
            Err(error) => return error,
        }
        sleep_until(deadline).await;
        unavailable("this node is behind the log")
    }
}
