use std::num::NonZero;

use serde::{Deserialize, Serialize};
use wavegate_wave::json::whole_if_given;

const GIB: u64 = 1 << 30;
const REQUESTS_PER_SECOND: NonZero<u32> = NonZero::new(2_000_000).unwrap();
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Quota {
    pub memory_bytes: u64,
    pub stored_bytes: u64,
    pub concurrent_jobs: u64,
    pub max_timeout_ms: u64,
    pub weight: u32,
    pub device_ms_per_minute: Option<NonZero<u64>>,
    pub requests_per_second: NonZero<u32>,
    pub host_memory_bytes: u64,
    pub compile_ms_per_hour: u64,
}

/// The operator's. The numbers are the largest that every JSON reader keeps exact.
pub const UNLIMITED: Quota = {
    let most = (1 << 53) - 1;
    Quota {
        memory_bytes: most,
        stored_bytes: most,
        concurrent_jobs: most,
        max_timeout_ms: 365 * DAY_MS,
        weight: 1,
        device_ms_per_minute: None,
        // A rate is kept as whole nanoseconds between requests.
        requests_per_second: NonZero::new(1_000_000_000).unwrap(),
        host_memory_bytes: most,
        compile_ms_per_hour: most,
    }
};

/// A quota as the operator writes it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a quota object")]
pub struct QuotaFields {
    #[serde(default, deserialize_with = "whole_if_given")]
    memory_bytes: Option<u64>,
    #[serde(default, deserialize_with = "whole_if_given")]
    stored_bytes: Option<u64>,
    #[serde(default, deserialize_with = "whole_if_given")]
    concurrent_jobs: Option<u64>,
    #[serde(default, deserialize_with = "whole_if_given")]
    max_timeout_ms: Option<NonZero<u64>>,
    #[serde(default, deserialize_with = "whole_if_given")]
    weight: Option<NonZero<u32>>,
    #[serde(default, deserialize_with = "whole_if_given")]
    device_ms_per_minute: Option<NonZero<u64>>,
    #[serde(default, deserialize_with = "whole_if_given")]
    requests_per_second: Option<NonZero<u32>>,
    #[serde(default, deserialize_with = "whole_if_given")]
    host_memory_bytes: Option<u64>,
    #[serde(default, deserialize_with = "whole_if_given")]
    compile_ms_per_hour: Option<NonZero<u64>>,
}

impl QuotaFields {
    /// Fills in what is missing from `others`.
    pub(super) fn or(self, others: Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.or(others.memory_bytes),
            stored_bytes: self.stored_bytes.or(others.stored_bytes),
            concurrent_jobs: self.concurrent_jobs.or(others.concurrent_jobs),
            max_timeout_ms: self.max_timeout_ms.or(others.max_timeout_ms),
            weight: self.weight.or(others.weight),
            device_ms_per_minute: self.device_ms_per_minute.or(others.device_ms_per_minute),
            requests_per_second: self.requests_per_second.or(others.requests_per_second),
            host_memory_bytes: self.host_memory_bytes.or(others.host_memory_bytes),
            compile_ms_per_hour: self.compile_ms_per_hour.or(others.compile_ms_per_hour),
        }
    }

    pub(super) fn without(self, fields: &[String]) -> Self {
        let mut kept = serde_json::json!(self);
        fields.iter().for_each(|field| kept[field] = serde_json::Value::Null);
        Self::deserialize(kept).expect("the fields are a quota's")
    }

    /// Fills in what is missing with the built-in values.
    pub(super) fn complete(self) -> Quota {
        let rate = self.requests_per_second.unwrap_or(REQUESTS_PER_SECOND);
        let max_timeout_ms = self.max_timeout_ms.map_or(300_000, NonZero::get);
        Quota {
            memory_bytes: self.memory_bytes.unwrap_or(4 * GIB),
            stored_bytes: self.stored_bytes.unwrap_or(8 * GIB),
            concurrent_jobs: self.concurrent_jobs.unwrap_or(512),
            max_timeout_ms: max_timeout_ms.min(UNLIMITED.max_timeout_ms),
            weight: self.weight.map_or(1, NonZero::get),
            device_ms_per_minute: self.device_ms_per_minute,
            requests_per_second: rate.min(UNLIMITED.requests_per_second),
            host_memory_bytes: self.host_memory_bytes.unwrap_or(8 * GIB),
            compile_ms_per_hour: self.compile_ms_per_hour.map_or(1_800_000, NonZero::get),
        }
    }
}
