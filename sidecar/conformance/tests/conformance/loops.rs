//! `Repeat`: counting turns, stopping, and sharing the device.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_conformance::workloads::{node_with, nodes, price, scalar};
use wavegate_conformance::{Bound, Case, devices, name, whole};
use wavegate_wave::{Dtype, HostTensor, TensorType};

use crate::check_everywhere;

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
