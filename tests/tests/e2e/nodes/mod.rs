//! A cluster's jobs, on three real NATS servers.

mod faults;
mod forwarding;
mod queues;
mod shares;

use serde_json::Value;
use wavegate_tests::{Client, Nats, Node, Setup, eventually};

/// Nodes that have only their CPUs, and have heard of each other.
fn nodes<const N: usize>(nats: &Nats) -> [Node; N] {
    let nodes = [(); N].map(|()| nats.node(small()));
    nodes.iter().for_each(|node| await_roster(node, N));
    nodes
}

fn small() -> Setup {
    Setup { args: vec!["--workers=1".into()], ..Setup::without_drivers() }
}

fn roster(node: &Node) -> Vec<Value> {
    let mut list = node.admin().get("/v1/admin/nodes").expect(200).json();
    serde_json::from_value(list["nodes"].take()).unwrap()
}

fn await_roster(node: &Node, serving: usize) {
    let count = || roster(node).iter().filter(|node| node["state"] == "serving").count();
    eventually("the nodes have heard of each other", || count() == serving);
}

/// The sum of the series whose names and labels begin so.
fn metric(node: &Node, start: &str) -> f64 {
    let text = String::from_utf8(node.admin().get("/metrics").expect(200).body).unwrap();
    let lines = text.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

/// The place of the node that runs the cluster's one async job.
fn runner(nodes: &[Node]) -> usize {
    let runs =
        |node: &Node| roster(node).iter().any(|it| it["answered"] == true && it["async_jobs"] == 1);
    let mut found = None;
    eventually("a node runs the job", || {
        found = nodes.iter().position(runs);
        found.is_some()
    });
    found.unwrap()
}

fn allow(node: &Node, jobs: u32) {
    let quota = serde_json::json!({"quota": {"concurrent_jobs": jobs}});
    node.admin().request("PATCH", "/v1/admin/tenants/acme").json(&quota).ok();
}

fn acme(node: &Node) -> Client {
    let created = node.admin().post("/v1/admin/tenants", &serde_json::json!({"name": "acme"}));
    node.client(created.expect(201).json()["token"].as_str())
}
