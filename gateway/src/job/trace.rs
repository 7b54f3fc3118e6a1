//! What `explain` says of one wave.

use std::sync::Arc;

use serde::Serialize;
use wavegate_protocol::{
    Candidate, Candidates, Considered, DeviceId, DeviceTime, GraphUpdate, HostStages, KernelTime,
    TracedKernel,
};
use wavegate_wave::{LinkedWave, Sketch, limits};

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
    kernels: Vec<KernelTrace>,
    reserved_bytes: u64,
    batch_size: usize,
    unbatchable: Option<String>,
    considered: Vec<CandidateCost>,
    placement: Vec<DeviceCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    graph: Option<Graph>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct KernelTrace {
    #[serde(flatten)]
    time: KernelTime,
    candidate: Candidate,
    /// The positions of the wave's nodes that it computes.
    nodes: Vec<usize>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "TracedGraph")]
enum Graph {
    First {
        #[serde(flatten)]
        sketch: Sketch,
        #[serde(skip)]
        wave: Arc<LinkedWave>,
    },
    /// The position in the trace of an earlier run of the same wave.
    Again(usize),
}

impl Graph {
    /// `None` once the trace has too many nodes.
    fn new(wave: Arc<LinkedWave>, earlier: &[WaveTrace]) -> Option<Self> {
        let mut nodes = wave.node_count();
        for (position, trace) in earlier.iter().enumerate() {
            match &trace.graph {
                Some(Self::First { wave: known, .. }) if Arc::ptr_eq(known, &wave) => {
                    return Some(Self::Again(position));
                }
                Some(Self::First { wave: known, .. }) => nodes += known.node_count(),
                _ => {}
            }
        }
        (nodes <= limits::TRACED_NODES).then(|| Self::First { sketch: wave.sketch(), wave })
    }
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
    /// `None` if the wave was not traced. `shown` is the wave, if its graph may be seen.
    pub fn take(
        finished: &mut Finished,
        shown: Option<Arc<LinkedWave>>,
        earlier: &[Self],
    ) -> Option<Self> {
        let trace = finished.trace.take()?;
        let graph = shown.and_then(|wave| Graph::new(wave, earlier));
        let kernel = |TracedKernel { time, candidate, nodes }| KernelTrace {
            time,
            candidate,
            nodes: if graph.is_some() { nodes } else { Vec::new() },
        };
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
            kernels: trace.kernels.into_iter().map(kernel).collect(),
            reserved_bytes: trace.reserved_bytes,
            batch_size: trace.batch_size,
            unbatchable: trace.unbatchable,
            considered: trace.considered.into_iter().map(candidate_cost).collect(),
            placement: finished.bids.drain(..).map(device_cost).collect(),
            graph,
        })
    }
}
