//! What both back ends have on the node's own disk. It is all that one node has, and in a cluster
//! it is a copy.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::blobs::Blobs;
use crate::commit::{Edit, History, Then, Watcher};
use crate::records::Records;

pub struct Folder {
    pub records: Arc<Records>,
    pub blobs: Arc<Blobs>,
    /// Held from judging a commit until it has been shown.
    pub turn: Mutex<Turn>,
    position: AtomicU64,
    _lock: File,
}

#[derive(Default)]
pub struct Turn {
    pub history: History,
    pub watcher: Option<Watcher>,
}

impl Folder {
    pub fn new(records: Arc<Records>, blobs: Arc<Blobs>, lock: File) -> Arc<Self> {
        Arc::new(Self { records, blobs, turn: Mutex::default(), position: 0.into(), _lock: lock })
    }

    pub fn position(&self) -> u64 {
        self.position.load(Acquire)
    }

    /// Says that everything up to here has been shown.
    pub fn reach(&self, position: u64) {
        self.position.store(position, Release);
    }
}

impl Turn {
    /// Tells of an edit that has been written.
    pub fn show(&self, edit: &Edit, then: Option<Then>) {
        match (then, &self.watcher) {
            (Some(then), _) => then(),
            (None, Some(watcher)) => watcher(&Vec::from_iter(edit.keys().cloned())),
            (None, None) => {}
        }
    }
}
