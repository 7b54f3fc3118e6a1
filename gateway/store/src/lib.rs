//! The data folder: records in SQLite, and content-addressed blobs in files. Whatever a call
//! here has acknowledged is synced. Every call blocks.
#![forbid(unsafe_code)]

mod backup;
mod blobs;
mod digest;
mod pieces;
mod records;
mod spare;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use backup::{back_up, restore};
use blobs::Blobs;
pub use blobs::{Blob, BlobWriter};
pub use pieces::{Piece, Pieces};
use records::Records;

const DATABASE: &str = "wavegate.sqlite";
const BLOBS: &str = "blobs";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error("another server is using {}", .0.display())]
    InUse(PathBuf),
    #[error("the data folder has format {0}, which only a newer Wavegate can open")]
    NewerFormat(u32),
    #[error("{} is not a data folder", .0.display())]
    NoData(PathBuf),
    #[error("{} has data already: move it aside, or name a new one", .0.display())]
    HasData(PathBuf),
    #[error("the backup is damaged: {0}")]
    DamagedBackup(String),
}

/// Whether an error from here, or from a blob's writer, comes of a lack of room on the disk.
pub fn lacks_room(error: &(dyn std::error::Error + 'static)) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match error.downcast_ref() {
        Some(Error::Io(error)) => lacks_room(error),
        Some(Error::Database(error)) => {
            error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull)
        }
        _ => error.downcast_ref().is_some_and(|error: &io::Error| {
            matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
        }),
    }
}

fn lock(folder: &Path) -> Result<File> {
    let lock = File::create(folder.join("lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(folder.to_owned()),
        TryLockError::Error(error) => error.into(),
    })?;
    Ok(lock)
}

/// A small value, and the blob that it describes if any.
#[derive(Clone)]
pub struct Record {
    pub value: String,
    pub blob: Option<Arc<Blob>>,
}

pub struct Store {
    records: Arc<Records>,
    blobs: Arc<Blobs>,
    _lock: File,
}

impl Store {
    /// Opens a data folder, making it if need be, and clears away what a crash left half done.
    pub fn open(folder: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = lock(folder)?;
        let records = Arc::new(Records::open(&folder.join(DATABASE))?);
        let blobs = Blobs::open(folder.join(BLOBS), records.clone())?;
        File::open(folder)?.sync_all()?;
        Ok(Self { records, blobs, _lock: lock })
    }

    /// The records whose keys start with `prefix`, in order, by the rest of their keys.
    pub fn list(&self, prefix: &str) -> Result<Vec<(String, Record)>> {
        self.page(prefix, "", u32::MAX)
    }

    /// The first `limit` of those, from the one whose key goes on with `from` or follows that.
    pub fn page(&self, prefix: &str, from: &str, limit: u32) -> Result<Vec<(String, Record)>> {
        let rows = self.records.list(prefix, from, limit)?.into_iter().map(|row| {
            let blob = row.blob.map(|digest| self.blobs.handle(digest));
            (row.key[prefix.len()..].to_owned(), Record { value: row.value, blob })
        });
        Ok(rows.collect())
    }

    /// Writes records in order, or deletes those given as `None`: all of them or none.
    pub fn commit(&self, changes: &[(String, Option<Record>)]) -> Result<()> {
        self.records.commit(changes, changes.iter().any(|(_, record)| record.is_none()))
    }

    /// The same, and like a deletion it may use the room that is kept for a full disk.
    pub fn commit_urgently(&self, changes: &[(String, Option<Record>)]) -> Result<()> {
        self.records.commit(changes, true)
    }

    pub fn save_blob(&self, bytes: &[u8]) -> Result<Arc<Blob>> {
        let mut blob = self.create_blob()?;
        blob.write_all(bytes)?;
        blob.finish()
    }

    pub fn create_blob(&self) -> Result<BlobWriter> {
        self.blobs.create()
    }
}
