//! The interpreter sorts with the same code as the vectorized candidate, so both are held against
//! the standard library.

use std::cmp::Ordering;

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::Case;
use wavegate_conformance::workloads::{list, node_with};
use wavegate_wave::Dtype::{self, Bf16, F16, F32, F64, I8, I64, U16, U64};
use wavegate_wave::{HostTensor, Scalar, TensorType};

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
    }
}

#[test]
fn long_lines_are_selected_from_in_parts_or_sorted_in_the_workspace() {
    check_top(F32, [270_000, 1], 10, false);
    check_top(I8, [40_000, 2], 9000, true);
    check_top(F16, [40_000, 1], 40_000, false);
}
