//! Generated CUDA compiles, which can be shown with no GPU.

use std::collections::HashSet;

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::json;
use wavegate_compiler::schedule::ready_built;
use wavegate_compiler::write::{Dialect, source};
use wavegate_conformance::workloads::{matmul, nodes, scalar, search, small_benchmarks};
use wavegate_conformance::{Case, noise, random, setting};
use wavegate_cuda::{CONTROL_SOURCE, Nvrtc};
use wavegate_wave::Dtype;

use crate::{MULTIPROCESSORS, arithmetic, assert_no_faults, seeds, skip};

const ARCHITECTURE: u32 = 90;

/// The schedules whose work-items cooperate in ways that small random waves do not reach.
fn cooperating() -> Case {
    let steps =
        nodes("sorted Sort x; sums CumSum sorted axis; spectrum DFT signal; y Attention q q q");
    let constants = json!({"axis": scalar(Dtype::I64, 0)});
    let wave =
        json!({"constants": constants, "nodes": steps, "outputs": ["sums", "spectrum", "y"]});
    let draw = |dtype, shape: &[usize]| noise(&mut Rng::with_seed(0), dtype, shape, -1.0, 1.0);
    let inputs = [
        ("x", draw(Dtype::F32, &[9000])),
        ("signal", draw(Dtype::F32, &[1, 120, 2])),
        ("q", draw(Dtype::Bf16, &[1, 1, 20, 16])),
    ];
    Case::new(wave, &inputs).unwrap()
}

#[test]
fn every_cuda_kernel_compiles() {
    let nvrtc = match Nvrtc::new(ARCHITECTURE) {
        Ok(nvrtc) => nvrtc,
        Err(reason) if setting("NVRTC").is_some() => panic!("{reason}"),
        Err(reason) => return skip(&format!("compiling CUDA kernels: {reason}")),
    };
    let features = wavegate_cuda::features(MULTIPROCESSORS);
    let products =
        [Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64].map(|dtype| matmul(dtype, [512; 3]));
    let tables = [Dtype::F16, Dtype::F32, Dtype::F64, Dtype::I8, Dtype::U64].map(arithmetic::table);
    let cases = small_benchmarks()
        .into_iter()
        .chain(products)
        .chain(tables)
        .chain([search(64, 20_000), matmul(Dtype::F32, [1024, 1024, 64])]);
    let mut kernels: HashSet<_> = ready_built(&features.target).into_iter().collect();
    for case in cases.chain([cooperating()]).chain(seeds(30).map(random::wave)) {
        for scheduled in wavegate_provider::schedules(case.program(), &features) {
            kernels.extend(scheduled.schedule.into_iter().flat_map(|schedule| schedule.kernels));
        }
    }
    assert!(kernels.len() > ready_built(&features.target).len());
    let sources = kernels.iter().map(|kernel| source(kernel, Dialect::Cuda));
    let sources: Vec<_> = sources.chain([CONTROL_SOURCE.to_owned()]).collect();
    let compilers = rayon::ThreadPoolBuilder::new().build().unwrap();
    let faults: Vec<_> = compilers
        .install(|| sources.par_iter().filter_map(|source| nvrtc.compile(source).err()).collect());
    assert_no_faults(&faults);
}
