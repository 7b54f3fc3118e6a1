//! The CPU's candidates at the sizes where their code changes course. Random waves on every
//! device are in the conformance crate.

mod fusion;
mod nests;
mod products;
mod routes;
mod sorts;

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_conformance::{Case, whole};
use wavegate_device::Device;
use wavegate_wave::Dtype;

static CPU: LazyLock<Arc<dyn Device>> = LazyLock::new(wavegate_cpu::open);

/// A wave that gives `y`, over small whole numbers named `a`, `b` and `c`.
fn case(nodes: Vec<Value>, constants: Value, dtype: Dtype, shapes: &[&[usize]]) -> Case {
    let rng = &mut Rng::with_seed(0);
    let inputs: Vec<_> = ["a", "b", "c"]
        .into_iter()
        .zip(shapes.iter().map(|shape| whole(rng, dtype, shape)))
        .collect();
    Case::new(json!({"constants": constants, "nodes": nodes, "outputs": ["y"]}), &inputs).unwrap()
}

#[track_caller]
fn check(case: &Case) {
    let faults = case.check(&**CPU, &case.staging(|ty| ty.bytes() <= 4096));
    assert!(faults.is_empty(), "{faults:#?}\n{} on {:?}", case.wave, case.program().operands);
}
