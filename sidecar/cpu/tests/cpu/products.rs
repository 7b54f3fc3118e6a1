use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{list, node, node_with, nodes, scalar};
use wavegate_wave::Dtype::{Bf16, F16, F32, F64, I32, I64};
use wavegate_wave::{HostTensor, Scalar};

use crate::{case, check, check_vectorized};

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

#[test]
fn bands_hold_lines_of_any_length_and_several_images() {
    let rng = &mut Rng::with_seed(0);
    for (width, height, images) in [(7, 7, 5), (15, 9, 2), (33, 40, 1), (300, 5, 1), (2500, 3, 2)] {
        for (stride, dtype) in [(1, F32), (2, F32), (2, F16)] {
            let (channels, taps) =
                (rng.usize(1..=(9000 / width / height).min(70) + 1), rng.usize(1..=5));
            let pads = [(); 4].map(|()| rng.usize(..=taps));
            let attributes = json!({"strides": [rng.usize(1..=2), stride], "pads": pads});
            let shapes: [&[usize]; 2] =
                [&[images, channels, height, width], &[9, channels, 2, taps]];
            check_vectorized(&case(
                vec![node_with("y Conv a b", attributes)],
                json!({}),
                dtype,
                &shapes,
            ));
        }
    }
}

#[test]
fn transposed_convolutions_equal_their_definition() {
    let rng = &mut Rng::with_seed(0);
    for _ in 0..60 {
        let [groups, depth, each] = [2, 3, 3].map(|most| rng.usize(1..=most));
        let mut two = |range: std::ops::Range<usize>| [(); 2].map(|()| rng.usize(range.clone()));
        let (space, kernel, strides, before) = (two(4..8), two(1..6), two(1..4), two(0..3));
        let reach = |axis: usize| (space[axis] - 1) * strides[axis] + kernel[axis] - before[axis];
        // Mostly whole strides, which are made of plain convolutions.
        let after =
            [0, 1].map(|axis| if rng.u8(..8) > 0 { reach(axis) % strides[axis] } else { 0 });
        let [height, width] = [0, 1].map(|axis| reach(axis) - after[axis]);
        let attributes =
            json!({"group": groups, "strides": strides, "pads": ([before, after].concat())});
        let (input, weights) =
            ([1, groups * depth, space[0], space[1]], [groups * depth, each, kernel[0], kernel[1]]);
        let case = case(
            vec![node_with("y ConvTranspose a b", attributes)],
            json!({}),
            F32,
            &[&input, &weights],
        );
        let mut expected = vec![0.0; groups * each * height * width];
        for (at, x) in case.operands[0].scalars().enumerate() {
            let (channel, place) =
                (at / (space[0] * space[1]), [at / space[1] % space[0], at % space[1]]);
            for tap in 0..each * kernel[0] * kernel[1] {
                let (filter, within) =
                    (tap / (kernel[0] * kernel[1]), [tap / kernel[1] % kernel[0], tap % kernel[1]]);
                let [row, column] = [0, 1].map(|axis| {
                    (place[axis] * strides[axis] + within[axis]).wrapping_sub(before[axis])
                });
                if row < height && column < width {
                    let weight = case.operands[1].get(channel * each * kernel[0] * kernel[1] + tap);
                    expected
                        [((channel / depth * each + filter) * height + row) * width + column] +=
                        x.to_f64() * weight.to_f64();
                }
            }
        }
        let found: Vec<_> = case.expected()[0].scalars().map(Scalar::to_f64).collect();
        assert_eq!(found, expected, "{}", case.wave);
        check_vectorized(&case);
    }
}

#[test]
fn attention_takes_rows_through_all_its_steps() {
    // The nest is one whose results are exact, and the values are made in between.
    let nodes = || {
        let mut all = vec![node_with("k Transpose b", json!({"perm": [0, 2, 1]}))];
        all.extend(nodes(
            "s MatMul a k; m ReduceMax s axis; w Sub s m; v MatMul b c; y MatMul w v",
        ));
        all
    };
    for (dtype, heads, queries, keys) in
        [(F32, 3, 50, 40), (F32, 9, 1, 70), (F64, 2, 210, 17), (F32, 8, 7, 1100)]
    {
        let shapes: [&[usize]; 3] = [&[heads, queries, 3], &[heads, keys, 3], &[3, 5]];
        let case = case(nodes(), json!({"axis": list(&[2])}), dtype, &shapes);
        assert_eq!(check_vectorized(&case), ["matmul", "attention"]);
    }
    for dtype in [F32, F16] {
        let nodes = vec![node_with("y Attention a b b", json!({"is_causal": 1}))];
        let case =
            case(nodes, json!({}), dtype, &[&[2, 3, 37, 8], &[2, 3, 37, 8]]).within(1e-2, 1e-2);
        assert!(check_vectorized(&case).contains(&"attention".into()));
    }
}

#[test]
fn winograd_is_exact_on_whole_numbers_at_every_edge() {
    // The input, the filters, the groups and the pads.
    let geometries = [
        (F32, [3, 32, 7, 7], 32, 1, [1; 4]),
        (F32, [1, 83, 9, 8], 17, 1, [0, 1, 0, 0]),
        (F32, [1, 16, 6, 7], 140, 1, [1; 4]),
        (F16, [2, 40, 4, 12], 36, 2, [1; 4]),
        (Bf16, [1, 16, 1, 9], 16, 1, [5, 0, 3, 2]),
        (F32, [1, 17, 18, 67], 16, 1, [1, 3, 0, 4]),
    ];
    for (dtype, input, filters, groups, pads) in geometries {
        let nodes = vec![node_with("y Conv a b", json!({"group": groups, "pads": pads}))];
        let case = case(nodes, json!({}), dtype, &[&input, &[filters, input[1] / groups, 3, 3]]);
        assert!(check_vectorized(&case).contains(&"winograd conv".into()));
    }
}

#[test]
fn winograd_keeps_infinities() {
    let nodes = vec![node("p Add b four"), node_with("y Conv a p", json!({"pads": [1, 1, 1, 1]}))];
    let mut case =
        case(nodes, json!({"four": scalar(F32, 4)}), F32, &[&[2, 32, 7, 7], &[32, 32, 3, 3]]);
    let image =
        case.operands.iter_mut().find(|operand| operand.ty().shape().starts_with(&[2])).unwrap();
    let mut elements: Vec<_> = image.scalars().collect();
    elements[32 * 49 + 24] = Scalar::from_f64(F32, f64::INFINITY);
    *image = HostTensor::from_scalars(image.ty().clone(), elements).unwrap();
    assert_eq!(case.expected()[0].scalars().filter(|y| y.to_f64().is_infinite()).count(), 32 * 9);
    check(&case);
}

#[test]
fn a_convolution_takes_the_map_after_it_unless_its_sums_are_needed() {
    let conv = || node_with("p Conv a b c", json!({"pads": [1, 1, 1, 1]}));
    let pool = json!({"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]});
    let followers = [
        (nodes("s Add p a; y Relu s"), 1),
        (vec![node("r Relu p"), node_with("y MaxPool r", pool)], 4),
        (vec![node_with("t Transpose p", json!({"perm": [0, 1, 3, 2]})), node("y Add t p")], 2),
    ];
    for (after, count) in followers {
        let nodes = [vec![conv()], after].concat();
        let case = case(nodes, json!({}), F32, &[&[2, 4, 22, 22], &[4, 4, 3, 3], &[4]]);
        let steps = check_vectorized(&case);
        assert_eq!(steps.len(), count, "{steps:?}");
    }
}
