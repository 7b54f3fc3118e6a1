//! What a sidecar reports about one dispatch.

use serde::{Deserialize, Serialize};

use crate::{Candidate, Candidates};

/// Time on a device's own clock. It is a type apart so that it cannot be added to host time.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(transparent)]
pub struct DeviceTime {
    pub ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct KernelTime {
    /// What the kernel does, in the compiler's words: never a tenant's text.
    pub kernel: String,
    pub device_ns: DeviceTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TracedKernel {
    pub time: KernelTime,
    pub candidate: Candidate,
    /// The positions of the wave's nodes that it computes.
    pub nodes: Vec<usize>,
}

/// The outcome of updating a recorded graph in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GraphUpdate {
    Success,
    TopologyChanged,
    /// Any other refusal, with the driver's `CUgraphExecUpdateResult`.
    Other(u32),
}

impl GraphUpdate {
    /// Its name for users, and the driver's `CUgraphExecUpdateResult`.
    pub fn name_and_reason(self) -> (&'static str, u32) {
        match self {
            Self::Success => ("success", 0),
            Self::TopologyChanged => ("topology-changed", 2),
            Self::Other(reason) => ("other", reason),
        }
    }
}

/// The seven stages of a dispatch, in nanoseconds of host wall time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct HostStages {
    pub contract_validate_and_reserve: u64,
    pub backing_and_input_encode: u64,
    pub provider_node_encode: u64,
    pub lane_reserve: u64,
    pub device_runtime_submit: u64,
    pub completion_arm: u64,
    /// Encloses the three above.
    pub lane_reserve_submit_and_arm: u64,
}

/// What every dispatch reports, for the metrics.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Dispatch {
    pub host_ns: HostStages,
    pub queued_ns: u64,
    #[serde(with = "crate::candidate::Bits")]
    pub candidates: Candidates,
    pub graph_update: Option<GraphUpdate>,
}

/// What the planner makes of one of the device's candidates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Considered {
    pub candidate: Candidate,
    /// The cost in nanoseconds of the best route that uses it, or why it cannot serve.
    pub cost: Result<u64, String>,
    pub measured: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub candidates: Candidates,
    pub considered: Vec<Considered>,
    pub graph_update: Option<GraphUpdate>,
    pub host_ns: HostStages,
    pub queued_ns: u64,
    /// The whole batch's.
    pub device_time: DeviceTime,
    pub kernels: Vec<TracedKernel>,
    pub reserved_bytes: u64,
    /// The jobs that ran together.
    pub batch_size: usize,
    /// Why this wave's jobs always run alone.
    pub unbatchable: Option<String>,
}
