//! What each worker counts. Only a scrape ever meets a worker at its lock.

mod exposition;
mod histogram;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_protocol::{Candidate, DeviceId, DeviceTime, Dispatch};
use wavegate_wave::Code;

pub use self::exposition::exposition;
use self::histogram::Histogram;

#[derive(Default)]
#[repr(align(128))]
pub struct Metrics {
    /// In progress now.
    pub requests: AtomicU64,
    /// Connections, since the start.
    pub accepted: AtomicU64,
    pub closed: AtomicU64,
    pub evicted: AtomicU64,
    pub unlogged_failures: AtomicU64,
    counts: Mutex<Counts>,
}

#[derive(Clone, Default)]
struct Counts {
    /// By route and status.
    replies: HashMap<(&'static str, u16), Histogram>,
    failures: HashMap<Code, u64>,
    devices: HashMap<DeviceId, DeviceCounts>,
}

#[derive(Clone, Default)]
struct DeviceCounts {
    waves: u64,
    device_ns: u64,
    queued: Histogram,
    /// In the order of [`STAGES`].
    stages: [Histogram; STAGES.len()],
    candidates: HashMap<Candidate, u64>,
    graph_updates: HashMap<&'static str, u64>,
}

const STAGES: [&str; 7] = [
    "contract-validate-and-reserve",
    "backing-and-input-encode",
    "provider-node-encode",
    "lane-reserve",
    "device-runtime-submit",
    "completion-arm",
    "lane-reserve-submit-and-arm",
];

impl Metrics {
    pub fn count_reply(
        &self,
        route: &'static str,
        status: u16,
        code: Option<Code>,
        took: Duration,
    ) {
        let mut counts = self.counts.lock();
        counts.replies.entry((route, status)).or_default().observe(took.as_nanos() as u64);
        if let Some(code) = code {
            *counts.failures.entry(code).or_default() += 1;
        }
    }

    /// Of the waves in a batch, one has the dispatch.
    pub fn count_wave(&self, device: DeviceId, used: DeviceTime, dispatch: Option<&Dispatch>) {
        let mut counts = self.counts.lock();
        let counts = counts.devices.entry(device).or_default();
        counts.waves += 1;
        counts.device_ns = counts.device_ns.saturating_add(used.ns);
        let Some(Dispatch { host_ns, queued_ns, candidates, graph_update }) = dispatch else {
            return;
        };
        let stages = [
            host_ns.contract_validate_and_reserve,
            host_ns.backing_and_input_encode,
            host_ns.provider_node_encode,
            host_ns.lane_reserve,
            host_ns.device_runtime_submit,
            host_ns.completion_arm,
            host_ns.lane_reserve_submit_and_arm,
        ];
        counts.stages.iter_mut().zip(stages).for_each(|(stage, ns)| stage.observe(ns));
        counts.queued.observe(*queued_ns);
        candidates.iter().for_each(|it| *counts.candidates.entry(it).or_default() += 1);
        if let Some(update) = graph_update {
            *counts.graph_updates.entry(update.name_and_reason().0).or_default() += 1;
        }
    }
}
