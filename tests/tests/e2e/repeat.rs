//! Loops on the device.

use serde_json::{Value, json};
use wavegate_tests::{Server, Setup, devices};

use crate::descriptor::{assert_unharmed, endless, ints, node, tensor, unary, y};
use crate::wire::Posted;

/// Adds the turn's index to `sum` while that is below `goal`.
fn triangle(max_turns: i64, goal: i64) -> Value {
    let body = json!({
        "inputs": ["turn", "now"],
        "nodes": [node("Add", &["now", "turn"], "next"), node("Less", &["next", "goal"], "go")],
        "outputs": ["go", "next"],
    });
    let node = json!({"op": "Repeat", "in": ["most", "zero"], "out": ["sum", "turns"], "attrs": {"body": body}});
    json!({
        "wave": {"nodes": [node], "outputs": ["sum", "turns"]},
        "inputs": {"most": scalar(max_turns), "goal": scalar(goal), "zero": scalar(0)},
    })
}

fn scalar(value: i64) -> Value {
    tensor("i64", &[], json!([value]))
}

#[test]
fn a_loop_ends_at_its_flag_or_its_count_and_not_a_turn_later() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        for (max_turns, goal, turns) in [(1000, 5050, 101), (7, 5050, 7), (0, 5050, 0), (9, 0, 1)] {
            let outputs = tenant.run(&device.pin(&triangle(max_turns, goal)))["outputs"].take();
            let expected = json!({"sum": scalar(turns * (turns - 1) / 2), "turns": scalar(turns)});
            assert_eq!(outputs, expected, "on {}", device.id);
        }
    }
}

#[test]
fn a_loop_stops_at_its_deadline() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        // Once it is compiled, the deadline falls inside the loop.
        let mut once = endless(60_000);
        once["inputs"]["turns"] = scalar(1);
        tenant.run(&device.pin(&once));
        tenant.job(&device.pin(&endless(200))).refused(422, "deadline-exceeded");
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn more_long_loops_than_a_device_has_lanes_let_other_waves_in() {
    for device in devices() {
        let server = Server::start(Setup::default());
        let loopers: Vec<_> = (0..17).map(|_| server.tenant()).collect();
        let _loops: Vec<_> =
            loopers.iter().map(|looper| Posted::endless(&server, looper, device)).collect();
        for tenant in [&server.tenant(), &loopers[0]] {
            assert_eq!(y(tenant, &device.pin(&unary("Neg", ints(&[1])))), ints(&[-1]));
        }
        assert!(loopers.iter().all(|looper| looper.usage("reserved_bytes") > 0), "a loop ended");
    }
}
