use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{list, node, node_with, nodes};
use wavegate_wave::Dtype::F32;

use crate::{case, check_vectorized};

#[test]
fn pools_and_depthwise_convolutions_slide_along_lines_of_any_length() {
    let (rng, mut slid) = (&mut Rng::with_seed(0), 0);
    for width in [14, 21, 40, 75, 1100] {
        for operator in ["t MaxPool a", "t AveragePool a", "t Conv a b c"] {
            let mut two =
                |range: std::ops::RangeInclusive<usize>| [(); 2].map(|()| rng.usize(range.clone()));
            let kernel = two(2..=3);
            let mut attributes = json!({"kernel_shape": kernel, "strides": two(1..=3), "dilations": two(1..=2), "pads": ([two(0..=1), two(0..=1)].concat())});
            if operator.contains("Conv") {
                attributes["group"] = json!(3);
            }
            let nodes = vec![node_with(operator, attributes), node("y Relu t")];
            let shapes: [&[usize]; 3] = [&[2, 3, 9, width], &[3, 1, kernel[0], kernel[1]], &[3]];
            let case = case(nodes, json!({}), F32, &shapes);
            slid += usize::from(check_vectorized(&case).contains(&"window".into()));
        }
    }
    // Windows that do not overlap are padded as they are read.
    assert!(slid >= 10, "only {slid} slid");
}

#[test]
fn many_planes_are_padded_as_they_are_turned() {
    let (rng, mut alone) = (&mut Rng::with_seed(0), 0);
    for [images, channels, height, width] in
        [[1, 16, 13, 14], [3, 21, 7, 7], [1, 150, 3, 4], [1, 17, 45, 61], [2, 35, 6, 20]]
    {
        for (before, operator) in ["p Identity a", "p Abs a"].into_iter().flat_map(|before| {
            ["t MaxPool p", "t AveragePool p", "t Conv p b c"].map(|operator| (before, operator))
        }) {
            let mut two =
                |range: std::ops::RangeInclusive<usize>| [(); 2].map(|()| rng.usize(range.clone()));
            let (kernel, pads) = (two(3..=4), [two(1..=2), two(0..=2)].concat());
            let mut attributes =
                json!({"kernel_shape": kernel, "strides": two(1..=2), "pads": pads});
            if operator.contains("Conv") {
                attributes["group"] = json!(channels);
            }
            let nodes = vec![node(before), node_with(operator, attributes), node("y Relu t")];
            let weights = [channels, 1, kernel[0], kernel[1]];
            let case = case(
                nodes,
                json!({}),
                F32,
                &[&[images, channels, height, width], &weights, &[channels]],
            );
            alone += usize::from(check_vectorized(&case) == ["window"]);
        }
    }
    assert!(alone >= 5, "only {alone} were one step");
}

#[test]
fn a_nan_is_the_maximum_of_each_window_that_has_one() {
    for (planes, kernel) in [(2, [1, 3]), (20, [2, 2])] {
        let nodes =
            vec![node("r Sqrt a"), node_with("y MaxPool r", json!({"kernel_shape": kernel}))];
        let case = case(nodes, json!({}), F32, &[&[1, planes, 5, 70]]);
        assert!(check_vectorized(&case).contains(&"window".into()));
    }
}

/// The values are made between attention's products, and so are moved in front of them.
#[test]
fn a_window_that_makes_the_values_of_attention_is_still_padded() {
    for before in ["p Identity c", "p Abs c"] {
        let pool = json!({"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]});
        let mut all = nodes("s MatMul a b; m ReduceMax s axis; w Sub s m");
        all.extend([node(before), node_with("v MaxPool p", pool), node("y MatMul w v")]);
        let shapes: [&[usize]; 3] = [&[1, 16, 6, 3], &[1, 16, 3, 20], &[1, 16, 20, 8]];
        let steps = check_vectorized(&case(all, json!({"axis": list(&[3])}), F32, &shapes));
        assert!(steps.ends_with(&["window".into(), "attention".into()]), "{steps:?}");
    }
}
