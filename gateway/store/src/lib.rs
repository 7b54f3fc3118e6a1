//! The data folder: records in SQLite, and content-addressed blobs in files. Whatever a call
//! here has acknowledged is synced. Every call blocks.
#![forbid(unsafe_code)]

mod blobs;
mod records;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blobs::Blobs;
pub use blobs::{Blob, BlobWriter};
use records::Records;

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
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(folder.to_owned()),
            TryLockError::Error(error) => error.into(),
        })?;
        let records = Arc::new(Records::open(&folder.join("wavegate.sqlite"))?);
        let blobs = Blobs::open(folder.join("blobs"), records.clone())?;
        File::open(folder)?.sync_all()?;
        Ok(Self { records, blobs, _lock: lock })
    }

    /// The records whose keys start with `prefix`, in order, by the rest of their keys.
    pub fn list(&self, prefix: &str) -> Result<Vec<(String, Record)>> {
        let rows = self.records.list(prefix)?.into_iter().map(|row| {
            let blob = row.blob.map(|digest| self.blobs.handle(digest));
            (row.key[prefix.len()..].to_owned(), Record { value: row.value, blob })
        });
        Ok(rows.collect())
    }

    /// Writes records, or deletes those given as `None`: all of them or none.
    pub fn commit(&self, changes: &[(String, Option<Record>)]) -> Result<()> {
        self.records.commit(changes)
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
