//! The benchmarks' waves, at any size.

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_wave::Dtype::{self, F16, F32};
use wavegate_wave::TensorType;

use crate::{Case, noise};

/// A node with no attributes, written as its output, its operator and its inputs.
pub fn node(text: &str) -> Value {
    let words: Vec<_> = text.split_whitespace().collect();
    json!({"op": words[1], "in": words[2..], "out": words[0].split(',').collect::<Vec<_>>()})
}

/// A [`node`] with attributes.
pub fn node_with(text: &str, attributes: Value) -> Value {
    let mut node = node(text);
    node["attrs"] = attributes;
    node
}

/// One [`node`] for each part between semicolons.
pub fn nodes(text: &str) -> Vec<Value> {
    text.split(';').map(node).collect()
}

pub fn scalar(dtype: Dtype, value: impl Into<Value>) -> Value {
    json!({"dtype": dtype, "shape": [], "data": [value.into()]})
}

/// An `i64` constant of rank 1.
pub fn list(values: &[i64]) -> Value {
    json!({"dtype": "i64", "shape": [values.len()], "data": values})
}

/// A perceptron, 128 to 256 to 256 to 16.
pub fn score(rows: usize) -> Case {
    let nodes = nodes(
        "p1 MatMul x w1; s1 Add p1 b1; h1 Relu s1; p2 MatMul h1 w2; s2 Add p2 b2; h2 Relu s2;
         p3 MatMul h2 w3; s3 Add p3 b3; y Softmax s3",
    );
    let rng = &mut Rng::with_seed(1);
    let shapes: [(_, &[usize]); 7] = [
        ("w1", &[128, 256]),
        ("b1", &[256]),
        ("w2", &[256, 256]),
        ("b2", &[256]),
        ("w3", &[256, 16]),
        ("b3", &[16]),
        ("x", &[rows, 128]),
    ];
    let inputs = shapes.map(|(name, shape)| (name, noise(rng, F32, shape, -0.2, 0.2)));
    Case::new(json!({"nodes": nodes, "outputs": ["y"]}), &inputs).unwrap().within(1e-6, 1e-4)
}

/// The best ten dot products of each query with the rows of a matrix.
pub fn search(queries: usize, rows: usize) -> Case {
    let nodes = [node_with("s Gemm x m", json!({"transB": 1})), node("best,at TopK s k")];
    // Near ties may fall either way, so only the scores are outputs.
    let wave = json!({"constants": {"k": list(&[10])}, "nodes": nodes, "outputs": ["best"]});
    let rng = &mut Rng::with_seed(2);
    let inputs = [("x", queries), ("m", rows)]
        .map(|(name, rows)| (name, noise(rng, F16, &[rows, 384], -1.0, 1.0)));
    Case::new(wave, &inputs).unwrap().within(0.0, 2e-3)
}

/// Black-Scholes.
pub fn price(options: usize) -> Case {
    let nodes = nodes(
        "root Sqrt t; v Mul root volatility; ratio Div s k; log Log ratio; lift Mul t drift;
         sum Add log lift; d1 Div sum v; d2 Sub d1 v;
         z1 Mul d1 scale; e1 Erf z1; f1 Add e1 one; n1 Mul f1 half;
         z2 Mul d2 scale; e2 Erf z2; f2 Add e2 one; n2 Mul f2 half;
         power Mul t rate; discount Exp power; strike Mul k discount;
         gain Mul s n1; cost Mul strike n2; y Sub gain cost",
    );
    let names = ["volatility", "drift", "scale", "one", "half", "rate"];
    let values = [0.3, 0.065, std::f64::consts::FRAC_1_SQRT_2, 1.0, 0.5, -0.02];
    let constants: Value = names.into_iter().zip(values.map(|value| scalar(F32, value))).collect();
    let rng = &mut Rng::with_seed(3);
    let inputs = ["s", "k", "t"].map(|name| (name, noise(rng, F32, &[options], 0.5, 1.5)));
    let wave = json!({"constants": constants, "nodes": nodes, "outputs": ["y"]});
    Case::new(wave, &inputs).unwrap().within(1e-5, 0.0)
}

/// Repeats `x ← Mx + b` until it settles. `M` shrinks a vector by about `factor`, and 0.99 takes
/// about 600 turns.
pub fn solve(extent: usize, factor: f64) -> Case {
    let body = json!({
        "inputs": {"turn": {"dtype": "i64", "shape": []}, "x": {"dtype": "f32", "shape": [extent, 1]}},
        "nodes": nodes("p MatMul m x; y Add p b; d Sub y x; a Abs d; most ReduceMax a; on GreaterOrEqual most least"),
        "outputs": ["on", "y"],
    });
    let wave = json!({
        "constants": {"limit": scalar(Dtype::I64, 10_000), "least": scalar(F32, 1e-3)},
        "nodes": [node_with("settled,turns Repeat limit b", json!({"body": body}))],
        "outputs": ["settled"],
    });
    let rng = &mut Rng::with_seed(4);
    let m = noise(rng, F32, &[extent, extent], 0.0, 2.0 * factor / extent as f64);
    Case::new(wave, &[("m", m), ("b", noise(rng, F32, &[extent, 1], 0.0, 1.0))])
        .unwrap()
        .within(2e-3, 1e-4)
}

pub fn matmul(dtype: Dtype, [m, n, k]: [usize; 3]) -> Case {
    let rng = &mut Rng::with_seed(5);
    let inputs = [("a", [m, k]), ("b", [k, n])]
        .map(|(name, shape)| (name, noise(rng, dtype, &shape, -1.0, 1.0)));
    let wave = json!({"nodes": nodes("y MatMul a b"), "outputs": ["y"]});
    Case::new(wave, &inputs).unwrap().within(1e-3, if dtype.is_half() { 1e-2 } else { 0.0 })
}

/// Any wave whose inputs have fixed shapes, on noise.
pub fn declared(wave: Value) -> Result<Case, String> {
    let rng = &mut Rng::with_seed(6);
    let input = |(name, ty): (&String, &Value)| {
        let ty = serde_json::from_value(json!([ty["dtype"], ty["shape"]]));
        let ty: TensorType = ty.map_err(|error| format!("{name}: {error}"))?;
        Ok((name.clone(), noise(rng, ty.dtype(), ty.shape(), -0.05, 0.05)))
    };
    let inputs = wave["inputs"].as_object().into_iter().flatten().map(input);
    let inputs: Vec<_> = inputs.collect::<Result<_, String>>()?;
    Ok(Case::new(wave, &inputs)?.within(1e-4, 1e-3))
}

/// Each at a size that the interpreter can check.
pub fn small_benchmarks() -> [Case; 5] {
    [score(1), score(37), search(2, 3000), price(10_001), solve(48, 0.85)]
}
