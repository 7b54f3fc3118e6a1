use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::Bound;
use wavegate_conformance::workloads::{list, node, node_with, nodes};
use wavegate_protocol::Candidate;
use wavegate_wave::Dtype::{F16, F32, I16, I32, U8};
use wavegate_wave::Scalar;

use crate::{CPU, case, check, check_vectorized};

/// Short rows, rows around a tile, few long rows, and the same across.
const SHAPES: [[usize; 2]; 11] = [
    [1300, 17],
    [67, 49],
    [3, 5000],
    [700, 3],
    [40, 100],
    [3, 1024],
    [3, 1025],
    [1, 70_001],
    [2, 20_001],
    [9001, 5],
    [70, 300],
];

#[test]
fn reductions_are_right_in_every_tiling() {
    for (shape, axis) in SHAPES.iter().flat_map(|shape| [(shape, 0), (shape, 1)]) {
        let nodes = nodes("p Mul a b; s ReduceSum p axis; m ReduceMax a axis; y Add s m");
        check(&case(nodes, json!({"axis": list(&[axis])}), F32, &[shape, &shape[1..]]));
    }
}

#[test]
fn later_passes_see_earlier_totals_in_every_tiling() {
    for (shape, axis) in SHAPES.iter().flat_map(|shape| [(shape, 0), (shape, 1)]) {
        let nodes =
            nodes("m ReduceMin a axis; d Sub a m; q Mul d d; s ReduceSum q axis; y Add q s");
        check(&case(nodes, json!({"axis": list(&[axis])}), I32, &[shape]));
    }
}

#[test]
fn strided_and_gathered_loads_cross_tiles() {
    let nodes = vec![
        node_with("t Transpose a", json!({"perm": [2, 0, 1]})),
        node("r Slice t start end axis step"),
        node_with("i Cast b", json!({"to": "i64"})),
        node_with("y Gather r i", json!({"axis": 1})),
    ];
    let constants =
        json!({"start": list(&[-1]), "end": list(&[0]), "axis": list(&[2]), "step": list(&[-2])});
    check(&case(nodes, constants, I32, &[&[7, 41, 13], &[19]]));
}

#[test]
fn pads_and_joins_move_whole_rows_or_single_elements() {
    for shape in [[5, 40, 37], [2, 3, 1100], [90, 9, 3]] {
        for axis in 0..3 {
            let nodes =
                vec![node_with("j Concat a b a", json!({"axis": axis})), node("y Pad j pads")];
            check(&case(nodes, json!({"pads": list(&[0, 1, 2, 1, 0, 3])}), F32, &[&shape, &shape]));
        }
    }
}

#[test]
fn pads_of_every_mode_are_right_on_both_sides_of_each_seam() {
    let rng = &mut Rng::with_seed(0);
    for mode in ["constant", "edge", "reflect", "wrap"].into_iter().cycle().take(12) {
        let pads: Vec<_> = (0..6).map(|_| rng.i64(-2..=3)).collect();
        let nodes = vec![
            node_with("p Pad a pads", json!({"mode": mode})),
            node("r Slice p start end axis step"),
            node("y Neg r"),
        ];
        let step = [1, 2, -1, -3][rng.usize(..4)];
        let constants = json!({"pads": list(&pads), "start": list(&[-99 * i64::signum(step)]), "end": list(&[99 * step]), "axis": list(&[rng.i64(0..3)]), "step": list(&[step])});
        check(&case(nodes, constants, I32, &[&[19, 20, 23]]));
    }
}

#[test]
fn transposes_are_turned_in_squares_that_may_overlap() {
    for shape in [[1, 16, 16], [3, 17, 45], [1, 1030, 21], [1, 18, 400]] {
        let nodes = vec![node_with("t Transpose a", json!({"perm": [0, 2, 1]})), node("y Add t b")];
        for dtype in [F32, F16, I16, I32] {
            let case = case(nodes.clone(), json!({}), dtype, &[&shape, &shape[1..2]]);
            assert_eq!(check_vectorized(&case), ["transpose"]);
        }
    }
}

#[test]
fn short_axes_are_moved_across() {
    for (short, dtype) in [(2, F32), (3, U8), (4, F16), (5, I32), (3, F32)] {
        let turned = vec![node_with("y Transpose a", json!({"perm": [0, 2, 1]}))];
        check(&case(turned.clone(), json!({}), dtype, &[&[3, short, 701]]));
        check(&case(turned, json!({}), dtype, &[&[3, 701, short]]));
        let joined = vec![node_with("y Concat a b", json!({"axis": 1}))];
        check(&case(joined, json!({}), dtype, &[&[1500, short], &[1500, 3]]));
    }
}

#[test]
fn a_row_or_a_channel_has_one_operand_for_all_its_elements() {
    for shape in [[3, 5, 16], [2, 7, 49], [2, 2, 1500]] {
        let nodes =
            nodes("s Sub a b; p Mul b s; q Div p c; m ReduceMax q axis; d Sub m q; y Add m d");
        let shapes: [&[usize]; 3] = [&shape, &[shape[1], 1], &[shape[0], 1, 1]];
        check(&case(nodes, json!({"axis": list(&[2])}), F32, &shapes));
    }
}

#[test]
fn resampling_gathers_along_rows() {
    for (mode, width) in
        ["nearest", "linear", "cubic"].into_iter().flat_map(|mode| [(mode, 23), (mode, 700)])
    {
        let resize =
            json!({"op": "Resize", "in": ["a", "", "k"], "out": ["y"], "attrs": {"mode": mode}});
        let scales = json!({"k": {"dtype": "f32", "shape": [3], "data": [1, 1.5, 2.25]}});
        check_vectorized(&case(vec![resize], scales, F32, &[&[2, 9, width]]).within(1e-5, 0.0));
    }
}

#[test]
fn a_sum_of_ones_goes_past_two_to_the_24() {
    const ONES: i64 = (1 << 24) + (1 << 12);
    let nodes = nodes("zero Mul a nothing; one Exp zero; ones Expand one shape; y ReduceSum ones");
    let constants =
        json!({"nothing": {"dtype": "f32", "shape": [], "data": [0]}, "shape": list(&[ONES])});
    let case = case(nodes, constants, F32, &[&[1]]);
    let staging = case.staging(|_| true);
    let mut frame =
        case.route(&**CPU, &staging, Candidate::VectorizedNativeCpu).frame(None).unwrap();
    let mut bound = Bound::new(&**CPU, case.program(), &staging, &case.operands);
    bound.run(&mut *frame, false);
    assert_eq!(bound.outputs(&*frame)[0].get(0), Scalar::from_f64(F32, ONES as f64));
}
