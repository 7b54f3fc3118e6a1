//! The CPU as a device.
//!
//! Each candidate is an [`route::Executable`]: `interpreter` runs a program as it stands, and the
//! others run what fusion makes of it. They share one kind of frame, and the work in `lines`.

mod ahead;
#[cfg(target_arch = "x86_64")]
mod f16c;
mod folds;
mod frame;
mod host;
mod interpreter;
mod lanes;
mod layout;
mod lines;
mod loops;
mod memory;
mod native;
mod pacer;
mod route;
mod run;
mod simd;
mod span;
mod team;
mod total;
mod vectorized;
mod workspace;

use std::sync::Arc;

use wavegate_compiler::fuse::{self, Options};
use wavegate_device::{Device, Memory, Offer, Result, Staging};
use wavegate_protocol::{Candidate, DeviceId, DeviceInfo, DeviceKind, Enqueue, Region};
use wavegate_wave::program::{Prim, Program};

use crate::lanes::Lanes;
use crate::memory::{Block, Resident};
pub use crate::native::serve_compiler;
use crate::native::{Kernels, Shapes};
use crate::route::{CpuRoute, Crew, Draft, Ports};
use crate::vectorized::Products;

const CANDIDATES: [Candidate; 5] = [
    Candidate::SharedRuntime,
    Candidate::GenericNativeCpu,
    Candidate::SpecializedNativeCpu,
    Candidate::VectorizedNativeCpu,
    Candidate::CpuLibrary,
];

pub fn describe() -> DeviceInfo {
    DeviceInfo {
        id: DeviceId { kind: DeviceKind::Cpu, ordinal: 0 },
        name: host::name(),
        memory: "host".into(),
        memory_bytes: wavegate_protocol::host_memory_bytes(),
        candidates: CANDIDATES.into_iter().collect(),
        native_languages: Vec::new(),
        enqueue: Enqueue { native: Vec::new(), emulated: true },
    }
}

pub fn open() -> Arc<dyn Device> {
    Arc::new(Cpu {
        info: describe(),
        lanes: Arc::new(Lanes::new(host::cores())),
        kernels: Arc::default(),
    })
}

struct Cpu {
    info: DeviceInfo,
    lanes: Arc<Lanes>,
    kernels: Arc<Kernels>,
}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn load(&self, bytes: Region) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Resident::Loaded(bytes)))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Resident::Computed(Block::new(bytes)?)))
    }

    fn trim(&self, room_bytes: u64) {
        memory::trim_spare(room_bytes as usize);
    }

    fn routes(&self, program: &Program, staging: &Staging) -> Offer {
        let ports = Arc::new(Ports::new(program, staging));
        let mut offer = Offer::default();
        let mut consider = |candidate, draft: Result<Draft, String>| match draft {
            Ok(draft) => {
                let route = CpuRoute::new(candidate, draft, ports.clone(), self.lanes.clone());
                offer.routes.push(Arc::new(route));
            }
            Err(reason) => offer.refused.push((candidate, reason)),
        };
        let cores = self.lanes.cores;
        // A filter of one channel makes a poor matrix product, and a good window.
        let mut plan =
            fuse::plan_keeping(program, true, &|weights, groups| weights[..2] != [groups, 1]);
        let crew = Crew { cores, loops: ports.loops };
        let draft = |products| vectorized::draft(&plan, products, &self.kernels, crew);
        consider(Candidate::VectorizedNativeCpu, draft(Products::Own));
        consider(
            Candidate::CpuLibrary,
            vectorized::suits_library(&plan).and_then(|()| draft(Products::Library)),
        );

        if program.nodes.iter().any(|node| matches!(node.prim, Prim::Conv { .. })) {
            plan = fuse::plan(program, &Options { fused: true, keep_conv: false });
        }
        let schedule = native::schedule(&plan, cores);
        let draft =
            |shapes| Ok(native::draft(&plan, schedule.clone()?, shapes, &self.kernels, cores));
        consider(Candidate::GenericNativeCpu, draft(Shapes::Arguments));
        consider(Candidate::SpecializedNativeCpu, draft(Shapes::Constants));

        // Last, since the first refusal is the one that a job with no route is told.
        let has_kernel = program.nodes.iter().any(|node| matches!(node.prim, Prim::Kernel(_)));
        let interpreted = (!has_kernel).then(|| interpreter::draft(program));
        consider(Candidate::SharedRuntime, interpreted.ok_or("a Kernel must be compiled".into()));
        offer
    }
}
