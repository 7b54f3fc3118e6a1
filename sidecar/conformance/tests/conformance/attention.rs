//! Attention as one kernel, written as its operator and as exporters spell it out.

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_compiler::schedule::Command;
use wavegate_conformance::workloads::{node_with, nodes, scalar};
use wavegate_conformance::{Case, noise};
use wavegate_wave::Dtype;

use crate::{check_everywhere, gpu_schedule};

fn case(steps: Vec<Value>, outputs: &[&str], shapes: [&[usize]; 4]) -> Case {
    let rng = &mut Rng::with_seed(0);
    let tensors = shapes.map(|shape| noise(rng, Dtype::F32, shape, -1.0, 1.0));
    let inputs = Vec::from_iter(["q", "k", "v", "mask"].into_iter().zip(tensors));
    let constants =
        json!({"zero": scalar(Dtype::F32, 0), "never": scalar(Dtype::F32, "-Infinity")});
    let wave = json!({"constants": constants, "nodes": steps, "outputs": outputs});
    Case::new(wave, &inputs).unwrap().within(2e-5, 2e-5)
}

fn spelled_out(outputs: &[&str], heads: usize, [m, n, size, width]: [usize; 4]) -> Case {
    let steps = nodes("s MatMul q k; masked Add s mask; p Softmax masked; y MatMul p v");
    case(steps, outputs, [&[heads, m, size], &[heads, size, n], &[heads, n, width], &[n]])
}

fn is_fused(case: &Case) -> bool {
    let schedule = gpu_schedule(case);
    matches!(&schedule.commands[..], [.., Command::Launch(last)] if last.label == "attention")
}

#[test]
fn attention_is_one_kernel() {
    let causal = json!({"q_num_heads": 4, "kv_num_heads": 4, "is_causal": true});
    let operator = vec![node_with("y Attention q k v mask", causal)];
    let cases = [
        case(operator, &["y"], [&[2, 19, 40], &[2, 21, 40], &[2, 21, 28], &[2, 1, 1, 21]]),
        spelled_out(&["y"], 1, [9, 301, 45, 70]),
        spelled_out(&["y"], 270, [33, 66, 3, 2]),
    ];
    assert_eq!(cases.each_ref().map(is_fused), [true; 3]);
    check_everywhere(cases);
}

#[test]
fn attention_over_halves_is_one_kernel_on_matrix_units() {
    let cases =
        [(Dtype::F16, [2, 130, 77, 40, 24], true), (Dtype::Bf16, [1, 17, 128, 128, 72], false)];
    let cases = cases.map(|(dtype, [heads, m, n, size, width], is_causal)| {
        let rng = &mut Rng::with_seed(0);
        let shapes = [[m, size], [n, size], [n, width], [m, n]];
        let tensors =
            shapes.map(|[rows, columns]| noise(rng, dtype, &[1, heads, rows, columns], -2.0, 2.0));
        let inputs = Vec::from_iter(["q", "k", "v", "mask"].into_iter().zip(tensors));
        let steps = [node_with("y Attention q k v mask", json!({"is_causal": is_causal}))];
        let tolerance = if dtype == Dtype::F16 { 2e-3 } else { 2e-2 };
        let case = Case::new(json!({"nodes": steps, "outputs": ["y"]}), &inputs).unwrap();
        case.within(tolerance, tolerance)
    });
    assert_eq!(cases.each_ref().map(is_fused), [true; 2]);
    check_everywhere(cases);
}

#[test]
fn an_exported_mask_may_hide_whole_rows() {
    let steps = nodes(
        "s MatMul q k; hides Less mask zero; bias Where hides never zero; masked Add s bias;
         p Softmax masked; lost IsNaN p; weights Where lost zero p; y MatMul weights v",
    );
    // Few keys, so that some rows have none.
    let shapes: [[&[usize]; 4]; 2] = [
        [&[40, 20, 32], &[40, 32, 3], &[40, 3, 24], &[20, 3]],
        [&[1, 130, 64], &[1, 64, 701], &[1, 701, 64], &[130, 701]],
    ];
    let cases = shapes.map(|shapes| case(steps.clone(), &["y"], shapes));
    assert_eq!(cases.each_ref().map(is_fused), [true; 2]);
    check_everywhere(cases);
}

#[test]
fn weights_that_are_read_again_are_still_written() {
    let cases =
        [["y", "p"], ["y", "masked"]].map(|outputs| spelled_out(&outputs, 2, [9, 12, 10, 10]));
    assert_eq!(cases.each_ref().map(is_fused), [false; 2]);
    check_everywhere(cases);
}
