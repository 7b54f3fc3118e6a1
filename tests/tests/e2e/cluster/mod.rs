//! The state that a cluster's nodes share, on real NATS servers.

mod mistakes;
mod moving;
mod quotas;
mod security;
mod state;
mod usage;

use std::sync::LazyLock;

use serde_json::{Value, json};
use wavegate_tests::{Client, Nats, Node, Reply, Setup, eventually};

fn setup(flags: &[&str]) -> Setup {
    let args = flags.iter().chain(&["--workers=1"]).map(|&flag| flag.to_owned()).collect();
    Setup { args, ..Setup::without_drivers() }
}

/// For the tests that do it no harm.
fn nats() -> &'static Nats {
    static NATS: LazyLock<Nats> = LazyLock::new(|| Nats::start(3));
    &NATS
}

fn shared() -> &'static [Node; 3] {
    static NODES: LazyLock<[Node; 3]> = LazyLock::new(|| [(); 3].map(|()| nats().node(setup(&[]))));
    &NODES
}

/// One new tenant, as a client of each shared node.
fn everywhere(quota: Value) -> [Client; 3] {
    let tenant = shared()[0].tenant_with(quota);
    shared().each_ref().map(|node| node.as_(&tenant))
}

fn create(node: &Node, name: &str) -> Client {
    let created = node.admin().post("/v1/admin/tenants", &json!({"name": name})).expect(201);
    node.client(created.json()["token"].as_str())
}

/// Asks until the reply has such a status.
fn await_reply(is_wanted: impl Fn(u16) -> bool, ask: impl Fn() -> Reply) -> Reply {
    let mut reply = None;
    eventually("the reply is as wanted", || is_wanted(reply.insert(ask()).status));
    reply.unwrap()
}

/// What `work` gives for each client, all at once.
fn together<T: Send>(clients: &[Client], work: impl Fn(usize, &Client) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads = clients.iter().enumerate().map(|(at, it)| scope.spawn(move || work(at, it)));
        Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
