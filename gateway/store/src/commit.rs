//! A commit, and the rule that decides whether it takes effect. Both back ends put commits in one
//! order and apply this rule to each in turn, so every node of a cluster reaches the same verdict.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::records::Row;
use crate::{Blob, Record};

/// How many written keys are remembered. A commit that is older than all of them is refused. Every
/// node of a cluster must have the same number.
const REMEMBERED_KEYS: usize = 1 << 16;

/// Changes that take effect together, unless what they were decided on has changed.
#[derive(Default)]
pub struct Commit {
    /// [`Store::position`](crate::Store::position), from before anything was read. A write since
    /// then to a key of `reads` or `changes` is a conflict.
    pub since: u64,
    pub reads: Vec<String>,
    /// Prefixes whose records are all deleted first. That causes no conflict and tells no watcher,
    /// so the commit should also change a key which stands for them.
    pub clears: Vec<String>,
    /// Written in order, or deleted where there is no record.
    pub changes: Vec<(String, Option<Record>)>,
    /// Whether it may use the room that is kept for a full disk.
    pub is_urgent: bool,
    /// Called in place of the watcher, by a writer that knows what its commit means.
    pub then: Option<Then>,
}

pub type Then = Box<dyn FnOnce() + Send>;

/// Is given the keys of each commit, in order and while no other takes effect. It may read.
pub type Watcher = Box<dyn Fn(&[String]) + Send>;

/// The part of a commit that is data.
#[derive(Default, Serialize, Deserialize)]
pub struct Edit {
    pub since: u64,
    pub reads: Vec<String>,
    pub clears: Vec<String>,
    pub rows: Vec<(String, Option<Row>)>,
}

impl Commit {
    /// How much it has to upload, as far as that shows without blocking.
    pub fn unsent_bytes(&self) -> u64 {
        self.blobs().map(|blob| blob.unsent_bytes.load(Relaxed)).sum()
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Arc<Blob>> {
        self.changes.iter().filter_map(|(_, record)| record.as_ref()?.blob.as_ref())
    }

    pub(crate) fn edit(&self) -> Edit {
        let row = |Record { value, blob }: &Record| Row {
            value: value.clone(),
            blob: blob.as_ref().map(|blob| blob.digest().to_owned()),
        };
        let rows = self.changes.iter().map(|(key, record)| (key.clone(), record.as_ref().map(row)));
        let (reads, clears) = (self.reads.clone(), self.clears.clone());
        Edit { since: self.since, reads, clears, rows: rows.collect() }
    }
}

impl Edit {
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.rows.iter().map(|(key, _)| key)
    }

    pub fn digests(&self) -> impl Iterator<Item = &String> {
        self.rows.iter().filter_map(|(_, row)| row.as_ref()?.blob.as_ref())
    }
}

/// Where each key was last written, for the commits after `floor`.
#[derive(Default)]
pub struct History {
    floor: u64,
    written: HashMap<String, u64>,
}

impl History {
    /// A commit conflicts with itself, so one that is sent twice takes effect once.
    pub fn allows(&self, edit: &Edit) -> bool {
        let is_newer = |key| self.written.get(key).is_some_and(|&at| at > edit.since);
        edit.since >= self.floor && !edit.keys().chain(&edit.reads).any(is_newer)
    }

    /// Remembers an edit, if it is allowed.
    pub fn admit(&mut self, edit: &Edit, position: u64) -> bool {
        if !self.allows(edit) {
            return false;
        }
        if self.written.len() + edit.rows.len() > REMEMBERED_KEYS {
            self.forget(position);
        } else {
            self.written.extend(edit.keys().map(|key| (key.clone(), position)));
        }
        true
    }

    pub fn forget(&mut self, position: u64) {
        *self = Self { floor: position, written: HashMap::new() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_commit_is_refused_however_much_came_between() {
        let edit = |since, key: u64| Edit {
            since,
            rows: vec![(key.to_string(), None)],
            ..Edit::default()
        };
        let mut history = History::default();
        assert!(history.admit(&edit(0, 0), 1));
        for position in 2..2 * REMEMBERED_KEYS as u64 {
            assert!(history.admit(&edit(position - 1, position), position));
            assert!(!history.admit(&edit(position - 1, position), position + 1));
            assert!(!history.admit(&edit(0, 0), position + 1));
            assert!(history.written.len() <= REMEMBERED_KEYS);
        }
    }
}
