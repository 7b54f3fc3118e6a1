//! The CPU's candidates at the sizes where their code changes course. Random waves on every
//! device are in the conformance crate.

mod fusion;
mod nests;
mod products;
mod routes;
mod sorts;
mod windows;

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::{Value, json};
use wavegate_conformance::{Bound, Case, whole};
use wavegate_device::Device;
use wavegate_protocol::Candidate;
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

/// Runs only the vectorized candidate, which is much quicker, and gives the labels of its steps.
#[track_caller]
fn check_vectorized(case: &Case) -> Vec<String> {
    let staging = case.staging(|_| true);
    let route = case.route(&**CPU, &staging, Candidate::VectorizedNativeCpu);
    let mut bound = Bound::new(&**CPU, case.program(), &staging, &case.operands);
    let mut frame = route.frame(None).unwrap();
    let times = bound.run(&mut *frame, true).kernels;
    if let Err(fault) = case.compare(case.expected(), &bound.outputs(&*frame)) {
        panic!("{fault}\n{} on {:?}", case.wave, case.program().operands);
    }
    times.into_iter().map(|time| time.kernel).collect()
}
