//! `f32` products on matrix units lose nothing of what plain arithmetic keeps.

use fastrand::Rng;
use serde_json::json;
use wavegate_compiler::schedule::{self, Command, Tier};
use wavegate_compiler::{fuse, target::Target};
use wavegate_conformance::workloads::{node_with, nodes};
use wavegate_conformance::{Case, devices_of, noise, whole};
use wavegate_protocol::DeviceKind;
use wavegate_wave::Dtype::F32;
use wavegate_wave::{HostTensor, Scalar, TensorType};

use crate::assert_no_faults;

/// Checks that each case is one product in pieces, and its answer on CUDA.
fn check(cases: impl IntoIterator<Item = Case>) {
    for case in cases {
        let plan = fuse::plan(case.program(), &fuse::Options { fused: true, keep_conv: false });
        let schedule = schedule::schedule(&plan, &Target::cuda(132), Tier::Generated).unwrap();
        assert!(
            matches!(&schedule.commands[..], [Command::Launch(it)] if it.label == "matmul in pieces")
        );
        for device in devices_of(DeviceKind::Cuda) {
            assert_no_faults(&case.check(device, &case.staging(|_| false)));
        }
    }
}

fn matrix(shape: [usize; 2], mut element: impl FnMut(usize, usize) -> f64) -> HostTensor {
    let elements = (0..shape[0] * shape[1]).map(|at| element(at / shape[1], at % shape[1]));
    let ty = TensorType::new(F32, &shape).unwrap();
    HostTensor::from_scalars(ty, elements.map(|it| Scalar::from_f64(F32, it))).unwrap()
}

fn product(a: HostTensor, b: HostTensor) -> Case {
    Case::new(json!({"nodes": nodes("y MatMul a b"), "outputs": ["y"]}), &[("a", a), ("b", b)])
        .unwrap()
}

#[test]
fn every_tile_and_layout_is_exact_on_whole_numbers() {
    let shapes = [
        ([1, 1400, 1500, 64], [0, 0]),
        ([1, 4096, 384, 68], [0, 1]),
        ([1, 1001, 1003, 67], [1, 0]),
        ([7, 250, 300, 65], [1, 1]),
        ([70, 64, 66, 80], [0, 0]),
    ];
    check(shapes.map(|([batch, m, n, k], [flip_a, flip_b])| {
        let order = |flip: usize| json!({"perm": [0, 1 + flip, 2 - flip]});
        let mut steps = vec![
            node_with("left Transpose a", order(flip_a)),
            node_with("right Transpose b", order(flip_b)),
        ];
        steps.extend(nodes("p MatMul left right; y Add p c"));
        let (a, b) =
            ([[batch, m, k], [batch, k, m]][flip_a], [[batch, k, n], [batch, n, k]][flip_b]);
        let rng = &mut Rng::with_seed(0);
        let inputs =
            [("a", &a[..]), ("b", &b), ("c", &[n])].map(|(name, it)| (name, whole(rng, F32, it)));
        Case::new(json!({"nodes": steps, "outputs": ["y"]}), &inputs).unwrap()
    }));
}

#[test]
fn every_bit_of_either_operand_counts() {
    let rng = &mut Rng::with_seed(0);
    // Each tile's numbers have one scale, and the least are subnormal.
    let mut number = |at: usize| (rng.f64() - 0.5) * 2f64.powi(127 - 38 * (at / 128) as i32);
    let picks = |long: usize, short: usize| f64::from(long % 64 == short);
    let left =
        product(matrix([1024, 64], |row, _| number(row)), matrix([64, 1024], |k, n| picks(n, k)));
    let right = product(matrix([1024, 64], picks), matrix([64, 1024], |_, column| number(column)));
    // Whole numbers of twelve bits have two pieces each, and exact products.
    let mut twelve_bits = || f64::from(rng.u16(..4096));
    let sparse = matrix([1024, 64], |m, k| picks(m, k) * twelve_bits());
    check([left, right, product(sparse, matrix([64, 1024], |_, _| twelve_bits()))]);
}

#[test]
fn infinities_and_nan_spread_as_in_plain_sums() {
    let rng = &mut Rng::with_seed(0);
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let mut number = |_, _| *special.get(rng.usize(..40_000)).unwrap_or(&rng.i8(-3..4).into());
    let rare = product(matrix([1024, 64], &mut number), matrix([64, 1024], &mut number));
    let huge = [[1024, 64], [64, 1024]].map(|shape| noise(rng, F32, &shape, 1e30, 2e30));
    let [a, b] = huge;
    check([rare, product(a, b)]);
}
