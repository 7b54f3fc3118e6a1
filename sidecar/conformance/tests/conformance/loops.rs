//! `Repeat`: counting turns, stopping, and sharing the device.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_compiler::schedule::Command;
use wavegate_conformance::workloads::{node_with, nodes, price, scalar};
use wavegate_conformance::{Bound, Case, devices, name, whole};
use wavegate_wave::{Dtype, HostTensor, TensorType};

use crate::{check_everywhere, gpu_schedule};

fn repeat(node: &str, carried: &str, body: Vec<Value>, outputs: [&str; 2]) -> Value {
    let inputs = json!({
        format!("{carried}_turn"): {"dtype": "i64", "shape": []},
        carried: {"dtype": "i32", "shape": [5]},
    });
    node_with(node, json!({"body": {"inputs": inputs, "nodes": body, "outputs": outputs}}))
}

fn case(node: Value, limit: i64) -> Case {
    let limit = HostTensor::new(TensorType::new(Dtype::I64, &[]).unwrap(), limit.to_le_bytes());
    let constants = json!({"yes": scalar(Dtype::Bool, true), "three": scalar(Dtype::I64, 3)});
    let wave = json!({"constants": constants, "nodes": [node], "outputs": ["y", "turns"]});
    let x = whole(&mut Rng::with_seed(1), Dtype::I32, &[5]);
    Case::new(wave, &[("x", x), ("limit", limit.unwrap())]).unwrap()
}

/// Adds `x` in each of `limit` turns. The limit is an input, so every limit has the same kernels.
pub fn counting(limit: i64) -> Case {
    case(repeat("y,turns Repeat limit x", "a", nodes("next Add a x"), ["yes", "next"]), limit)
}

#[test]
fn a_loop_runs_exactly_its_turns() {
    // Around the number of turns that run between two tests of the flag.
    check_everywhere([0, 1, 31, 32, 33, 1000].map(counting));
}

/// Multiplies by a matrix in each of `limit` turns, or until the greatest element is a multiple of
/// `period`. Integers wrap, so a turn too many or too few shows.
fn multiplying(limit: i64, period: i32) -> Case {
    let body = json!({
        "inputs": {"turn": {"dtype": "i64", "shape": []}, "a": {"dtype": "i32", "shape": [100, 1]}},
        "nodes": nodes("p MatMul m a; next Add p x; most ReduceMax next; rest Mod most period; on Greater rest zero"),
        "outputs": ["on", "next"],
    });
    let wave = json!({
        "constants": {"period": scalar(Dtype::I32, period), "zero": scalar(Dtype::I32, 0)},
        "nodes": [node_with("y,turns Repeat limit x", json!({"body": body}))],
        "outputs": ["y", "turns"],
    });
    let limit = HostTensor::new(TensorType::new(Dtype::I64, &[]).unwrap(), limit.to_le_bytes());
    let [m, x] = [100, 1].map(|columns| whole(&mut Rng::with_seed(1), Dtype::I32, &[100, columns]));
    Case::new(wave, &[("m", m), ("x", x), ("limit", limit.unwrap())]).unwrap()
}

#[test]
fn a_turn_that_starts_early_leaves_no_trace() {
    let commands = gpu_schedule(&multiplying(1, 7)).commands;
    let is_opened = matches!(&commands[..], [_, Command::Launch(first), Command::Repeat(it), ..]
        if matches!(&it.body[..], [Command::Launch(_), Command::Launch(last)] if last.groups == first.groups + 1));
    assert!(is_opened, "{commands:?}");
    let counted = [0, 1, 2, 64, 65].map(|limit| multiplying(limit, i32::MAX));
    check_everywhere(counted.into_iter().chain([7, 11, 13].map(|period| multiplying(200, period))));
}

#[test]
fn loops_nest() {
    let inner =
        repeat("next,inner_turns Repeat three a", "b", nodes("sum Add b a"), ["yes", "sum"]);
    check_everywhere([case(
        repeat("y,turns Repeat limit x", "a", vec![inner], ["yes", "next"]),
        4,
    )]);
}

#[test]
fn an_endless_loop_lets_another_wave_run_and_then_stops() {
    let (endless, other) = (counting(i64::MAX), price(10_001));
    let (staging, other_staging) = (endless.staging(|_| true), other.staging(|_| true));
    for device in devices() {
        let other_route = device.routes(other.program(), &other_staging).routes.pop().unwrap();
        for route in device.routes(endless.program(), &staging).routes {
            let mut frame = route.build().and_then(|()| route.frame(None)).unwrap();
            let mut bound = Bound::new(device, endless.program(), &staging, &endless.operands);
            bound.start(&mut *frame, false);
            assert!(bound.wait(&mut *frame, Duration::from_millis(20)).is_none());

            let mut other_frame =
                other_route.build().and_then(|()| other_route.frame(None)).unwrap();
            let mut other_bound =
                Bound::new(device, other.program(), &other_staging, &other.operands);
            other_bound.run(&mut *other_frame, false);
            other.compare(other.expected(), &other_bound.outputs(&*other_frame)).unwrap();

            frame.stop();
            assert!(bound.finish(&mut *frame).stopped, "{}", name(&*route));
        }
    }
}
