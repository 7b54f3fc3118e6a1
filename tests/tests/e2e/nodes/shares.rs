//! Tenants' async jobs share each node's device by weight.

use std::thread;
use std::time::Duration;

use serde_json::json;
use wavegate_tests::{Client, Nats, Node, eventually};

use super::nodes;
use crate::descriptor::endless;
use crate::queue::submit;
use crate::wire::LONG_MS;

/// Each node counts only what is reserved there.
fn await_reserved(nodes: &[Node], tenant: &Client, is_reserved: bool) {
    let holds = |node: &Node| (node.as_(tenant).usage("reserved_bytes") > 0) == is_reserved;
    eventually("every node has one of its jobs, or none has", || nodes.iter().all(holds));
}

/// How many times the light tenant's device time the heavy one gets. The light one begins first and
/// ends last, so a slow machine can only lower this.
fn ratio(nodes: &[Node; 2], time: Duration) -> f64 {
    let tenants = [1, 4].map(|weight| nodes[0].tenant_with(json!({"weight": weight})));
    let jobs = tenants.each_ref().map(|tenant| {
        let paths = [(); 2].map(|()| submit(tenant, &endless(LONG_MS)));
        await_reserved(nodes, tenant, true);
        paths
    });
    thread::sleep(time);
    for (tenant, paths) in tenants.iter().zip(jobs).rev() {
        paths.iter().for_each(|path| drop(tenant.delete(path).ok()));
        await_reserved(nodes, tenant, false);
    }
    // A node saves what it has metered when the operator asks, and the other then has the sum.
    nodes[0].admin().get("/v1/admin/usage").ok();
    let [light, heavy] = tenants.map(|tenant| nodes[1].as_(&tenant).usage("device_ns") as f64);
    heavy / light
}

#[test]
fn weights_divide_the_device_of_every_node() {
    let nats = Nats::start(1);
    let nodes = nodes(&nats);
    let mut time = Duration::from_millis(500);
    // It tends to 4. If only one node went by weight, it would be under 2.
    eventually("the shares show", || {
        time *= 2;
        (3.0..5.0).contains(&ratio(&nodes, time))
    });
}
