//! The interpreter sorts with the same code as the vectorized candidate, so both are held against
//! the standard library.

use std::cmp::Ordering;

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{list, node, node_with, nodes};
use wavegate_conformance::{Case, name};
use wavegate_protocol::Candidate;
use wavegate_wave::Dtype::{self, Bf16, F16, F32, F64, I8, I64, U16, U64};
use wavegate_wave::{HostTensor, Scalar, TensorType};

use crate::{CPU, case, check, check_vectorized};

fn compare(a: Scalar, b: Scalar) -> Ordering {
    let (x, y) = (a.to_f64(), b.to_f64());
    match a.dtype().is_float() {
        true => x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan())),
        false => a.to_i128().cmp(&b.to_i128()),
    }
}

/// Sorts along the first axis of `[length, inner]`.
fn check_top(dtype: Dtype, [length, inner]: [usize; 2], keep: usize, largest: bool) {
    let mut rng = Rng::with_seed(length as u64);
    let special = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY].map(|x| Scalar::from_f64(dtype, x));
    let element =
        |_| special.get(rng.usize(..40)).copied().unwrap_or(Scalar::from_bits(dtype, rng.u64(..)));
    let x = HostTensor::from_scalars(
        TensorType::new(dtype, &[length, inner]).unwrap(),
        (0..length * inner).map(element),
    )
    .unwrap();
    let top = node_with("values,places TopK x k", json!({"axis": 0, "largest": u8::from(largest)}));
    let wave = json!({"constants": {"k": list(&[keep as i64])}, "nodes": [top], "outputs": ["values", "places"]});
    let case = Case::new(wave, &[("x", x.clone())]).unwrap();
    let [values, places] = case.expected() else { panic!("there are two outputs") };
    for line in 0..inner {
        let mut sorted: Vec<_> = x.scalars().skip(line).step_by(inner).zip(0..).collect();
        sorted.sort_by(|a, b| if largest { compare(b.0, a.0) } else { compare(a.0, b.0) });
        let found =
            values.scalars().zip(places.scalars().map(Scalar::to_i128)).skip(line).step_by(inner);
        assert!(found.eq(sorted.into_iter().take(keep)), "{keep} of {}", x.ty());
    }
}

#[test]
fn every_kind_of_number_sorts_stably_both_ways() {
    for dtype in [I8, I64, U16, U64, F16, Bf16, F32, F64] {
        check_top(dtype, [300, 3], 300, false);
        check_top(dtype, [3000, 1], 400, true);
        check_top(dtype, [3000, 1], 50, true);
        check_top(dtype, [700, 3], 7, false);
    }
}

#[test]
fn long_lines_are_selected_from_in_parts_or_sorted_in_the_workspace() {
    check_top(F32, [270_000, 1], 10, false);
    check_top(I8, [40_000, 2], 9000, true);
    check_top(F16, [40_000, 1], 40_000, false);
}

/// Whole numbers tie often, so this also shows that the order of the blocks does not matter.
#[test]
fn a_top_k_takes_a_product_straight_from_its_blocks() {
    let few = [(F32, 1), (F16, 3), (F32, 20), (I64, 2)];
    for ((dtype, queries), axis) in few.into_iter().flat_map(|few| [(few, 0), (few, 1)]) {
        let top = node_with("best,y TopK s k", json!({"axis": axis, "largest": axis}));
        let [m, n] = if axis == 0 { [2500, queries] } else { [queries, 2500] };
        let (nodes, shapes) =
            (vec![node("p MatMul a b"), node("s Add p c"), top], [&[m, 20][..], &[20, n], &[n]]);
        let case = case(nodes, json!({"k": list(&[9])}), dtype, &shapes);
        assert!(check_vectorized(&case).contains(&"matmul top".into()));
        check(&case);
    }
}

#[test]
fn a_search_reserves_nothing_for_its_scores() {
    const SCORES_BYTES: u64 = 4 << 32;
    let nodes = nodes("l Expand a queries; r Expand a corpus; s MatMul l r; best,y TopK s k");
    let constants =
        json!({"queries": list(&[1 << 8, 64]), "corpus": list(&[64, 1 << 24]), "k": list(&[10])});
    let case = case(nodes, constants, F32, &[&[1]]);
    for route in CPU.routes(case.program(), &case.staging(|_| false)).routes {
        let share = match route.candidates().iter().next().unwrap() {
            Candidate::SharedRuntime => continue,
            Candidate::VectorizedNativeCpu | Candidate::CpuLibrary => 20,
            // Compiled kernels keep the best score of each tile.
            _ => 2,
        };
        let bytes = route.frame_bytes();
        assert!(bytes < SCORES_BYTES / share, "{} takes {bytes}", name(&*route));
    }
}
