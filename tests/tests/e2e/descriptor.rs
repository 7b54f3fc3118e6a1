//! Short ways to write jobs, and the checks that many tests end with.

use serde_json::{Value, json};
use wavegate_tests::{Client, Device, eventually};

pub fn tensor(dtype: &str, shape: &[usize], data: Value) -> Value {
    json!({"dtype": dtype, "shape": shape, "data": data})
}

/// A vector of `i32`, which compares exactly.
pub fn ints(values: &[i32]) -> Value {
    tensor("i32", &[values.len()], json!(values))
}

pub fn stored(name: &str) -> Value {
    json!({"ref": name})
}

pub fn node(op: &str, inputs: &[&str], output: &str) -> Value {
    json!({"op": op, "in": inputs, "out": [output]})
}

/// The descriptor with more fields.
pub fn with(descriptor: &Value, fields: Value) -> Value {
    let mut all = descriptor.as_object().unwrap().clone();
    all.extend(fields.as_object().unwrap().clone());
    all.into()
}

/// The job `y = op(x)`.
pub fn unary(op: &str, x: Value) -> Value {
    json!({"wave": {"nodes": [node(op, &["x"], "y")], "outputs": ["y"]}, "inputs": {"x": x}})
}

/// The job `y = op(a, b)`.
pub fn binary(op: &str, a: Value, b: Value) -> Value {
    let wave = json!({"nodes": [node(op, &["a", "b"], "y")], "outputs": ["y"]});
    json!({"wave": wave, "inputs": {"a": a, "b": b}})
}

/// The wave `y = op(x)` on vectors of `i32`, fit to be stored.
pub fn declared(op: &str) -> Value {
    json!({
        "inputs": {"x": {"dtype": "i32", "shape": ["n"]}},
        "nodes": [node(op, &["x"], "y")],
        "outputs": ["y"],
    })
}

/// A job whose output `y` is so many ones, as `f32`.
pub fn ones(count: usize) -> Value {
    binary("Expand", tensor("f32", &[1], json!([1])), tensor("i64", &[1], json!([count])))
}

/// A job whose loop ends only at its deadline.
pub fn endless(timeout_ms: u64) -> Value {
    let body = json!({
        "inputs": ["turn", "now"],
        "nodes": [node("Cos", &["now"], "next"), node("Less", &["next", "two"], "go")],
        "outputs": ["go", "next"],
    });
    json!({
        "wave": {
            "constants": {"two": tensor("f32", &[], json!(2))},
            "nodes": [
                {"op": "Repeat", "in": ["turns", "x"], "out": ["y", "ran"], "attrs": {"body": body}},
            ],
            "outputs": ["y"],
        },
        "inputs": {"turns": tensor("i64", &[], json!(i64::MAX)), "x": tensor("f32", &[], json!(0))},
        "limits": {"timeout_ms": timeout_ms},
    })
}

/// The output `y` of a job that must succeed.
#[track_caller]
pub fn y(client: &Client, descriptor: &Value) -> Value {
    client.run(descriptor)["outputs"]["y"].take()
}

/// A job that must succeed, and the trace of its one wave.
#[track_caller]
pub fn explained(client: &Client, descriptor: &Value) -> (Value, Value) {
    let mut result = client.run(&with(descriptor, json!({"explain": true})));
    assert_eq!(result["trace"]["waves"].as_array().map(Vec::len), Some(1), "{result}");
    (result["outputs"].take(), result["trace"]["waves"][0].take())
}

/// After any failure, nothing stays reserved and the next job works.
#[track_caller]
pub fn assert_unharmed(client: &Client, device: &Device) {
    eventually("nothing is reserved", || client.usage("reserved_bytes") == 0);
    assert_eq!(y(client, &device.pin(&unary("Neg", ints(&[1, -2])))), ints(&[-1, 2]));
}
