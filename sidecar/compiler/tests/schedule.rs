//! What schedules look like. The conformance crate checks what they compute.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use wavegate_compiler::fuse::{self, Options};
use wavegate_compiler::plan::Plan;
use wavegate_compiler::schedule::{Command, Schedule, Tier, schedule};
use wavegate_compiler::target::Target;
use wavegate_compiler::write::{Dialect, source};
use wavegate_wave::Dtype::{self, F16, F32, F64, I8, I64};
use wavegate_wave::{Contract, Input, Library, Result, TensorType, Wave};

const SOFTMAX: &str =
    r#"{"nodes": [{"op": "Softmax", "in": ["a"], "out": ["y"]}], "outputs": ["y"]}"#;
const QUOTIENT: &str =
    r#"{"nodes": [{"op": "Div", "in": ["a", "b"], "out": ["y"]}], "outputs": ["y"]}"#;
const LAYER: &str = r#"{"outputs": ["y"], "nodes": [
    {"op": "MatMul", "in": ["a", "b"], "out": ["p"]},
    {"op": "Relu", "in": ["p"], "out": ["y"]}]}"#;
const SEARCH: &str = r#"{"outputs": ["y", "at"],
    "constants": {"k": {"dtype": "i64", "shape": [1], "data": [10]}},
    "nodes": [
        {"op": "Gemm", "in": ["a", "b"], "out": ["p"], "attrs": {"transB": 1}},
        {"op": "TopK", "in": ["p", "k"], "out": ["y", "at"]}]}"#;

struct NothingStored;

impl Library for NothingStored {
    fn tensor(&mut self, name: &str) -> Result<Input> {
        unreachable!("no wave here names {name}")
    }

    fn wave(&mut self, name: &str) -> Result<Arc<Wave>> {
        unreachable!("no wave here names {name}")
    }
}

fn plan(wave: &str, dtype: Dtype, shapes: &[&[usize]], fused: bool) -> Plan {
    let (wave, _) = Wave::parse(wave).unwrap().link(&mut NothingStored).unwrap();
    let input =
        |shape: &&[usize]| Input { ty: TensorType::new(dtype, shape).unwrap(), value: None };
    let contract =
        Contract::validate(&wave, &shapes.iter().map(input).collect::<Vec<_>>()).unwrap();
    fuse::plan(contract.program(), &Options { fused, keep_conv: false })
}

fn generate(
    wave: &str,
    dtype: Dtype,
    shapes: &[&[usize]],
    target: &Target,
) -> Result<Schedule, String> {
    schedule(&plan(wave, dtype, shapes, true), target, Tier::Generated)
}

fn on_cuda(wave: &str, dtype: Dtype, shapes: &[&[usize]]) -> Schedule {
    generate(wave, dtype, shapes, &Target::cuda(132)).unwrap()
}

