//! Folds the log's entries into this node's copy of the records. What an entry does follows from
//! the log alone, so all copies are the same.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::entry::{Entry, PLACES, Place, Step};
use super::link::Link;
use super::uploads::Name;
use crate::Result;
use crate::commit::{Edit, Then};
use crate::folder::{Folder, Turn};
use crate::records::Frozen;

pub struct Replica {
    pub link: Arc<Link>,
    pub folder: Arc<Folder>,
    /// The authors, on this node, of entries that are yet to be folded.
    pub authors: Mutex<HashMap<u128, Author>>,
    /// The last position that the log is known to have, and the last that has been folded.
    pub known: watch::Sender<u64>,
    pub folded: watch::Sender<u64>,
    /// Blobs that may have lost their last record, and when each was last known to be wanted.
    pub loose: Mutex<HashMap<String, Instant>>,
    /// The latest mark's position, and when this node came to it.
    pub marked: Mutex<(u64, Instant)>,
    /// The position and the digest of the entry that was folded last.
    pub latest: Mutex<Option<(u64, blake3::Hash)>>,
    horizon_ms: AtomicU64,
}

pub struct Author {
    pub then: Option<Then>,
    pub verdict: oneshot::Sender<Verdict>,
}

pub enum Verdict {
    Taken,
    Refused,
    /// The uploads that can now be deleted.
    Forgotten(Vec<Name>),
    /// The mark's position, and the records as they are there.
    Marked(u64, Frozen),
}

impl Replica {
    pub fn new(link: Arc<Link>, folder: Arc<Folder>) -> Self {
        let (authors, known, folded, loose, latest, horizon_ms) = Default::default();
        let marked = Mutex::new((0, Instant::now()));
        Self { link, folder, authors, known, folded, loose, marked, latest, horizon_ms }
    }

    pub fn learn_of(&self, position: u64) {
        self.known.send_if_modified(|known| {
            let is_news = position > *known;
            *known = position.max(*known);
            is_news
        });
    }

    pub fn reach(&self, position: u64) {
        self.folder.reach(position);
        self.folded.send_replace(position);
    }

    /// Takes the next entry. After a failure nothing has changed, and it must be given again.
    pub fn fold(&self, position: u64, entry: &[u8]) -> Result<()> {
        let Entry { id, step } = self.unspill(Entry::decode(entry)?)?;
        let mut turn = self.folder.turn.lock();
        let (verdict, written) = match step {
            Step::Commit(edit, places) => match self.commit(&mut turn, position, &edit, places)? {
                true => (Verdict::Taken, Some(edit)),
                false => (Verdict::Refused, None),
            },
            Step::Forget(digests) => (Verdict::Forgotten(self.forget(digests)?), None),
            Step::Mark { horizon_ms } => {
                let records = self.folder.records.freeze()?;
                turn.history.forget(position);
                self.horizon_ms.store(horizon_ms, Relaxed);
                *self.marked.lock() = (position, Instant::now());
                (Verdict::Marked(position, records), None)
            }
            Step::Snapshot(_) => (Verdict::Taken, None),
            Step::Spilled(_) => (Verdict::Refused, None),
        };
        let mut author = self.authors.lock().remove(&id);
        if let Some(edit) = written {
            turn.show(&edit, author.as_mut().and_then(|author| author.then.take()));
        }
        *self.latest.lock() = Some((position, blake3::hash(entry)));
        self.reach(position);
        if let Some(author) = author {
            _ = author.verdict.send(verdict);
        }
        Ok(())
    }

    pub fn has_lapsed(&self, name: Name) -> bool {
        name.precedes(self.horizon_ms.load(Relaxed))
    }

    fn unspill(&self, entry: Entry) -> Result<Entry> {
        match &entry.step {
            Step::Spilled(upload) if !self.has_lapsed(upload.name) => {
                let mut bytes = Vec::new();
                self.link.download(upload, &mut bytes)?;
                Entry::decode(&bytes)
            }
            _ => Ok(entry),
        }
    }

    fn commit(
        &self,
        turn: &mut Turn,
        position: u64,
        edit: &Edit,
        places: Vec<(String, Place)>,
    ) -> Result<bool> {
        if !turn.history.allows(edit) {
            return Ok(false);
        }
        let additions = self.additions(edit, places.into_iter().collect())?;
        if let Some(additions) = &additions {
            let mut loosened = self.folder.records.blobs_under(edit)?;
            loosened.extend(additions.keys().map(|key| key[PLACES.len()..].to_owned()));
            self.folder.records.commit(&[edit, additions], true)?;
            self.loose.lock().extend(loosened.into_iter().map(|digest| (digest, Instant::now())));
        }
        // Even if it lacks a blob, or a second copy of it could be taken once that has come.
        turn.history.admit(edit, position);
        Ok(additions.is_some())
    }

    /// The records of the places that an edit needs. `None` if one of its blobs has no place.
    fn additions(&self, edit: &Edit, offered: HashMap<String, Place>) -> Result<Option<Edit>> {
        let is_sound = |place: &&Place| place.upload().is_none_or(|it| !self.has_lapsed(it.name));
        let mut additions = Edit::default();
        for digest in edit.digests() {
            let key = format!("{PLACES}{digest}");
            if self.folder.records.get(&key)?.is_none() {
                let Some(place) = offered.get(digest).filter(is_sound) else { return Ok(None) };
                additions.rows.push((key, Some(place.row())));
            }
        }
        Ok(Some(additions))
    }

    fn forget(&self, digests: Vec<String>) -> Result<Vec<Name>> {
        let (records, mut edit, mut names) = (&self.folder.records, Edit::default(), Vec::new());
        for digest in &digests {
            if let Some(place) = Place::of(digest, records)?
                && !records.refer_to(digest)?
            {
                edit.rows.push((format!("{PLACES}{digest}"), None));
                names.extend(place.upload().map(|upload| upload.name));
            }
        }
        records.commit(&[&edit], true)?;
        for digest in digests {
            self.loose.lock().remove(&digest);
            // The last handle to go takes this node's copy with it.
            drop(self.folder.blobs.handle(digest));
        }
        Ok(names)
    }
}
