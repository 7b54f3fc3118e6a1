//! Answers that a careless implementation gets wrong, on every device.

use std::collections::HashMap;

use serde_json::{Value, json};
use wavegate_tests::{Server, devices};

use crate::descriptor::{binary, declared, explained, ints, node, ones, stored, tensor, unary, y};
use crate::model::{Matrix, Scorer, assert_close, numbers};

/// The output `y` on each device.
fn answers(job: &Value) -> Vec<Value> {
    let tenant = Server::shared().tenant();
    devices().iter().map(|device| y(&tenant, &device.pin(job))).collect()
}

#[track_caller]
fn assert_everywhere(job: &Value, expected: &Value) {
    for (device, answer) in devices().iter().zip(answers(job)) {
        assert_eq!(answer, *expected, "on {}", device.id);
    }
}

#[test]
fn a_float_divided_by_zero_is_a_named_value() {
    let job =
        binary("Div", tensor("f32", &[3], json!([-7, 0, 7])), tensor("f32", &[1], json!([0])));
    assert_everywhere(&job, &tensor("f32", &[3], json!(["-Infinity", "NaN", "Infinity"])));
}

#[test]
fn integer_division_that_traps_in_hardware_gives_one_answer_everywhere() {
    for op in ["Div", "Mod"] {
        let answers = answers(&binary(op, ints(&[9, 9, 0, i32::MIN]), ints(&[2, 0, 0, -1])));
        assert_eq!(answers[0]["data"][0], if op == "Div" { 4 } else { 1 });
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    }
}

#[test]
fn a_product_over_no_terms_is_zero_whatever_memory_held() {
    let tenant = Server::shared().tenant();
    let job =
        binary("MatMul", tensor("f32", &[4, 0], json!([])), tensor("f32", &[0, 3], json!([])));
    for device in devices() {
        assert_eq!(numbers(&y(&tenant, &device.pin(&ones(12)))), [1.0; 12]);
        let product = y(&tenant, &device.pin(&job));
        assert_eq!(product["shape"], json!([4, 3]));
        assert_eq!(numbers(&product), [0.0; 12]);
    }
}

#[test]
fn empty_tensors_and_scalars_pass_through_operators() {
    let empty = tensor("i32", &[3, 0], json!([]));
    assert_everywhere(&unary("Neg", empty.clone()), &empty);
    assert_everywhere(&unary("ReduceSum", empty), &tensor("i32", &[1, 1], json!([0])));
    let scalar = |value: i32| tensor("i32", &[], json!([value]));
    assert_everywhere(&unary("Neg", scalar(5)), &scalar(-5));
}

#[test]
fn sums_of_large_integers_are_exact() {
    let mut job = unary("ReduceSum", tensor("i64", &[3], json!([1i64 << 61, 1, 4])));
    job["wave"]["nodes"][0]["attrs"] = json!({"keepdims": 0});
    assert_everywhere(&job, &tensor("i64", &[], json!([(1i64 << 61) + 5])));
}

#[test]
fn halves_are_summed_in_f32() {
    // In its own dtype either sum would stick long before 4096.
    for dtype in ["f16", "bf16"] {
        let job = unary("ReduceSum", tensor(dtype, &[4096], json!(vec![1; 4096])));
        for answer in answers(&job) {
            assert_eq!(answer["dtype"], dtype);
            assert_eq!(numbers(&answer), [4096.0]);
        }
    }
}

#[test]
fn softmax_survives_large_inputs() {
    let x = tensor("f32", &[2, 4], json!([[9e3, 9e3, 9e3, 9e3], [-9e3, -9e3, -3e4, -3e4]]));
    for answer in answers(&unary("Softmax", x)) {
        assert_close(&answer, &[0.25, 0.25, 0.25, 0.25, 0.5, 0.5, 0.0, 0.0]);
    }
}

