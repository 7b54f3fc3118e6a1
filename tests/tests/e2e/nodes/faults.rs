//! Nodes, NATS servers and links fail under load, and nodes come and go.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::{Value, json};
use wavegate_tests::{Client, Nats, Node, PATIENCE, eventually};

use super::{acme, nodes, small};
use crate::descriptor::{binary, ints, stored, unary, with, y};
use crate::queue::{await_status, submit};

/// Each runs its jobs one at a time, so that every one sees the rows of those before it.
const TENANTS: usize = 20;
const SENDERS: usize = 8;
/// Longer than a job stays with a silent node.
const OUTAGE: Duration = Duration::from_secs(6);

/// Offers a job to one node after another, until one acknowledges it.
fn insist(gates: &RwLock<Vec<Client>>, token: &str, key: usize, job: &Value) {
    let (bearer, started) = (format!("Bearer {token}"), Instant::now());
    for attempt in key.. {
        let gate = gates.read().unwrap()[attempt % 3].clone();
        let request = gate.request("POST", "/v1/jobs").header("authorization", &bearer);
        let request = request.header("prefer", "respond-async");
        match request.header("idempotency-key", &key.to_string()).attempt(job) {
            Some(reply) if reply.status != 503 => return drop(reply.expect(202)),
            _ => assert!(started.elapsed() < PATIENCE, "no node takes jobs"),
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn inflict(fault: usize, nats: &mut Nats, node: &mut Node) {
    match fault {
        0 => {
            node.kill();
            node.restart();
        }
        1 | 3 => {
            let leader = nats.leader_of(if fault == 1 { "WAVEGATE_LOG" } else { "WAVEGATE_JOBS" });
            nats.kill(leader);
            thread::sleep(OUTAGE);
            nats.restart(leader);
        }
        2 => {
            node.cut();
            thread::sleep(OUTAGE);
            node.heal();
        }
        _ => {
            node.process().stop();
            thread::sleep(OUTAGE);
            node.process().resume();
        }
    }
}

fn statuses(client: &Client) -> Vec<Value> {
    let Some(reply) = client.request("GET", "/v1/jobs").attempt(&Value::Null) else {
        return vec![];
    };
    let jobs = reply.json()["jobs"].as_array().cloned().unwrap_or_default();
    jobs.into_iter().map(|mut job| job["status"].take()).collect()
}

/// `WAVEGATE_TEST_CLUSTER_JOBS` sets how many.
#[test]
fn no_acknowledged_job_is_lost_or_takes_effect_twice() {
    let jobs = env::var("WAVEGATE_TEST_CLUSTER_JOBS").map_or(2000, |text| text.parse().unwrap());
    let rounds = if jobs < 10_000 { 5 } else { 10 };
    let mut nats = Nats::start(3);
    let mut nodes = nodes::<3>(&nats);
    let tenants = [(); TENANTS].map(|()| nodes[0].tenant_with(json!({"concurrent_jobs": 1})));
    tenants.iter().for_each(|tenant| drop(tenant.put("/v1/tensors/rows", &ints(&[])).ok()));
    let gates = RwLock::new(Vec::from_iter(nodes.iter().map(|node| node.client(None))));
    let append = |row: usize| {
        let mut job = binary("Concat", stored("rows"), ints(&[row as i32]));
        job["wave"]["nodes"][0]["attrs"] = json!({"axis": 0});
        with(&job, json!({"store": {"y": "rows"}}))
    };

    let started = Instant::now();
    for round in 0..rounds {
        let (first, end) = (round * jobs / rounds, (round + 1) * jobs / rounds);
        let next = AtomicUsize::new(first);
        thread::scope(|scope| {
            let send = || {
                let rows = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                for row in rows.take_while(|&row| row < end) {
                    insist(&gates, tenants[row % TENANTS].token(), row, &append(row));
                }
            };
            (0..SENDERS).for_each(|_| drop(scope.spawn(send)));
            eventually("the load is on", || next.load(Relaxed) > first + (end - first) / 3);
            let victim = round % 3;
            inflict(round % 5, &mut nats, &mut nodes[victim]);
            gates.write().unwrap()[victim] = nodes[victim].client(None);
        });
        println!("{:.0?}: {end} jobs acknowledged", started.elapsed());
    }

    for (place, tenant) in tenants.iter().enumerate() {
        let client = nodes[place % 3].as_(tenant);
        let expected = Vec::from_iter((place..jobs).step_by(TENANTS));
        let is_over = |status: &Value| status != "queued" && status != "running";
        let mut seen = Vec::new();
        eventually("its jobs end", || {
            thread::sleep(Duration::from_millis(100));
            seen = statuses(&client);
            seen.iter().filter(|status| is_over(status)).count() >= expected.len()
        });
        assert_eq!(seen, vec!["succeeded"; expected.len()]);
        let rows = client.get("/v1/tensors/rows").expect(200).json()["data"].take();
        let mut rows: Vec<usize> = serde_json::from_value(rows).unwrap();
        rows.sort_unstable();
        assert_eq!(rows, expected);
    }
}

#[test]
fn every_node_is_replaced_under_load_and_no_request_fails() {
    let nats = Nats::start(3);
    let mut old = nodes::<2>(&nats);
    let tenant = acme(&old[0]);
    // A load balancer, which knows of a node only what `/readyz` said a moment ago.
    let gates = RwLock::new(Vec::from_iter(old.iter().map(|node| node.as_(&tenant))));
    let (is_over, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
    let gate = |turn: usize| gates.read().map(|gates| gates[turn % gates.len()].clone()).unwrap();
    let job = unary("Neg", ints(&[4]));
    let send = || {
        while !is_over.load(Relaxed) {
            let turn = sent.fetch_add(1, Relaxed);
            assert_eq!(y(&gate(turn), &job), ints(&[-4]));
            let path = submit(&gate(turn), &job);
            eventually("it ends", || {
                gate(turn + 1).get(&path).ok().json()["status"] == "succeeded"
            });
        }
    };
    let mut new = Vec::new();
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(send)));
        let replaced = scope.spawn(|| {
            for node in &mut old {
                new.push(nats.node(small()));
                gates.write().unwrap().push(new.last().unwrap().as_(&tenant));
                let (probe, so_far) = (node.as_(&tenant), sent.load(Relaxed));
                eventually("the new node has had jobs", || sent.load(Relaxed) > so_far + 30);
                thread::scope(|scope| {
                    scope.spawn(|| assert!(node.terminate().success()));
                    eventually("it is not ready", || probe.get("/readyz").status == 503);
                    assert_eq!(probe.job(&job).expect(200).header("connection"), "close");
                    gates.write().unwrap().remove(0);
                });
            }
        });
        let outcome = replaced.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    await_status(&gate(0), &submit(&gate(1), &job), "succeeded");
}
