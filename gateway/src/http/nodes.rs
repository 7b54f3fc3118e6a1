//! The devices and nodes that there are, as this node has heard.

use std::net::SocketAddr;

use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;

use super::admin::Operator;
use super::{Caller, json};
use crate::Unavailable;
use crate::peers::{Device, State};

#[derive(Serialize, JsonSchema)]
pub struct Devices<'a> {
    /// In a cluster, this node's and then every other's.
    devices: Vec<PlacedDevice>,
    /// The providers that this node lacks.
    unavailable: &'a [Unavailable],
}

#[derive(Serialize, JsonSchema)]
struct PlacedDevice {
    #[serde(flatten)]
    device: Device,
    /// In a cluster, the id of the node that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Nodes {
    /// Empty, if there is no cluster.
    nodes: Vec<Node>,
}

#[derive(Serialize, JsonSchema)]
struct Node {
    id: String,
    /// Whether it is the one that gave this list.
    answered: bool,
    state: State,
    host: String,
    /// Where the other nodes reach it.
    address: SocketAddr,
    version: String,
    devices: Vec<String>,
    /// Those that it is running.
    async_jobs: usize,
    /// The large tensors whose async jobs prefer it.
    warm_tensors: usize,
}

pub async fn devices(caller: Caller) -> Response {
    let (broker, peers) = (&caller.worker.service.broker, caller.worker.service.peers.as_ref());
    let own = |device| PlacedDevice { device, node: peers.map(|peers| peers.id.clone()) };
    let mut devices = Vec::from_iter(Device::all(broker).into_iter().map(own));
    for node in peers.iter().flat_map(|peers| peers.others()) {
        let place = |device| PlacedDevice { device, node: Some(node.id.clone()) };
        devices.extend(node.card.devices.iter().cloned().map(place));
    }
    json(Devices { devices, unavailable: broker.unavailable() })
}

pub async fn list(Operator(caller): Operator) -> Response {
    let Some(peers) = &caller.worker.service.peers else { return json(Nodes { nodes: vec![] }) };
    let nodes = peers.nodes().into_iter().map(|node| Node {
        id: node.id.clone(),
        answered: node.id == peers.id,
        state: node.state(),
        host: node.card.host.clone(),
        address: node.card.address,
        version: node.card.version.clone(),
        devices: node.card.devices.iter().map(|device| device.info.id.to_string()).collect(),
        async_jobs: if node.state() == State::Gone { 0 } else { node.running.len() },
        warm_tensors: node.card.warm.len(),
    });
    json(Nodes { nodes: nodes.collect() })
}
