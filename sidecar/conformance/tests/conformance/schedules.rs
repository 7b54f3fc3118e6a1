//! Sizes and layouts that reach each way of scheduling a primitive.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_compiler::schedule::{self, Tier};
use wavegate_compiler::{fuse, target::Target};
use wavegate_conformance::workloads::{list, node, node_with, nodes, scalar};
use wavegate_conformance::{Case, devices, noise, random, setting, whole};
use wavegate_wave::Dtype::{self, Bf16, F16, F32, F64, I8, I32, I64, U8};
use wavegate_wave::{HostTensor, Scalar};

use crate::{check_everywhere, compiles_slowly, seeds};

/// The `few`, and the `more` too unless a device compiles slowly.
pub fn cases<T>(few: Vec<T>, more: Vec<T>) -> impl Iterator<Item = T> {
    let all = setting("SEEDS").is_some() || !devices().any(compiles_slowly);
    few.into_iter().chain(more.into_iter().filter(move |_| all))
}

/// A wave on small whole numbers, so that every order of summing gives the same bits.
fn exact(dtype: Dtype, wave: Value, shapes: &[&[usize]]) -> Case {
    let rng = &mut Rng::with_seed(0);
    let inputs =
        ["a", "b", "c"].into_iter().zip(shapes.iter().map(|shape| whole(rng, dtype, shape)));
    Case::new(wave, &inputs.collect::<Vec<_>>()).unwrap()
}

#[test]
fn products_of_every_shape_and_layout() {
    let few = vec![
        (F32, [1, 200, 132], [0, 0]),
        (F16, [3, 70, 64], [0, 1]),
        (F32, [600, 570, 36], [0, 1]),
        (I8, [130, 70, 41], [1, 0]),
    ];
    let more = vec![
        (F32, [301, 1, 260], [0, 0]),
        (F32, [7, 37, 51], [1, 0]),
        (F64, [2, 1030, 18], [0, 0]),
        (F32, [10, 12, 9001], [1, 0]),
        (F16, [9, 70, 8192], [0, 1]),
        (I8, [11, 9, 5000], [0, 0]),
        (F32, [1, 2, 70_000], [0, 1]),
        (F32, [555, 601, 19], [1, 0]),
        (F64, [500, 520, 18], [0, 1]),
        (I64, [500, 520, 11], [0, 0]),
        (F16, [700, 650, 72], [0, 1]),
        (F16, [5, 9000, 67], [0, 0]),
        (Bf16, [50, 5000, 24], [1, 1]),
    ];
    check_everywhere(cases(few, more).map(|(dtype, [m, n, k], [flip_a, flip_b])| {
        let order = |flip: usize| json!({"perm": [flip, 1 - flip]});
        let mut steps = vec![
            node_with("left Transpose a", order(flip_a)),
            node_with("right Transpose b", order(flip_b)),
        ];
        steps.extend(nodes("p MatMul left right; y Add p c"));
        let (a, b) = ([[m, k], [k, m]][flip_a], [[k, n], [n, k]][flip_b]);
        exact(dtype, json!({"nodes": steps, "outputs": ["y"]}), &[&a, &b, &[n]])
    }));
}

#[test]
fn a_long_map_reaches_its_last_points() {
    let wave = json!({"nodes": nodes("y Sub a b"), "outputs": ["y"]});
    let shapes: [[&[usize]; 2]; 2] = [[&[(1 << 20) + 5], &[]], [&[1025, 1027], &[1027]]];
    check_everywhere(shapes.map(|shapes| exact(I8, wave.clone(), &shapes)));
}

#[test]
fn large_transpositions() {
    let few = vec![(F32, [739, 741, 1])];
    let more = vec![(I8, [1028, 539, 1]), (F32, [370, 371, 2])];
    check_everywhere(cases(few, more).map(|(dtype, shape)| {
        let transpose = node_with("y Transpose a", json!({"perm": [1, 0, 2]}));
        exact(dtype, json!({"nodes": [transpose], "outputs": ["y"]}), &[&shape])
    }));
}

