//! Whole waves: random ones, the benchmarks', and those that libraries serve.

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::json;
use wavegate_conformance::workloads::{list, node, node_with, nodes, small_benchmarks};
use wavegate_conformance::{Bound, Case, devices, name, noise, random, whole};
use wavegate_protocol::Candidate;
use wavegate_wave::{Dtype, HostTensor, Scalar, TensorType};

use crate::{assert_no_faults, check_everywhere, compiles_slowly, seeds, skip};

#[test]
fn random_waves_equal_the_interpreter() {
    // The CPU device has the global pool.
    let testers = rayon::ThreadPoolBuilder::new().build().unwrap();
    let mut faults = Vec::new();
    for device in devices() {
        let check = |seed| {
            let (case, mut rng) = (random::wave(seed), Rng::with_seed(seed));
            let faults = case.check(device, &case.staging(|_| rng.bool()));
            let types: Vec<_> = case.program().operands.iter().map(ToString::to_string).collect();
            (!faults.is_empty())
                .then(|| format!("seed {seed}: {faults:#?}\n{} on {types:?}", case.wave))
        };
        let seeds = seeds(if compiles_slowly(device) { 8 } else { 60 });
        testers.install(|| faults.par_extend(seeds.into_par_iter().filter_map(check)));
    }
    assert_no_faults(&faults);
}

#[test]
fn the_benchmarks_waves_equal_the_interpreter() {
    check_everywhere(small_benchmarks());
}

/// TF32 keeps 10 bits of each factor, which would lose the small part of these.
#[test]
fn a_product_of_f32_keeps_all_its_bits() {
    let rng = &mut Rng::with_seed(0);
    let a = noise(rng, Dtype::F32, &[128, 128], 1.0001, 1.0004);
    let b = noise(rng, Dtype::F32, &[128, 128], 1.0001, 1.0004);
    let product = json!({"nodes": nodes("y MatMul a b"), "outputs": ["y"]});
    let image = noise(rng, Dtype::F32, &[2, 32, 12, 12], 1.0001, 1.0004);
    let filters = noise(rng, Dtype::F32, &[32, 32, 3, 3], 1.0001, 1.0004);
    let convolution = json!({"nodes": nodes("y Conv a b"), "outputs": ["y"]});
    let cases = [(product, a, b), (convolution, image, filters)];
    check_everywhere(
        cases.map(|(wave, a, b)| Case::new(wave, &[("a", a), ("b", b)]).unwrap().within(0.0, 2e-5)),
    );
}

#[test]
fn libraries_take_transposes_batches_and_biases() {
    let rng = &mut Rng::with_seed(0);
    let gemm = |a: u8, b: u8| {
        vec![node_with("p Gemm a b c", json!({"transA": a, "transB": b})), node("y Relu p")]
    };
    let products: [(_, &[usize], &[usize]); 4] = [
        (gemm(0, 0), &[70, 33], &[33, 40]),
        (gemm(1, 1), &[33, 70], &[40, 33]),
        (nodes("y MatMul a b"), &[3, 70, 33], &[3, 33, 40]),
        (nodes("y MatMul a b"), &[70, 33], &[3, 33, 40]),
    ];
    for device in
        devices().filter(|device| device.info().candidates.contains(Candidate::ProviderLibrary))
    {
        let all = [Dtype::F32, Dtype::F64, Dtype::F16, Dtype::Bf16];
        let cuda = device.info().id.kind == wavegate_protocol::DeviceKind::Cuda;
        for &dtype in if cuda { &all[..] } else { &all[..1] } {
            for (nodes, a, b) in &products {
                let inputs = [("a", *a), ("b", *b), ("c", &[40])]
                    .map(|(name, shape)| (name, whole(rng, dtype, shape)));
                let case = Case::new(json!({"nodes": nodes, "outputs": ["y"]}), &inputs).unwrap();
                let staging = case.staging(|_| rng.bool());
                let mut frame =
                    case.route(device, &staging, Candidate::ProviderLibrary).frame(None).unwrap();
                let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
                bound.run(&mut *frame, false);
                case.compare(case.expected(), &bound.outputs(&*frame)).unwrap();
            }
        }
    }
}

#[test]
fn a_nan_survives_a_product_with_a_bias_and_relu() {
    let rng = &mut Rng::with_seed(0);
    check_everywhere([Dtype::F32, Dtype::F16].map(|dtype| {
        let [a, b, c] = [&[64, 64][..], &[64, 64], &[64]].map(|shape| whole(rng, dtype, shape));
        let nan = [Scalar::from_f64(dtype, f64::NAN)];
        let a = HostTensor::from_scalars(a.ty().clone(), a.scalars().skip(1).chain(nan)).unwrap();
        let wave = json!({"nodes": nodes("p Gemm a b c; y Relu p"), "outputs": ["y"]});
        Case::new(wave, &[("a", a), ("b", b), ("c", c)]).unwrap()
    }));
}

#[test]
fn tensors_past_two_to_the_31_elements_are_indexed_whole() {
    const ROWS: usize = 3;
    const COLUMNS: usize = (1 << 30) + 7;
    let gpus: Vec<_> = devices()
        .filter(|device| device.info().memory != "host" && device.info().memory_bytes > 64 << 30)
        .collect();
    if gpus.is_empty() {
        return skip("the tensor past 2^31 elements: no GPU has 64 GiB");
    }
    let mut bytes = vec![1u8; ROWS * COLUMNS];
    (bytes[COLUMNS + 5], bytes[ROWS * COLUMNS - 2]) = (7, 9);
    let x = HostTensor::new(TensorType::new(Dtype::U8, &[ROWS, COLUMNS]).unwrap(), bytes).unwrap();
    let wave = json!({
        "constants": {"columns": list(&[1]), "start": list(&[-2]), "end": list(&[-1])},
        "nodes": nodes("twice Add x x; most ReduceMax twice columns; picked Slice twice start end columns"),
        "outputs": ["most", "picked", "twice"],
    });
    let case = Case::new(wave, &[("x", x)]).unwrap();
    let staging = case.staging(|ty| ty.elements() == ROWS);
    for device in gpus {
        let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
        let routes = device.routes(case.program(), &staging).routes;
        assert!(!routes.is_empty());
        for route in routes {
            let mut frame = route.build().and_then(|()| route.frame(None)).unwrap();
            bound.run(&mut *frame, false);
            let found = [frame.output(0), frame.output(1)];
            assert_eq!(found, [[2, 14, 18], [2, 2, 18]], "{} {}", device.info().id, name(&*route));
        }
    }
}

/// A generator that validation came to refuse would leave the test above with nothing to check.
#[test]
fn random_waves_use_every_kind_of_primitive() {
    let cases: Vec<_> = (0..60).map(random::wave).collect();
    let prims =
        cases.iter().flat_map(|case| &case.program().nodes).map(|node| format!("{:?}", node.prim));
    let prims: Vec<_> = prims.collect();
    for kind in
        ["Map", "View", "Gather", "Reduce", "Scan", "Scatter", "MatMul", "Conv", "Sort", "Repeat"]
    {
        assert!(prims.iter().any(|prim| prim.starts_with(kind)), "no {kind}");
    }
}