#[test]
fn outputs_come_in_their_declared_order_and_may_be_inputs_or_constants() {
    let job = json!({
        "wave": {
            "constants": {"k": ints(&[8])},
            "nodes": [node("Sign", &["given"], "b"), node("Neg", &["given"], "w")],
            "outputs": ["w", "given", "k", "b"],
        },
        "inputs": {"given": ints(&[-6])},
    });
    let tenant = Server::shared().tenant();
    for device in devices() {
        let outputs = tenant.run(&device.pin(&job))["outputs"].take();
        let expected =
            json!({"w": ints(&[6]), "given": ints(&[-6]), "k": ints(&[8]), "b": ints(&[-1])});
        assert_eq!(outputs.to_string(), expected.to_string());
    }
}

#[test]
fn operands_broadcast() {
    let job = binary("Add", tensor("i32", &[2, 1], json!([10, 20])), ints(&[1, 2, 3]));
    assert_everywhere(&job, &tensor("i32", &[2, 3], json!([11, 12, 13, 21, 22, 23])));
}

#[test]
fn a_shape_that_an_input_decides_follows_its_value() {
    let tenant = Server::shared().tenant();
    for device in devices() {
        for shape in [[2, 3], [3, 2], [2, 3]] {
            let job = binary("Reshape", ints(&[0; 6]), tensor("i64", &[2], json!(shape)));
            assert_eq!(y(&tenant, &device.pin(&job))["shape"], json!(shape));
        }
    }
}

#[test]
fn a_stored_network_is_right_at_each_count_of_rows_and_gives_the_same_bits_on_one_plan() {
    let tenant = Server::shared().tenant();
    let scorer = Scorer::store(&tenant, 1);
    for device in devices() {
        for rows in [1, 0, 7] {
            let (job, expected) = scorer.job(rows as u64, rows);
            let mut by_plan = HashMap::new();
            for _ in 0..10 {
                let (outputs, trace) = explained(&tenant, &device.pin(&job));
                assert_eq!(outputs["y"]["shape"], json!([rows, 5]));
                assert_close(&outputs["y"], &expected);
                let plan = trace["candidates"].to_string();
                assert_eq!(*by_plan.entry(plan).or_insert_with(|| outputs.clone()), outputs);
            }
        }
    }
}

#[test]
fn a_search_of_stored_halves_finds_the_best_rows() {
    let (width, rows) = (32, 3000);
    let (corpus, query) = (Matrix::random(7, width, rows), Matrix::random(8, 1, width));
    let scores = query.times(&corpus).values;
    let mut order: Vec<usize> = (0..rows).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let best = &order[..10];

    let tenant = Server::shared().tenant();
    tenant.put("/v1/tensors/corpus", &corpus.json("f16")).ok();
    let job = json!({
        "wave": {
            "constants": {"corpus": stored("corpus"), "k": tensor("i64", &[1], json!([10]))},
            "nodes": [
                {"op": "Cast", "in": ["corpus"], "out": ["wide"], "attrs": {"to": "f32"}},
                node("MatMul", &["query", "wide"], "scores"),
                {"op": "TopK", "in": ["scores", "k"], "out": ["best", "rows"]},
            ],
            "outputs": ["best", "rows"],
        },
        "inputs": {"query": query.json("f32")},
    });
    for device in devices() {
        let outputs = tenant.run(&device.pin(&job))["outputs"].take();
        assert_eq!(outputs["rows"], tensor("i64", &[1, 10], json!(best)));
        assert_close(&outputs["best"], &best.iter().map(|&row| scores[row]).collect::<Vec<_>>());
    }
}

#[test]
fn a_call_inlines_the_stored_wave_that_stands_now() {
    let tenant = Server::shared().tenant();
    let mut job = unary("Call", ints(&[-3, 2]));
    job["wave"]["nodes"][0]["attrs"] = json!({"wave": "callee"});
    for device in devices() {
        for (op, expected) in [("Neg", [3, -2]), ("Abs", [3, 2])] {
            tenant.put("/v1/waves/callee", &declared(op)).ok();
            assert_eq!(y(&tenant, &device.pin(&job)), ints(&expected));
        }
    }
}
