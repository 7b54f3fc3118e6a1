//! The operator's settings. `docs/operations.md` describes them.

use std::num::NonZero;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use strum::VariantArray;
use wavegate_protocol::DeviceKind;
use wavegate_wave::limits;

use crate::server::TlsFiles;
use crate::tenants::QuotaFields;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub workers: Option<NonZero<usize>>,
    pub(crate) devices: Vec<DeviceKind>,
    pub(crate) device_memory_bytes: Option<u64>,
    pub(crate) log_requests: bool,
    pub tls: Option<TlsFiles>,
    pub cluster: wavegate_store::Settings,
    pub(crate) limits: Limits,
    pub(crate) quota: QuotaFields,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: None,
            devices: DeviceKind::VARIANTS.to_vec(),
            device_memory_bytes: None,
            log_requests: false,
            tls: None,
            cluster: Default::default(),
            limits: Limits::default(),
            quota: QuotaFields::default(),
        }
    }
}

impl Config {
    /// Leaves out the providers that a job with this `device` cannot use, which are slow to ask.
    pub fn narrow_to(&mut self, device: &str) {
        let kind = device.split(':').next().and_then(|kind| kind.parse::<DeviceKind>().ok());
        self.devices.retain(|&other| kind.is_none_or(|kind| kind == other));
    }

    /// By default some cores are left to the sidecars and the kernel's networking: with a worker
    /// on every core, throughput falls.
    pub(crate) fn workers(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        self.workers.map_or_else(|| cores() * 3 / 4, NonZero::get).clamp(1, limits::WORKERS)
    }
}

const KIB: usize = 1 << 10;
const DAY_MS: usize = 24 * 60 * 60 * 1000;

/// The bounds on the service as a whole, and those that are the same for every tenant.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "within::<_, 16, { 1 << 24 }>")]
    connections: usize,
    #[serde(deserialize_with = "within::<_, 4, { 1 << 24 }>")]
    concurrent_requests: usize,
    #[serde(deserialize_with = "within::<_, { KIB * KIB }, { 1 << 50 }>")]
    pub host_memory_bytes: usize,
    #[serde(deserialize_with = "within::<_, KIB, { limits::BODY_BYTES }>")]
    pub body_bytes: usize,
    #[serde(deserialize_with = "within::<_, 1, { 1 << 30 }>")]
    pub body_bytes_per_second: usize,
    #[serde(deserialize_with = "within::<_, { KIB * KIB }, { 1 << 32 }>")]
    pub guest_memory_bytes: usize,
    #[serde(deserialize_with = "within::<_, 1, 1024>")]
    pub concurrent_compiles: usize,
    #[serde(rename = "client_timeout_ms", deserialize_with = "ms_within::<_, 100, DAY_MS>")]
    pub client_timeout: Duration,
    #[serde(rename = "default_timeout_ms", deserialize_with = "ms_within::<_, 1, DAY_MS>")]
    pub default_timeout: Duration,
    #[serde(rename = "keep_results_ms", deserialize_with = "ms_within::<_, 1, { 3650 * DAY_MS }>")]
    pub keep_results: Duration,
    #[serde(rename = "drain_notice_ms", deserialize_with = "some_ms")]
    pub drain_notice: Option<Duration>,
    #[serde(rename = "drain_ms", deserialize_with = "ms_within::<_, 0, DAY_MS>")]
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: limits::CONNECTIONS,
            concurrent_requests: limits::CONCURRENT_REQUESTS,
            // Half is the CPU device's.
            host_memory_bytes: wavegate_protocol::host_memory_bytes() as usize / 4,
            body_bytes: limits::BODY_BYTES,
            body_bytes_per_second: limits::BODY_BYTES_PER_SECOND,
            guest_memory_bytes: limits::GUEST_MEMORY_BYTES,
            concurrent_compiles: limits::CONCURRENT_COMPILES,
            client_timeout: limits::CLIENT_SILENCE,
            default_timeout: limits::DEFAULT_TIMEOUT,
            keep_results: limits::RESULT_TIME,
            drain_notice: None,
            drain: limits::DRAIN_TIME,
        }
    }
}

impl Limits {
    /// For each worker. A quarter of the descriptors is left for files and children.
    pub fn connections(&self, workers: usize) -> usize {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        (self.connections.min(files / 4 * 3) / workers).max(8)
    }

    /// For each worker. Some connections are then always idle, and can make way for new ones.
    pub fn concurrent_requests(&self, workers: usize) -> usize {
        (self.concurrent_requests / workers).clamp(4, self.connections(workers) * 3 / 4)
    }
}

/// A whole number between two bounds.
fn within<'de, D: Deserializer<'de>, const LEAST: usize, const MOST: usize>(
    deserializer: D,
) -> Result<usize, D::Error> {
    match usize::try_from(i64::deserialize(deserializer)?) {
        Ok(number) if (LEAST..=MOST).contains(&number) => Ok(number),
        _ => Err(D::Error::custom(format!("expected a number from {LEAST} to {MOST}"))),
    }
}

fn some_ms<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    ms_within::<D, 0, DAY_MS>(deserializer).map(Some)
}

fn ms_within<'de, D: Deserializer<'de>, const LEAST: usize, const MOST: usize>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    within::<D, LEAST, MOST>(deserializer).map(|ms| Duration::from_millis(ms as u64))
}
