use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{node, node_with, nodes};
use wavegate_wave::Dtype::{Bf16, F16, F32, F64, I32, I64};

use crate::{case, check};

#[test]
fn products_are_right_at_the_edges_of_tiles_panels_and_blocks() {
    let extents = [
        [1, 1, 1],
        [1, 200, 70],
        [5, 1100, 17],
        [400, 3, 40],
        [13, 67, 130],
        [17, 410, 36],
        [35, 49, 20],
        [2, 3, 2100],
        [390, 70, 3],
    ];
    let mut dtypes = [F32, F16, F64, F32, Bf16].into_iter().cycle();
    for [m, n, k] in extents {
        for (turn_a, turn_b) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let a = if turn_a == 1 { [k, m] } else { [m, k] };
            let b = if turn_b == 1 { [n, k] } else { [k, n] };
            let nodes = vec![
                node_with("p Gemm a b c", json!({"transA": turn_a, "transB": turn_b})),
                node("y Relu p"),
            ];
            check(&case(nodes, json!({}), dtypes.next().unwrap(), &[&a, &b, &[n]]));
        }
    }
}

#[test]
fn batches_broadcast_and_integers_multiply() {
    for dtype in [F32, I32, I64] {
        check(&case(nodes("y MatMul a b"), json!({}), dtype, &[&[3, 1, 7, 33], &[2, 33, 19]]));
        check(&case(nodes("y MatMul a b"), json!({}), dtype, &[&[3, 7, 33], &[33]]));
    }
}

#[test]
fn convolutions_of_random_geometry_equal_their_expansion() {
    let rng = &mut Rng::with_seed(0);
    for dtype in [F32, F32, F16, F64].into_iter().cycle().take(40) {
        let (rank, groups) = (rng.usize(1..=3), rng.usize(1..=2));
        let channels = rng.usize(1..=if rank == 1 { 70 } else { 3 });
        let mut each = |count, range: std::ops::RangeInclusive<usize>| -> Vec<_> {
            (0..count).map(|_| rng.usize(range.clone())).collect()
        };
        let input = [vec![2, groups * channels], each(rank, 5..=[80, 14, 6][rank - 1])].concat();
        let weights = [vec![groups * 2, channels], each(rank, 1..=3)].concat();
        let attributes = json!({"group": groups, "strides": each(rank, 1..=3), "dilations": each(rank, 1..=2), "pads": each(2 * rank, 0..=2)});
        check(&case(
            vec![node_with("y Conv a b", attributes)],
            json!({}),
            dtype,
            &[&input, &weights],
        ));
    }
    check(&case(nodes("y Conv a b"), json!({}), F32, &[&[2, 20, 9, 9], &[8, 20, 1, 1]]));
}
