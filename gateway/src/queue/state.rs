use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::tenants::{Scope, TokenKey};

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
        }
    }

    pub(super) fn ended(&self, status: Status) -> Self {
        Self { status, ended_ms: Some(now_ms()), token: None, ..self.clone() }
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
