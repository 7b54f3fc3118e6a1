//! The limits that users can meet, on both sides. The figures are those of `docs/limits.md`.

use serde_json::{Map, Value, json};
use wavegate_tests::{Server, devices};

use crate::descriptor::{ints, node, ones, stored, tensor, unary, with, y};
use crate::wire::Posted;

/// `job` is taken at `limit`, and refused one above it.
#[track_caller]
fn assert_limit(limit: usize, code: &str, job: impl Fn(usize) -> Value) {
    let tenant = Server::shared().tenant();
    tenant.run(&with(&job(limit), json!({"device": "cpu"})));
    tenant.job(&job(limit + 1)).refused(422, code);
}

#[test]
fn rank() {
    let of_rank = |rank| tensor("i32", &vec![2; rank], json!((0..1 << rank).collect::<Vec<_>>()));
    assert_limit(8, "rank-mismatch", |rank| unary("Transpose", of_rank(rank)));
    let reversed: Vec<_> = (0..=255).map(u8::reverse_bits).collect();
    for device in devices() {
        let job = device.pin(&unary("Transpose", of_rank(8)));
        assert_eq!(y(&Server::shared().tenant(), &job)["data"], json!(reversed));
    }
}

#[test]
fn a_names_length() {
    assert_limit(256, "invalid-name", |bytes| {
        let name = "n".repeat(bytes);
        json!({"wave": {"constants": {&name: ints(&[1])}, "outputs": [name]}})
    });
    assert_limit(256, "invalid-name", |bytes| {
        with(&unary("Neg", ints(&[1])), json!({"store": {"y": "n".repeat(bytes)}}))
    });
}

#[test]
fn a_waves_inputs_and_outputs() {
    assert_limit(1024, "limit-exceeded", |count| {
        let inputs: Map<_, _> =
            (0..count).map(|at| (format!("x{at}"), ints(&[at as i32]))).collect();
        json!({"wave": {"outputs": inputs.keys().collect::<Vec<_>>()}, "inputs": inputs})
    });
}

#[test]
fn a_waves_nodes() {
    assert_limit(100_000, "limit-exceeded", |count| {
        let link = |at: usize| node("Identity", &[&at.to_string()], &(at + 1).to_string());
        let nodes: Vec<_> = (0..count).map(link).collect();
        json!({"wave": {"nodes": nodes, "outputs": [count.to_string()]}, "inputs": {"0": ints(&[1])}})
    });
}

#[test]
fn waves_inside_waves() {
    assert_limit(8, "limit-exceeded", |depth| {
        let leaf = json!({"nodes": [node("Not", &["x"], "y")], "outputs": ["y"]});
        let wave = (0..depth).fold(leaf.clone(), |inner, _| {
            let attrs = json!({"then_branch": inner, "else_branch": leaf});
            json!({"nodes": [{"op": "If", "in": ["x"], "out": ["y"], "attrs": attrs}], "outputs": ["y"]})
        });
        json!({"wave": wave, "inputs": {"x": tensor("bool", &[], json!(true))}})
    });
}

#[test]
fn an_input_that_decides_a_shape() {
    assert_limit(512, "not-known-on-host", |count| {
        let mut job = unary("ReduceMax", tensor("i64", &[count], json!(vec![2; count])));
        job["wave"]["nodes"] =
            json!([node("ReduceMax", &["x"], "size"), node("ConstantOfShape", &["size"], "y")]);
        job
    });
}

/// Each mention is sent to the sidecar, which would end at a message that is too long.
#[test]
fn a_waves_small_constants() {
    let tenant = Server::shared().tenant();
    tenant.put("/v1/tensors/small", &ints(&[0; 1024])).ok();
    let mentioning = |count: usize| {
        let constants: Map<_, _> = (0..count).map(|at| (at.to_string(), stored("small"))).collect();
        json!({"inputs": {}, "constants": constants, "outputs": ["0"]})
    };
    tenant.put("/v1/waves/full", &mentioning(16_384)).ok();
    tenant
        .job(&json!({"wave": mentioning(16_385)}))
        .refused(422, "limit-exceeded")
        .at("/wave/constants/16384/ref");

    let call = |out| json!({"op": "Call", "out": [out], "attrs": {"wave": "full"}});
    let twice = json!({"wave": {"nodes": [call("y"), call("z")], "outputs": ["y"]}});
    tenant.job(&twice).refused(422, "limit-exceeded").naming("small constants");
}

#[test]
fn a_body() {
    let (server, limit) = (Server::shared(), 64 << 20);
    let tenant = server.tenant();
    let mut body = unary("Neg", ints(&[1])).to_string();
    body.push_str(&" ".repeat(limit - body.len()));
    assert_eq!(Posted::partly(server, &tenant, limit, &body).status(), 200);
    assert_eq!(Posted::partly(server, &tenant, limit + 1, "").status(), 413);
}

#[test]
fn an_output_too_large_for_a_reply_can_still_be_kept() {
    let (tenant, job) = (Server::shared().tenant(), ones((16 << 20) + 1));
    tenant.job(&job).refused(422, "memory-limit").naming("store");
    tenant.run(&with(&job, json!({"keep": {"y": "large"}})));
    tenant.delete("/v1/tensors/large").ok();
}
