//! Quotas and metering, over all nodes.

use std::thread;
use std::time::{Duration, Instant};

use super::*;
use crate::descriptor::{endless, ints, unary};
use crate::shares::{size_for, spin};
use crate::wire::{LONG_MS, Posted};

#[test]
fn stored_bytes_holds_against_writers_on_every_node() {
    let clients = everywhere(json!({"stored_bytes": 20_000}));
    let taken = together(&[&clients[..], &clients[..]].concat(), |at, client| {
        let put = |turn| client.put(&format!("/v1/tensors/{at}-{turn}"), &ints(&[turn; 1500]));
        (0..3).filter(|&turn| put(turn).status == 201).count()
    });
    assert_eq!(taken.iter().sum::<usize>(), 3);
    clients.iter().for_each(|client| assert_eq!(client.usage("stored_bytes"), 18_000));
}

#[test]
fn concurrent_jobs_counts_other_nodes_jobs() {
    let ([a, b, _], job) = (&everywhere(json!({"concurrent_jobs": 1})), unary("Neg", ints(&[1])));
    let running = Posted::new(&shared()[0], a, &endless(LONG_MS));
    eventually("another node knows of it", || b.usage("running_jobs") == 1);
    let refusal = await_reply(|status| status != 200, || b.job(&job));
    refusal.refused(429, "quota-exceeded").naming("concurrent_jobs");
    drop(running);
    eventually("there is room again", || b.job(&job).status == 200);
}

#[test]
fn requests_per_second_is_for_all_nodes_together() {
    const RATE: f64 = 20.0;
    let clients = everywhere(json!({"requests_per_second": RATE as u32}));
    // Each node allows a burst before it hears of the others'. Apart, they would never allow less
    // than three times the rate.
    eventually("they keep to the rate", || {
        let started = Instant::now();
        let allowed = together(&clients, |_, client| {
            let turns = std::iter::repeat_with(|| thread::sleep(Duration::from_millis(10)));
            let turns = turns.take_while(|()| started.elapsed() < Duration::from_secs(2));
            turns.filter(|()| client.get("/v1/usage").status == 200).count()
        });
        let rate = allowed.iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64();
        rate > 0.0 && rate < 1.5 * RATE
    });
}

#[test]
fn device_time_that_is_used_on_one_node_slows_jobs_on_another() {
    /// It overdraws the quota by a minute's worth.
    const OVERDRAWN_NS: u64 = 2_000_000;
    let grid = |groups| spin(groups, 200);
    let job = grid(size_for(&shared()[0].tenant(), Duration::from_millis(4), grid));
    let mut other = None;
    // The deadline can pass before the job has had so much.
    eventually("a tenant has overdrawn", || {
        let [a, b, _] = everywhere(json!({"device_ms_per_minute": 1, "max_timeout_ms": 3000}));
        other = Some(b);
        a.job(&job);
        a.usage("device_ns") > OVERDRAWN_NS
    });
    let other = other.unwrap();
    eventually("another node has heard", || other.usage("device_ns") > OVERDRAWN_NS);
    other.job(&unary("Neg", ints(&[1]))).refused(422, "deadline-exceeded");
}

#[test]
fn use_is_summed_over_nodes_and_storage_is_metered_once() {
    const BYTES: f64 = 4000.0;
    let tenant = create(&shared()[0], "metered");
    let (clients, started) = (shared().each_ref().map(|node| node.as_(&tenant)), Instant::now());
    tenant.put("/v1/tensors/x", &ints(&[0; 1000])).expect(201);
    together(&clients, |at, client| {
        (0..=at).for_each(|_| _ = client.run(&unary("Neg", ints(&[1]))))
    });
    for (node, client) in shared().iter().zip(&clients) {
        eventually("each node has the sum", || client.usage("jobs") == 6);
        assert_eq!(node.admin().get("/v1/admin/usage?tenant=metered").json()["jobs"], 6);
    }
    let stored = || {
        let read = |node: &Node| node.admin().get("/v1/admin/usage?tenant=metered").json();
        let byte_seconds =
            shared().each_ref().map(read)[2]["stored_byte_seconds"].as_f64().unwrap();
        byte_seconds / BYTES
    };
    eventually("storage is metered", || stored() > 3.0);
    // Two nodes count for a moment when one joins, leaves or is slow to be heard.
    let (seconds, elapsed) = (stored(), started.elapsed().as_secs_f64());
    assert!(seconds < 1.5 * elapsed + 1.0, "{seconds} s in {elapsed} s");
}
