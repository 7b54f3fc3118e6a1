//! Keeps the log short. It is whole from its first entry, or else from the last mark that has a snapshot.

use std::fmt::Display;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::sync::Arc;
use std::time::Instant;

use super::entry::{Entry, PLACES, Step, damaged};
use super::link::{LOG, Link, PATIENCE, persist, unavailable, wait};
use super::replica::Replica;
use super::uploads::{Name, Upload};
use crate::Result;
use crate::records::Frozen;

fn subject(mark: impl Display) -> String {
    format!("{LOG}.snapshot.{mark}")
}

/// The last mark that has one, in a log that begins at `first`.
async fn last_snapshot(link: Arc<Link>, first: u64) -> Result<(u64, Upload)> {
    let subjects = Link::subjects(&link.log, subject('*')).await?;
    let marks = subjects.iter().filter_map(|subject| subject.rsplit('.').next()?.parse().ok());
    let mark = marks.filter(|&mark| mark >= first).max();
    let mark = mark.ok_or_else(|| damaged("the log has lost its start, and has no snapshot"))?;
    let message = link.log.get_last_raw_message_by_subject(&subject(mark)).await;
    match Entry::decode(&message.map_err(unavailable)?.payload)?.step {
        Step::Snapshot(upload) => Ok((mark, upload)),
        _ => Err(damaged("a snapshot has another kind of entry")),
    }
}

/// These calls block.
impl Replica {
    pub fn save_snapshot(self: &Arc<Self>, mark: u64, records: &Frozen) -> Result<()> {
        let mut file = self.folder.blobs.scratch()?;
        let mut into = BufWriter::new(&mut file);
        records.each(|key, row| {
            Ok(serde_json::to_writer(&mut into, &(key, row)).map_err(io::Error::from)?)
        })?;
        into.flush()?;
        drop(into);
        file.rewind()?;
        let step = Step::Snapshot(self.link.upload(Name::Snapshot { mark }, file)?);
        let entry = Entry { id: 0, step }.encode();
        self.link.run(|link| async move {
            persist(PATIENCE, || link.publish(subject(mark), entry.clone())).await.map(drop)
        })
    }

    /// Deletes the entries before a mark whose snapshot has been saved.
    pub fn cut_log(&self, mark: u64) -> Result<()> {
        self.link.run(|link| async move { link.purge_log_before(mark).await })
    }

    /// If the entry that this node needs next has been cut off, goes on to the last snapshot.
    pub fn skip_to_snapshot(&self) -> Result<bool> {
        let (first, _) = wait(&self.link.runtime, self.extent())?;
        if first <= self.folder.position() + 1 {
            return Ok(false);
        }
        let (mark, upload) = self.link.run(|link| last_snapshot(link, first))?;
        let mut file = self.folder.blobs.scratch()?;
        self.link.download(&upload, &mut file)?;
        file.rewind()?;
        let rows = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();

        let turn = self.folder.turn.lock();
        // One of theirs may be in the snapshot, and a second copy of it would say that it was refused.
        self.authors.lock().clear();
        let mut changed = self.folder.records.replace(rows.map(|row| row.map_err(damaged)))?;
        changed.retain(|key| !key.starts_with(PLACES));
        turn.watcher.iter().for_each(|watcher| watcher(&changed));
        self.reach(mark - 1);
        let unused = self.folder.records.unused_under(PLACES)?;
        self.loose.lock().extend(unused.into_iter().map(|digest| (digest, Instant::now())));
        Ok(true)
    }
}
