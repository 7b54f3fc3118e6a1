//! Each way to break a contract: its code, its cause, its place, and that it leaves no trace.

use serde_json::{Value, json};
use wavegate_tests::{Server, devices};

use crate::descriptor::{assert_unharmed, binary, ints, node, ones, tensor, unary, y};

#[track_caller]
fn assert_refused(job: &Value, code: &str, pointer: &str, cause: &str) {
    for device in devices() {
        let tenant = Server::shared().tenant();
        tenant.job(&device.pin(job)).refused(422, code).at(pointer).naming(cause);
        assert_eq!(tenant.usage("reserved_bytes"), 0);
        assert_eq!(tenant.usage("device_ns"), 0, "a refused job reached {}", device.id);
        assert_unharmed(&tenant, device);
    }
}

/// A job of these nodes on an input `x`, with an output `y`.
fn graph(nodes: Value) -> Value {
    json!({"wave": {"nodes": nodes, "outputs": ["y"]}, "inputs": {"x": ints(&[1, 2])}})
}

/// A job with these inputs, for a wave that declares `a` as `i32[n]` and `b` as `i32[n+1]`.
fn given(inputs: Value) -> Value {
    let wave = json!({
        "inputs": {"a": {"dtype": "i32", "shape": ["n"]}, "b": {"dtype": "i32", "shape": ["n+1"]}},
        "nodes": [{"op": "Concat", "in": ["a", "b"], "out": ["y"], "attrs": {"axis": 0}}],
        "outputs": ["y"],
    });
    json!({"wave": wave, "inputs": inputs})
}

#[test]
fn inputs_that_meet_the_contract_are_taken_in_any_order() {
    let job = given(json!({"b": [2, 3], "a": [1]}));
    assert_eq!(y(&Server::shared().tenant(), &job), ints(&[1, 2, 3]));
}

#[test]
fn an_input_of_another_dtype() {
    let job = given(json!({"a": tensor("i64", &[1], json!([1])), "b": [2, 3]}));
    assert_refused(&job, "dtype-mismatch", "/inputs/a/dtype", "i64");
}

#[test]
fn an_input_of_another_rank() {
    let job = given(json!({"a": tensor("i32", &[1, 1], json!([1])), "b": [2, 3]}));
    assert_refused(&job, "rank-mismatch", "/inputs/a/shape", "rank 1");
}

#[test]
fn inputs_that_disagree_on_a_symbol() {
    let job = given(json!({"a": ints(&[1]), "b": ints(&[2, 3, 4])}));
    assert_refused(&job, "shape-mismatch", "/inputs/b/shape", "n+1");
}

#[test]
fn an_input_too_few_or_too_many() {
    assert_refused(&given(json!({"a": [1]})), "missing-input", "/inputs", "\"b\"");
    let job = given(json!({"a": [1], "b": [2, 3], "c": ints(&[4])}));
    assert_refused(&job, "unknown-input", "/inputs/c", "\"c\"");
}

#[test]
fn data_is_never_cut_or_padded_to_fit_its_shape() {
    let cases = [
        (json!([1, 2, 3, 4, 5, 6, 7]), "has 7"),
        (json!([1, 2, 3, 4, 5]), "has 5"),
        (json!([]), "has 0"),
        (json!([[1, 2], [3, 4], [5, 6]]), "nested"),
        (json!([[1, 2, 3, 4], [5, 6]]), "nested"),
    ];
    for (data, cause) in cases {
        let job = unary("Abs", tensor("f32", &[2, 3], data));
        assert_refused(&job, "data-length", "/inputs/x/data", cause);
    }
}

#[test]
fn a_constant_is_checked_as_an_input_is() {
    let mut job = graph(json!([node("Add", &["x", "w"], "y")]));
    job["wave"]["constants"] = json!({"w": tensor("i32", &[2], json!([1]))});
    assert_refused(&job, "data-length", "/wave/constants/w/data", "has 1");
}

#[test]
fn a_value_outside_its_dtype_is_never_wrapped() {
    let job = unary("Abs", tensor("u8", &[3], json!([0, 255, 256])));
    assert_refused(&job, "invalid-value", "/inputs/x/data/2", "256");
}

#[test]
fn a_dimension_that_is_no_count() {
    for extent in [json!(-1), json!(1.5)] {
        let job = unary("Abs", json!({"dtype": "f32", "shape": [2, extent], "data": []}));
        assert_refused(&job, "invalid-field", "/inputs/x/shape/1", &extent.to_string());
    }
}

