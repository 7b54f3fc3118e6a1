//! Seeded workloads, with their right answers worked out here in `f64`.

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_tests::Client;

use crate::descriptor::{node, stored, tensor};

/// A matrix of multiples of 1/64 in [-1, 1], which every float dtype holds exactly.
pub struct Matrix {
    columns: usize,
    pub values: Vec<f64>,
}

impl Matrix {
    pub fn random(seed: u64, rows: usize, columns: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let values = (0..rows * columns).map(|_| f64::from(rng.i8(-64..=64)) / 64.0).collect();
        Self { columns, values }
    }

    pub fn json(&self, dtype: &str) -> Value {
        tensor(dtype, &[self.values.len() / self.columns, self.columns], json!(self.values))
    }

    pub fn times(&self, right: &Self) -> Self {
        let columns = right.columns;
        let dot = |row: &[f64], column: usize| -> f64 {
            row.iter().zip(right.values[column..].iter().step_by(columns)).map(|(a, b)| a * b).sum()
        };
        let rows = self.values.chunks(self.columns);
        let values = rows.flat_map(|row| (0..columns).map(move |column| dot(row, column)));
        Self { columns, values: values.collect() }
    }
}

/// A small network with one hidden layer and a softmax, whose rows are independent.
pub struct Scorer {
    hidden: Matrix,
    bias: Matrix,
    last: Matrix,
}

impl Scorer {
    const FEATURES: usize = 40;

    /// Stores the weights, and the wave as `score`.
    pub fn store(client: &Client, seed: u64) -> Self {
        let scorer = Self {
            hidden: Matrix::random(seed, Self::FEATURES, 48),
            bias: Matrix::random(seed + 1, 1, 48),
            last: Matrix::random(seed + 2, 48, 5),
        };
        client.put("/v1/tensors/hidden", &scorer.hidden.json("f32")).ok();
        let wave = json!({
            "inputs": {"x": {"dtype": "f32", "shape": ["n", Self::FEATURES]}},
            "constants": {
                "hidden": stored("hidden"),
                "bias": scorer.bias.json("f32"),
                "last": scorer.last.json("f32"),
            },
            "nodes": [
                node("Gemm", &["x", "hidden", "bias"], "sums"),
                node("Relu", &["sums"], "active"),
                node("MatMul", &["active", "last"], "logits"),
                node("Softmax", &["logits"], "y"),
            ],
            "outputs": ["y"],
        });
        client.put("/v1/waves/score", &wave).ok();
        scorer
    }

    /// A job on random rows, and its right answer.
    pub fn job(&self, seed: u64, rows: usize) -> (Value, Vec<f64>) {
        let x = Matrix::random(seed, rows, Self::FEATURES);
        let mut active = x.times(&self.hidden);
        for (sum, bias) in active.values.iter_mut().zip(self.bias.values.iter().cycle()) {
            *sum = (*sum + bias).max(0.0);
        }
        let logits = active.times(&self.last);
        let softmax = |row: &[f64]| -> Vec<f64> {
            let total: f64 = row.iter().map(|logit| logit.exp()).sum();
            row.iter().map(|logit| logit.exp() / total).collect()
        };
        let answer = logits.values.chunks(logits.columns).flat_map(softmax).collect();
        (json!({"wave": "score", "inputs": {"x": x.json("f32")}}), answer)
    }
}

pub fn numbers(tensor: &Value) -> Vec<f64> {
    let Ok(numbers) = serde_json::from_value(tensor["data"].clone()) else {
        panic!("not a tensor of numbers: {tensor}");
    };
    numbers
}

/// Equal but for the rounding of `f32`.
#[track_caller]
pub fn assert_close(tensor: &Value, expected: &[f64]) {
    let actual = numbers(tensor);
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let bound = 1e-6 + 2e-5 * expected.abs();
        assert!((actual - expected).abs() <= bound, "element {at} is {actual}, not {expected}");
    }
}