#[test]
fn reductions_along_every_axis() {
    let few = vec![(F32, [1, 100_000, 1]), (I32, [3, 3001, 20])];
    let more = vec![
        (F64, [300, 77, 1]),
        (I64, [2, 70_001, 1]),
        (F16, [1, 40, 3000]),
        (F32, [900, 512, 1]),
        (I32, [2200, 301, 1]),
        (I8, [3, 9000, 1]),
    ];
    check_everywhere(cases(few, more).map(|(dtype, shape)| {
        let mut steps = nodes("sum ReduceSum a axis; most ReduceMax a axis; rest Sub a most");
        steps.extend([node_with("at ArgMax a", json!({"axis": 1})), node("sums CumSum a along")]);
        let constants = json!({"axis": list(&[1]), "along": scalar(I64, 1)});
        let outputs = ["sum", "rest", "at", "sums"];
        exact(dtype, json!({"constants": constants, "nodes": steps, "outputs": outputs}), &[&shape])
    }));
}

#[test]
fn sorts_keep_ties_in_order_and_put_nan_last() {
    let few =
        vec![(F32, [2, 700, 1], 700, 0), (F16, [1, 30_001, 2], 5, 1), (F32, [2, 9001, 1], 8999, 1)];
    let more = vec![
        (F64, [1, 9000, 1], 3, 0),
        (I8, [3, 333, 4], 100, 1),
        (U8, [50, 20, 1], 20, 0),
        (I32, [1, 200_000, 1], 200_000, 0),
        (F32, [3001, 100, 1], 100, 0),
        (F16, [3, 70_000, 2], 70, 1),
        (F32, [9, 4096, 3], 4096, 0),
    ];
    check_everywhere(cases(few, more).map(|(dtype, shape, k, largest)| {
        let rng = &mut Rng::with_seed(0);
        let plain = noise(rng, dtype, &shape, -100.0, 100.0);
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
        let mixed = plain.scalars().map(|element| match special.get(rng.usize(..shape[1])) {
            Some(&value) => Scalar::from_f64(dtype, value),
            None => Scalar::from_f64(dtype, element.to_f64().round()),
        });
        let a = HostTensor::from_scalars(plain.ty().clone(), mixed).unwrap();
        let top = node_with("y,at TopK a k", json!({"axis": 1, "largest": largest}));
        let wave = json!({"constants": {"k": list(&[k])}, "nodes": [top], "outputs": ["y", "at"]});
        Case::new(wave, &[("a", a)]).unwrap()
    }));
}

#[test]
fn fourier_transforms_of_every_radix() {
    let few = vec![([3, 360], false), ([1, 4160], true)];
    let more = vec![
        ([70, 64], true),
        ([2, 2048], false),
        ([5, 1001], true),
        ([2, 101], false),
        ([3, 4096], true),
        ([3, 13 * 13 * 13 * 3], true),
    ];
    check_everywhere(cases(few, more).map(|([signals, length], inverse)| {
        let a = noise(&mut Rng::with_seed(0), F32, &[signals, length, 2], -1.0, 1.0);
        let transform = node_with("y DFT a", json!({"inverse": inverse}));
        let case = Case::new(json!({"nodes": [transform], "outputs": ["y"]}), &[("a", a)]).unwrap();
        case.within(if inverse { 1e-7 } else { 1e-4 }, 1e-5)
    }));
}

#[test]
fn a_top_k_of_a_product_finds_the_same_places() {
    let few = vec![(F16, [1, 5003], 1), (F32, [20, 5003], 1)];
    let more = vec![(F16, [70, 9001], 1), (F16, [3, 70_001], 1), (F32, [5003, 2], 0)];
    check_everywhere(cases(few, more).map(|(dtype, [m, n], axis)| {
        let steps = [
            node_with("p Gemm a b c", json!({"transB": 1})),
            node_with("y,at TopK p k", json!({"axis": axis})),
        ];
        let wave = json!({"constants": {"k": list(&[4])}, "nodes": steps, "outputs": ["y", "at"]});
        exact(dtype, wave, &[&[m, 24], &[n, 24], &[n]])
    }));
}

#[test]
fn a_new_wave_needs_only_ready_built_kernels() {
    let targets = [Target::cuda(132), Target::opencl(2)];
    let ready: HashSet<_> = targets.iter().flat_map(schedule::ready_built).collect();
    for seed in seeds(30) {
        let options = fuse::Options { fused: false, keep_conv: false };
        let plan = fuse::plan(random::wave(seed).program(), &options);
        for target in &targets {
            let kernels = schedule::schedule(&plan, target, Tier::ReadyBuilt).unwrap().kernels;
            assert!(kernels.iter().all(|kernel| ready.contains(kernel)), "seed {seed}");
        }
    }
}
