use std::num::NonZero;

use serde::Deserialize;
use strum::VariantArray;
use wavegate_protocol::DeviceKind;
use wavegate_wave::limits;

use crate::tenants::QuotaFields;

/// The operator's settings. `docs/operations.md` describes them.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub workers: Option<NonZero<usize>>,
    pub(crate) devices: Vec<DeviceKind>,
    pub(crate) device_memory_bytes: Option<u64>,
    pub(crate) quota: QuotaFields,
}

impl Default for Config {
    fn default() -> Self {
        let devices = DeviceKind::VARIANTS.to_vec();
        Self { workers: None, devices, device_memory_bytes: None, quota: QuotaFields::default() }
    }
}

impl Config {
    /// By default some cores are left to the sidecars and the kernel's networking: with a worker
    /// on every core, throughput falls.
    pub(crate) fn workers(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        self.workers.map_or_else(|| cores() * 3 / 4, NonZero::get).clamp(1, limits::WORKERS)
    }
}
