use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wavegate_store::Store;
use wavegate_wave::{Result, limits};

use crate::blocking;
use crate::peers::Need;
use crate::tenants::{Content, Scope, Thing, TokenKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// What is stored of a job beside its descriptor, result or problem. Times count from 1970.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobState {
    pub status: Status,
    pub submitted_ms: u64,
    pub ended_ms: Option<u64>,
    pub idempotency_key: Option<String>,
    /// That of the token which submitted it.
    #[serde(default, skip_serializing_if = "Scope::is_whole")]
    pub scope: Scope,
    /// That token itself, until the job ends. The job runs only while it is good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<TokenKey>,
    /// Which nodes can run it.
    #[serde(default, skip_serializing_if = "Need::is_none")]
    pub need: Need,
    /// In a cluster, stands for the largest stored thing that it loads, if that is large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<u64>,
    /// The length of its events, which come in front of its result or problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_bytes: Option<NonZero<usize>>,
    /// Its descriptor, result or problem, if that is so short that a file would cost far more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<Arc<str>>,
}

impl JobState {
    pub(super) fn queued(
        idempotency_key: Option<String>,
        scope: Scope,
        token: Option<TokenKey>,
    ) -> Self {
        Self {
            status: Status::Queued,
            submitted_ms: now_ms(),
            ended_ms: None,
            idempotency_key,
            scope,
            token,
            need: Need::default(),
            load: None,
            event_bytes: None,
            text: None,
        }
    }

    pub(super) fn ended(&self, status: Status) -> Self {
        Self { status, ended_ms: Some(now_ms()), token: None, text: None, ..self.clone() }
    }

    /// The job with its descriptor, result or problem, counting for `bytes`.
    pub(super) async fn with(
        mut self,
        json: Bytes,
        bytes: usize,
        store: &Arc<Store>,
    ) -> Result<Arc<Thing>> {
        let is_short = json.len() <= limits::JOB_RECORD_BYTES;
        self.text = is_short.then(|| str::from_utf8(&json).ok()).flatten().map(Arc::from);
        let blob =
            if self.text.is_some() { None } else { Some(blocking::save(store, json).await?) };
        Ok(Thing::new(Content::Job(self, blob), bytes))
    }

    /// What it has in place of a blob.
    pub fn text(&self) -> Option<Bytes> {
        self.text.as_ref().map(|text| Bytes::copy_from_slice(text.as_bytes()))
    }

    /// Ids sort in the order of submission.
    pub(super) fn new_id(&self) -> String {
        format!("{:012x}{:020x}", self.submitted_ms, fastrand::u128(..1 << 80))
    }

    pub(super) fn has_expired(&self, kept: Duration) -> bool {
        let kept_ms = kept.as_millis() as u64;
        self.ended_ms.is_some_and(|ended_ms| now_ms() > ended_ms + kept_ms)
    }
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
