//! The storage interface, on real SQLite and real NATS servers.

mod cluster;
mod faults;
mod interface;

use std::path::Path;
use std::sync::Arc;

use tempfile::TempDir;
use wavegate_store::{Blob, Commit, Error, Record, Settings, Store};
use wavegate_tests::Nats;

const RECLAIM_MS: u32 = 250;

/// Somewhere that a store can be opened again and again.
struct Site {
    nats: Option<Nats>,
    folder: TempDir,
}

impl Site {
    fn new(nats: Option<Nats>) -> Self {
        Self { nats, folder: tempfile::tempdir().unwrap() }
    }

    /// A node of a cluster starts with nothing of its own.
    fn open(&self) -> Store {
        self.open_reclaiming(RECLAIM_MS)
    }

    /// One that does no chores, which would delete things and refuse commits that began before them.
    fn open_untended(&self) -> Store {
        self.open_reclaiming(3_600_000)
    }

    fn open_reclaiming(&self, reclaim_ms: u32) -> Store {
        match &self.nats {
            None => Store::open(self.folder.path()).unwrap(),
            Some(nats) => self.join(&Settings { reclaim_ms, ..settings(&nats.urls()) }),
        }
    }

    fn join(&self, settings: &Settings) -> Store {
        Store::join(&self.folder.path().join(fastrand::u64(..).to_string()), settings).unwrap()
    }

    /// Whether any file of a store, or any message in NATS, has these bytes.
    fn holds(&self, bytes: &[u8]) -> bool {
        holds(self.folder.path(), bytes) || self.nats.as_ref().is_some_and(|nats| nats.holds(bytes))
    }
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    match path.read_dir() {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), bytes)),
        Err(_) => {
            std::fs::read(path).is_ok_and(|all| all.windows(bytes.len()).any(|it| it == bytes))
        }
    }
}

fn settings(urls: &str) -> Settings {
    let servers = urls.split(',').map(|url| url.to_owned().into()).collect();
    Settings { servers, reclaim_ms: RECLAIM_MS, ..Settings::default() }
}

fn put(key: &str, value: impl ToString, blob: Option<Arc<Blob>>) -> (String, Option<Record>) {
    (key.to_owned(), Some(Record { value: value.to_string(), blob }))
}

fn number(store: &Store, key: &str) -> i64 {
    store.get(key).unwrap().map_or(0, |record| record.value.parse().unwrap())
}

fn blob_of(store: &Store, key: &str) -> Arc<Blob> {
    store.get(key).unwrap().unwrap().blob.unwrap()
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

/// Adds to some numbers, by compare-and-swap.
fn add(store: &Store, amounts: &[(&str, i64)]) -> Result<(), Error> {
    loop {
        let since = store.position();
        let sum = |&(key, amount): &(&str, i64)| put(key, number(store, key) + amount, None);
        let changes = amounts.iter().map(sum).collect();
        match store.commit(Commit { since, changes, ..Commit::default() }) {
            Err(Error::Conflict) => {}
            outcome => return outcome,
        }
    }
}
