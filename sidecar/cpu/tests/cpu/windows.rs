use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{node, node_with};
use wavegate_wave::Dtype::F32;

use crate::{case, check, steps};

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
            slid += usize::from(steps(&case).contains(&"window".into()));
            check(&case);
        }
    }
    // Windows that do not overlap are padded as they are read.
    assert!(slid >= 10, "only {slid} slid");
}

#[test]
fn a_nan_is_the_maximum_of_each_window_that_has_one() {
    let nodes = vec![node("r Sqrt a"), node_with("y MaxPool r", json!({"kernel_shape": [1, 3]}))];
    let case = case(nodes, json!({}), F32, &[&[1, 2, 5, 70]]);
    assert!(steps(&case).contains(&"window".into()));
    check(&case);
}
