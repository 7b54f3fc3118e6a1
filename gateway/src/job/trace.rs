//! What `explain` says of one wave.

use serde::Serialize;
use wavegate_protocol::{
    Candidate, Candidates, Considered, DeviceId, DeviceTime, GraphUpdate, HostStages, KernelTime,
};

use crate::broker::{Bid, Finished};

#[derive(Serialize, schemars::JsonSchema)]
pub struct WaveTrace {
    device: DeviceId,
    candidates: Candidates,
    graph_update: Option<&'static str>,
    /// The driver's `CUgraphExecUpdateResult`.
    graph_update_reason: Option<u32>,
    host_ns: HostStages,
    queued_ns: u64,
    device_ns: DeviceTime,
    kernels: Vec<KernelTime>,
    reserved_bytes: u64,
    batch_size: usize,
    unbatchable: Option<String>,
    considered: Vec<CandidateCost>,
    placement: Vec<DeviceCost>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct CandidateCost {
    candidate: Candidate,
    #[serde(flatten)]
    cost: Cost,
    measured: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
struct DeviceCost {
    device: DeviceId,
    #[serde(flatten)]
    cost: Cost,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Cost {
    CostNs(u64),
    Refused(String),
}

impl WaveTrace {
    /// `None` if the wave was not traced.
    pub fn take(finished: &mut Finished) -> Option<Self> {
        let trace = finished.trace.take()?;
        let (graph_update, graph_update_reason) =
            trace.graph_update.map(GraphUpdate::name_and_reason).unzip();
        let candidate_cost = |Considered { candidate, cost, measured }| CandidateCost {
            candidate,
            cost: cost.map_or_else(Cost::Refused, Cost::CostNs),
            measured,
        };
        let device_cost = |Bid { device, cost }| DeviceCost {
            device,
            cost: cost.map_or_else(|error| Cost::Refused(error.detail), Cost::CostNs),
        };
        Some(Self {
            device: finished.device,
            candidates: trace.candidates,
            graph_update,
            graph_update_reason,
            host_ns: trace.host_ns,
            queued_ns: trace.queued_ns,
            device_ns: trace.device_time,
            kernels: trace.kernels,
            reserved_bytes: trace.reserved_bytes,
            batch_size: trace.batch_size,
            unbatchable: trace.unbatchable,
            considered: trace.considered.into_iter().map(candidate_cost).collect(),
            placement: finished.bids.drain(..).map(device_cost).collect(),
        })
    }
}