#[test]
fn sizes_that_wrap_to_zero_in_64_bits() {
    for shape in [&[1 << 32, 1 << 32][..], &[256; 8], &[1 << 62]] {
        let job = unary("Abs", tensor("f32", shape, json!([])));
        assert_refused(&job, "size-overflow", "/inputs/x/shape", "too large");
    }
    assert_refused(&ones(1 << 62), "size-overflow", "/wave/nodes/0/in/1", "too large");
}

#[test]
fn more_memory_than_any_device_has() {
    let tenant = Server::shared().tenant_with(json!({"memory_bytes": 1u64 << 50}));
    // Its inputs and its output are tiny, but the sort needs terabytes.
    let mut job = ones(1 << 39);
    job["wave"]["nodes"] = json!([
        node("Expand", &["a", "b"], "many"),
        {"op": "Sort", "in": ["many"], "out": ["sorted", "order"]},
        node("ReduceMax", &["order"], "y"),
    ]);
    for device in devices() {
        tenant.job(&device.pin(&job)).refused(422, "memory-limit").naming("bytes");
        assert_unharmed(&tenant, device);
    }
}

#[test]
fn an_unknown_operator() {
    let job = graph(json!([node("Matmul", &["x", "x"], "y")]));
    assert_refused(&job, "unknown-operator", "/wave/nodes/0/op", "\"MatMul\"");
}

#[test]
fn an_attribute_that_is_unknown_or_out_of_range() {
    let softmax = |attrs: Value| {
        let mut job = unary("Softmax", tensor("f32", &[2], json!([1, 2])));
        job["wave"]["nodes"][0]["attrs"] = attrs;
        job
    };
    let (misspelt, axis) = ("/wave/nodes/0/attrs/axes", "/wave/nodes/0/attrs/axis");
    assert_refused(&softmax(json!({"axes": 0})), "unknown-attribute", misspelt, "\"axis\"");
    assert_refused(&softmax(json!({"axis": 3})), "invalid-attribute", axis, "3");
    assert_refused(&softmax(json!({"axis": "last"})), "invalid-attribute", axis, "last");
}

#[test]
fn a_node_with_the_wrong_number_of_inputs() {
    let job = graph(json!([node("Add", &["x"], "y")]));
    assert_refused(&job, "wrong-arity", "/wave/nodes/0/in", "Add");
}

#[test]
fn operands_that_do_not_go_together() {
    let job = binary("Add", ints(&[1, 2]), ints(&[1, 2, 3]));
    assert_refused(&job, "shape-mismatch", "/wave/nodes/0", "3");
    let job = binary("Add", ints(&[1]), tensor("f32", &[1], json!([1])));
    assert_refused(&job, "dtype-mismatch", "/wave/nodes/0/in/1", "f32");
}

#[test]
fn a_name_that_nothing_defines() {
    let job = graph(json!([node("Add", &["x", "ghost"], "y")]));
    assert_refused(&job, "undefined-name", "/wave/nodes/0/in/1", "ghost");
    let job = graph(json!([node("Neg", &["x"], "other")]));
    assert_refused(&job, "undefined-name", "/wave/outputs/0", "\"y\"");
}

#[test]
fn a_name_that_is_defined_twice() {
    let job = graph(json!([node("Neg", &["x"], "y"), node("Abs", &["x"], "y")]));
    assert_refused(&job, "duplicate-name", "/wave/nodes/1/out/0", "\"y\"");
    let mut job = graph(json!([node("Neg", &["x"], "y")]));
    job["inputs"]["y"] = ints(&[1]);
    assert_refused(&job, "duplicate-name", "/wave/nodes/0/out/0", "\"y\"");
}

#[test]
fn a_cycle() {
    let job = graph(json!([node("Add", &["x", "back"], "y"), node("Neg", &["y"], "back")]));
    assert_refused(&job, "cycle", "/wave/nodes/0", "its own output");
}

#[test]
fn a_shape_that_only_the_device_could_know() {
    let job = json!({
        "wave": {
            "nodes": [
                {"op": "ArgMax", "in": ["x"], "out": ["count"]},
                node("Expand", &["count", "count"], "y"),
            ],
            "outputs": ["y"],
        },
        "inputs": {"x": ints(&[0; 2000])},
    });
    assert_refused(&job, "not-known-on-host", "/wave/nodes/1/in/1", "host");
}

#[test]
fn an_index_out_of_range_fails_the_job_as_it_runs() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        let gather = |index| device.pin(&binary("Gather", ints(&[5, 6, 7]), ints(&[0, index])));
        assert_eq!(y(&tenant, &gather(2)), ints(&[5, 7]));
        assert_eq!(y(&tenant, &gather(-3)), ints(&[5, 5]));
        for index in [3, -4, i32::MAX, i32::MIN] {
            tenant.job(&gather(index)).refused(422, "index-out-of-range");
        }
        assert_unharmed(&tenant, device);
    }
}