/// Compares a wave's one kernel, less the prelude, with a file. `WAVEGATE_BLESS=1` rewrites it.
fn assert_golden(file: &str, wave: &str, dtype: Dtype, shapes: &[&[usize]]) {
    let (dialect, target, start) = match file.ends_with(".cu") {
        true => (Dialect::Cuda, Target::cuda(132), "extern \"C\""),
        false => (Dialect::OpenCl, Target::opencl(132), "kernel __attribute__"),
    };
    let kernels = generate(wave, dtype, shapes, &target).unwrap().kernels;
    assert_eq!(kernels.len(), 1);
    let text = source(&kernels[0], dialect);
    let text = &text[text.find(start).unwrap()..];
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(file);
    if std::env::var_os("WAVEGATE_BLESS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "{file} has changed to:\n{text}");
}

#[test]
fn sources_match_the_golden_files() {
    assert_golden("softmax.cu", SOFTMAX, F32, &[&[8, 16]]);
    assert_golden("broadcast.cu", QUOTIENT, F64, &[&[300, 20], &[20]]);
    assert_golden("broadcast.cl", QUOTIENT, F64, &[&[300, 20], &[20]]);
    assert_golden("integers.cl", QUOTIENT, I8, &[&[5], &[5]]);
}

#[test]
fn ever_new_shapes_soon_need_no_new_kernels() {
    let kernels = |sizes: std::ops::Range<usize>| -> HashSet<_> {
        let schedules = sizes.step_by(7).flat_map(|n| {
            [
                on_cuda(QUOTIENT, I64, &[&[n, 3], &[3]]),
                on_cuda(SOFTMAX, F32, &[&[3, n]]),
                on_cuda(LAYER, F32, &[&[n, 64], &[64, 64]]),
            ]
        });
        schedules.flat_map(|schedule| schedule.kernels).collect()
    };
    assert!(kernels(1..3000).len() < 40);
    assert!(kernels(2100..2500).is_superset(&kernels(2500..2900)));
}

#[test]
fn a_top_k_of_a_product_does_not_store_the_scores() {
    const ROWS: usize = 1_000_000;
    for queries in [1, 3, 256] {
        let scratch = on_cuda(SEARCH, F16, &[&[queries, 384], &[ROWS, 384]]).scratch_bytes;
        assert!(scratch < queries * ROWS * F16.bytes() / 10, "{scratch} for {queries}");
    }
}

#[test]
fn positions_widen_past_two_to_the_31_elements() {
    for (elements, index) in [(1 << 20, Dtype::U32), (1 << 32, Dtype::U64)] {
        let schedule = on_cuda(QUOTIENT, I8, &[&[elements], &[elements]]);
        let [Command::Launch(launch)] = &schedule.commands[..] else { panic!("{schedule:?}") };
        assert_eq!(launch.arguments[0].dtype(), index);
    }
}

#[test]
fn a_device_without_f64_refuses_it() {
    let target = Target { f64: false, ..Target::opencl(2) };
    assert!(generate(SOFTMAX, F32, &[&[4]], &target).is_ok());
    assert_eq!(generate(SOFTMAX, F64, &[&[4]], &target).unwrap_err(), "the device has no f64");
}

/// The planner tries only routes whose estimate is near the best.
#[test]
fn a_product_on_matrix_units_counts_as_less_work() {
    let square: &[usize] = &[4096, 4096];
    let operations = |dtype| on_cuda(LAYER, dtype, &[square, square]).work.operations;
    assert!(2 * operations(F16) < operations(F32));
    assert!(2 * operations(F32) < operations(F64));
}

#[test]
fn small_steps_do_not_hide_the_heaviest() {
    let wave = r#"{"nodes": [{"op": "CumSum", "in": ["a", "axis"], "out": ["x"]},
        {"op": "MatMul", "in": ["b", "b"], "out": ["y"]}],
        "constants": {"axis": {"dtype": "i64", "data": 0}}, "outputs": ["x", "y"]}"#;
    let schedule = on_cuda(wave, F64, &[&[8], &[8192, 8192]]);
    assert_eq!(schedule.work.launches, 2);
    assert_eq!(schedule.heaviest.operations, 2 * 8192u64.pow(3));
}

/// They are scheduled before their memory is refused, so no count may overflow on the way.
#[test]
fn the_largest_shapes_keep_their_true_size() {
    const SIDE: usize = 1 << 20;
    let square: &[usize] = &[SIDE, SIDE];
    for (wave, dtype, inputs) in [(LAYER, I64, 2), (SEARCH, F16, 2), (SOFTMAX, F32, 1)] {
        for (tier, fused) in [(Tier::ReadyBuilt, false), (Tier::Generated, true)] {
            for target in [Target::cuda(132), Target::opencl(2), Target::cpu(2)] {
                match schedule(&plan(wave, dtype, &vec![square; inputs], fused), &target, tier) {
                    Ok(schedule) => assert!(schedule.work.operations >= (SIDE * SIDE) as u64),
                    Err(refusal) => assert!(refusal.contains("workgroups"), "{refusal}"),
                }
            }
        }
    }
}
