//! Many jobs on one wave at once.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use serde_json::{Value, json};
use wavegate_tests::{Server, devices, eventually};

use crate::descriptor::{assert_unharmed, explained, ints, node, tensor};
use crate::model::{Scorer, assert_close};

const CLIENTS: usize = 16;
const JOBS_EACH: usize = 12;

/// Calls `job` from many threads, with a new number each time. Gives the greatest answer.
pub fn crowd(job: impl Fn(u64) -> u64 + Sync) -> u64 {
    static NUMBER: AtomicU64 = AtomicU64::new(0);
    let client = || (0..JOBS_EACH).map(|_| job(NUMBER.fetch_add(1, Ordering::Relaxed))).max();
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).max().unwrap()
    })
}

pub fn batch_size(trace: &Value) -> u64 {
    trace["batch_size"].as_u64().unwrap()
}

#[test]
fn jobs_that_wait_together_run_together_and_each_gets_its_own_rows() {
    // Two tenants have a wave of the same name and shapes, but their own weights.
    let tenants = [10, 20].map(|seed| {
        let tenant = Server::shared().tenant();
        (Scorer::store(&tenant, seed), tenant)
    });
    for device in devices() {
        let score = |number: u64| {
            let (scorer, tenant) = &tenants[usize::from(number.is_multiple_of(5))];
            let (job, expected) = scorer.job(number, 1 + number as usize % 3);
            let (outputs, trace) = explained(tenant, &device.pin(&job));
            assert_close(&outputs["y"], &expected);
            assert!(trace["unbatchable"].is_null(), "{trace}");
            batch_size(&trace)
        };
        eventually("a batch forms", || crowd(score) > 1);
    }
}

#[test]
fn a_recurrent_layer_is_batched_and_gives_each_job_what_it_gives_alone() {
    let tenant = Server::shared().tenant();
    let mut layer = node("GRU", &["x", "gates", "gates"], "y");
    layer["attrs"] = json!({"layout": true});
    let wave = json!({
        "inputs": {"x": {"dtype": "f32", "shape": ["n", 70, 1]}},
        "constants": {"gates": {"dtype": "f32", "data": [[[0.5], [-0.25], [1]]]}},
        "nodes": [layer],
        "outputs": ["y"],
    });
    tenant.put("/v1/waves/gru", &wave).ok();
    for device in devices() {
        let run = |number: u64| {
            let x = json!([vec![[(number % 5) as f64 / 4.]; 70]]);
            let job = device.pin(&json!({"wave": "gru", "inputs": {"x": x}}));
            let (outputs, trace) = explained(&tenant, &job);
            (
                serde_json::from_value::<Vec<f64>>(outputs["y"]["data"].clone()).unwrap(),
                batch_size(&trace),
            )
        };
        let alone = [0, 1, 2, 3, 4].map(|number| run(number).0);
        assert_ne!(alone[0], alone[1]);
        let check = |number| {
            let (y, size) = run(number);
            let mut pairs = y.iter().zip(&alone[number as usize % 5]);
            assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-5), "{y:?}");
            size
        };
        eventually("a batch forms", || crowd(check) > 1);
    }
}

#[test]
fn one_bad_job_does_not_fail_its_batch() {
    let tenant = Server::shared().tenant();
    let wave = json!({
        "inputs": {"index": {"dtype": "i32", "shape": ["n"]}},
        "constants": {"squares": ints(&(0..100).map(|root| root * root).collect::<Vec<_>>())},
        "nodes": [node("Gather", &["squares", "index"], "y")],
        "outputs": ["y"],
    });
    tenant.put("/v1/waves/square", &wave).ok();
    for device in devices() {
        let look_up = |number: u64| {
            let index = (number * 37 % 107) as i32;
            let job = device.pin(&json!({"wave": "square", "inputs": {"index": [index]}}));
            if index >= 100 {
                tenant.job(&job).refused(422, "index-out-of-range");
                return 0;
            }
            let (outputs, trace) = explained(&tenant, &job);
            assert_eq!(outputs["y"], ints(&[index * index]));
            batch_size(&trace)
        };
        eventually("a batch forms", || crowd(look_up) > 1);
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn an_input_that_is_not_rows_stays_with_its_own_job() {
    let tenant = Server::shared().tenant();
    let wave = json!({
        "inputs": {"x": {"dtype": "i32", "shape": ["n"]}, "scale": {"dtype": "i32", "shape": []}},
        "nodes": [node("Mul", &["x", "scale"], "y")],
        "outputs": ["y"],
    });
    for device in devices() {
        crowd(|number| {
            let (x, scale) = (number as i32 % 1000, number as i32 % 3);
            let job = json!({"wave": wave, "inputs": {"x": [x], "scale": scale}});
            let (outputs, trace) = explained(&tenant, &device.pin(&job));
            assert_eq!(outputs["y"], ints(&[x * scale]));
            batch_size(&trace)
        });
    }
}

#[test]
fn a_wave_that_mixes_rows_is_never_batched_and_says_why() {
    let tenant = Server::shared().tenant();
    let softmax = json!([{"op": "Softmax", "in": ["x"], "out": ["y"], "attrs": {"axis": 0}}]);
    let share = json!([node("ReduceSum", &["x"], "total"), node("Div", &["x", "total"], "y")]);
    let counted = json!([
        node("Size", &["x"], "count"),
        node("CastLike", &["count", "x"], "scale"),
        node("Div", &["x", "scale"], "y"),
    ]);
    let inputs = json!({"x": {"dtype": "f32", "shape": ["n", 2]}});
    for (nodes, expected) in [(softmax, [1.0, 1.0]), (share, [0.25, 0.75]), (counted, [1.0, 3.0])] {
        let job = json!({
            "wave": {"inputs": inputs, "nodes": nodes, "outputs": ["y"]},
            "inputs": {"x": tensor("f32", &[1, 2], json!([2, 6]))},
        });
        for device in devices() {
            let largest = crowd(|_| {
                let (outputs, trace) = explained(&tenant, &device.pin(&job));
                assert_close(&outputs["y"], &expected);
                assert!(trace["unbatchable"].as_str().unwrap().contains("rows"), "{trace}");
                batch_size(&trace)
            });
            assert_eq!(largest, 1);
        }
    }
}
