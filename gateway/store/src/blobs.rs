//! Files named by their content's BLAKE3 digest. One is deleted when no record refers to it and
//! no handle to it is left, so a running job keeps the version that it started with.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak, mpsc};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::Result;
use crate::digest::Digest;
use crate::records::Records;

pub struct Blobs {
    folder: PathBuf,
    records: Arc<Records>,
    /// Held while a file is deleted, so that it cannot gain a handle meanwhile.
    handles: Mutex<HashMap<String, Weak<Blob>>>,
    released: mpsc::Sender<String>,
}

impl Blobs {
    pub fn open(folder: PathBuf, records: Arc<Records>) -> Result<Arc<Self>> {
        fs::create_dir_all(&folder)?;
        let (released, digests) = mpsc::channel::<String>();
        let blobs = Arc::new(Self { folder, records, handles: Mutex::default(), released });
        // A backup shares this lock. Rather than wait for one, leave the sweep to the next start.
        let lock = File::open(&blobs.folder)?;
        if lock.try_lock().is_ok() {
            for entry in fs::read_dir(&blobs.folder)? {
                blobs.collect(&entry?.file_name().to_string_lossy())?;
            }
            lock.unlock()?;
        }
        // Handles are dropped on threads that must not wait for a disk.
        let collector = Arc::downgrade(&blobs);
        std::thread::Builder::new().name("blob-collector".into()).spawn(move || {
            for digest in digests {
                let collect = || -> Result<()> {
                    lock.lock()?;
                    let outcome =
                        collector.upgrade().map_or(Ok(()), |blobs| blobs.collect(&digest));
                    lock.unlock()?;
                    outcome
                };
                if let Err(error) = collect() {
                    tracing::warn!(digest, %error, "could not delete an unused blob");
                }
            }
        })?;
        Ok(blobs)
    }

    pub fn create(self: &Arc<Self>) -> Result<BlobWriter> {
        let file = NamedTempFile::new_in(&self.folder)?;
        Ok(BlobWriter { blobs: self.clone(), file, digest: Digest::default() })
    }

    pub fn handle(&self, digest: String) -> Arc<Blob> {
        let mut handles = self.handles.lock();
        handles.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| {
            let path = self.folder.join(&digest);
            let blob =
                Arc::new(Blob { digest: digest.clone(), path, released: self.released.clone() });
            handles.insert(digest, Arc::downgrade(&blob));
            blob
        })
    }

    fn collect(&self, digest: &str) -> Result<()> {
        let mut handles = self.handles.lock();
        if handles.get(digest).is_some_and(|handle| handle.strong_count() > 0) {
            return Ok(());
        }
        handles.remove(digest);
        if self.records.refer_to(digest)? {
            return Ok(());
        }
        match fs::remove_file(self.folder.join(digest)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => drop(handles),
        }
        self.records.renew_spare();
        Ok(())
    }
}

pub struct Blob {
    digest: String,
    path: PathBuf,
    released: mpsc::Sender<String>,
}

impl Blob {
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The file is there, unchanged, for as long as this handle lives.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        // If the store has closed, its next opening collects the file.
        _ = self.released.send(std::mem::take(&mut self.digest));
    }
}

/// A blob being written. Dropping it leaves nothing behind.
pub struct BlobWriter {
    blobs: Arc<Blobs>,
    file: NamedTempFile,
    digest: Digest,
}

impl BlobWriter {
    pub fn finish(self) -> Result<Arc<Blob>> {
        self.file.as_file().sync_all()?;
        // With the handle taken first, the collector leaves the name alone.
        let blob = self.blobs.handle(self.digest.finish()?.to_string());
        self.file.persist(&blob.path).map_err(|failure| failure.error)?;
        File::open(&self.blobs.folder)?.sync_all()?;
        Ok(blob)
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.digest.add(&self.file, &bytes[..written])?;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
