//! Operations on the values where devices tend to differ.

use serde_json::json;
use wavegate_conformance::workloads::{node, node_with};
use wavegate_conformance::{Case, devices};
use wavegate_wave::{Dtype, HostTensor, Scalar, TensorType};

use crate::{assert_no_faults, check_everywhere, compiles_slowly};

const FLOATS: [f64; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.5,
    -3.5,
    1e-3,
    7.0,
    -20.0,
    300.0,
    1e30,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];
const ON_FLOATS: &str = "Abs Neg Sign Ceil Floor Round Reciprocal Sqrt Exp Expm1 Log Log1p Erf Sin Cos \
                         Tan Asin Acos Atan Sinh Cosh Tanh IsNaN IsInf Relu Sigmoid";
const ON_TWO_NUMBERS: &str = "Add Sub Mul Div Pow Max Min Equal Less LessOrEqual";
const ON_TWO_INTEGERS: &str = "Mod BitwiseAnd BitwiseOr BitwiseXor";

fn edges(dtype: Dtype) -> Vec<Scalar> {
    let Some(range) = dtype.integer_range() else {
        return FLOATS.map(|value| Scalar::from_f64(dtype, value)).into();
    };
    let values = [0, 1, -1, 2, -2, 7, 8, 31, 64, *range.start(), range.start() + 1, *range.end()];
    values.map(|value| Scalar::from_i128(dtype, value)).into()
}

/// Every operation and cast, on each of a dtype's edge values or each pair of them.
pub fn table(dtype: Dtype) -> Case {
    let binary = [ON_TWO_NUMBERS, if dtype.is_integer() { ON_TWO_INTEGERS } else { "" }].join(" ");
    let unary = if dtype.is_float() { ON_FLOATS } else { "Abs Sign BitwiseNot" };
    let mut nodes: Vec<_> =
        binary.split_whitespace().map(|op| node(&format!("{op} {op} a b"))).collect();
    nodes.extend(unary.split_whitespace().map(|op| node(&format!("{op} {op} a"))));
    nodes.push(node_with("fmod Mod a b", json!({"fmod": 1})));
    nodes.extend(Dtype::ALL.iter().map(|to| node_with(&format!("{to} Cast a"), json!({"to": to}))));
    if dtype.is_unsigned_integer() {
        nodes.extend(
            ["LEFT", "RIGHT"]
                .map(|way| node_with(&format!("{way} BitShift a b"), json!({"direction": way}))),
        );
    }
    let outputs: Vec<_> = nodes.iter().map(|node| node["out"][0].clone()).collect();
    let edges = edges(dtype);
    let tensor = |shape: &[usize]| {
        HostTensor::from_scalars(TensorType::new(dtype, shape).unwrap(), edges.clone()).unwrap()
    };
    let inputs = [("a", tensor(&[edges.len(), 1])), ("b", tensor(&[edges.len()]))];
    let relative = match dtype {
        Dtype::F16 | Dtype::Bf16 => 1e-2,
        Dtype::F32 => 3e-6,
        _ => 1e-14,
    };
    Case::new(json!({"nodes": nodes, "outputs": outputs}), &inputs).unwrap().within(1e-37, relative)
}

#[test]
fn erf_is_accurate_at_every_magnitude() {
    let even = (-6000..6000).map(|step| f64::from(step) / 1000.0);
    let values: Vec<_> = even.chain((-1200..1200).map(|step| 1.07_f64.powi(step))).collect();
    let x = values.iter().map(|&value| Scalar::from_f64(Dtype::F32, value));
    let x = HostTensor::from_scalars(TensorType::new(Dtype::F32, &[values.len()]).unwrap(), x);
    let wave = json!({"nodes": [node("y Erf x")], "outputs": ["y"]});
    check_everywhere([Case::new(wave, &[("x", x.unwrap())]).unwrap().within(0.0, 4e-7)]);
}

#[test]
fn edge_values_behave_the_same_everywhere() {
    let mut faults = Vec::new();
    for &dtype in Dtype::ALL.iter().filter(|&&dtype| dtype != Dtype::Bool) {
        let case = table(dtype);
        let common = matches!(dtype, Dtype::F32 | Dtype::I32);
        let found = devices().filter(|&device| common || !compiles_slowly(device));
        let found = found.flat_map(|device| case.check(device, &case.staging(|_| true)));
        faults.extend(found.map(|fault| format!("{dtype}: {fault}")));
    }
    assert_no_faults(&faults);
}
