//! What the log holds.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::uploads::Upload;
use crate::commit::Edit;
use crate::records::{Records, Row};
use crate::{Error, Result};

/// An entry's first byte. A node stops at one that it cannot read, rather than skip it.
const FORMAT: u8 = 1;

/// Under this, a node's copy of the records says where each blob is, by its digest.
pub const PLACES: &str = "~blob/";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// By which its author knows it.
    pub id: u128,
    pub step: Step,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// With the blobs that its author did not know the cluster to have, by digest.
    Commit(Edit, Vec<(String, Place)>),
    /// Gives up those of these blobs that no record refers to.
    Forget(Vec<String>),
    /// A point that a node can start from. From here on no upload is accepted that was begun before
    /// the horizon, so those of them that are not in use can be deleted.
    Mark { horizon_ms: u64 },
    /// The records as they were at a mark.
    Snapshot(Upload),
    /// An entry that is too large for a message.
    Spilled(Upload),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Place {
    /// A small blob itself, in Base64.
    Inline(String),
    Uploaded(Upload),
}

impl Entry {
    pub fn encode(&self) -> Bytes {
        postcard::to_extend(self, vec![FORMAT]).expect("it is plain data").into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&FORMAT, rest)) => postcard::from_bytes(rest).map_err(damaged),
            _ => Err(damaged("the log has an entry that only a newer Wavegate can read")),
        }
    }
}

impl Place {
    pub fn of(digest: &str, records: &Records) -> Result<Option<Self>> {
        records.get(&format!("{PLACES}{digest}"))?.map(|row| Self::of_row(&row)).transpose()
    }

    pub fn of_row(row: &Row) -> Result<Self> {
        serde_json::from_str(&row.value).map_err(damaged)
    }

    pub fn row(&self) -> Row {
        Row { value: serde_json::to_string(self).expect("it is plain data"), blob: None }
    }

    pub fn upload(&self) -> Option<&Upload> {
        let Self::Uploaded(upload) = self else { return None };
        Some(upload)
    }
}

pub fn damaged(cause: impl ToString) -> Error {
    Error::Damaged(cause.to_string())
}
