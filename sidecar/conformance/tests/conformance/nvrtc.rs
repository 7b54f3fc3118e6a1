//! Generated CUDA compiles, which can be shown with no GPU.

use std::collections::HashSet;

use rayon::prelude::*;
use wavegate_compiler::schedule::ready_built;
use wavegate_compiler::write::{Dialect, source};
use wavegate_conformance::workloads::{matmul, search, small_benchmarks};
use wavegate_conformance::{random, setting};
use wavegate_cuda::{CONTROL_SOURCE, Nvrtc};
use wavegate_wave::Dtype;

use crate::{arithmetic, assert_no_faults, seeds, skip};

const ARCHITECTURE: u32 = 90;
const MULTIPROCESSORS: usize = 132;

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
    let cases =
        small_benchmarks().into_iter().chain(products).chain(tables).chain([search(64, 20_000)]);
    let mut kernels: HashSet<_> = ready_built(&features.target).into_iter().collect();
    for case in cases.chain(seeds(30).map(random::wave)) {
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
