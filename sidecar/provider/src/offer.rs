//! A back end as a device, and the routes that it offers.

use std::sync::{Arc, OnceLock};

use wavegate_compiler::fuse;
use wavegate_compiler::memory::ALIGNMENT;
use wavegate_compiler::schedule::{self, Command, Schedule, Tier};
use wavegate_compiler::target::{Libraries, Target};
use wavegate_device::{Device, Memory, Offer, Result, Route, Staging};
use wavegate_protocol::{Candidate, DeviceInfo, Region};
use wavegate_wave::limits::{ROUTE_KERNELS, STOP_TIME};
use wavegate_wave::program::{Prim, Program};

use crate::kernels::KernelCache;
use crate::resident::Spares;
use crate::route::{Admitted, ScheduleRoute};
use crate::{Backend, Features, Graphs, Layout, segment};

pub struct Provider<B: Backend> {
    backend: Arc<B>,
    kernels: Arc<KernelCache<B>>,
    spares: Arc<Spares<B::Block>>,
    /// Holding them keeps them loaded.
    ready_built: OnceLock<Vec<Arc<B::Kernel>>>,
}

impl<B: Backend> Provider<B> {
    pub fn new(backend: B) -> Arc<Self> {
        let kernels = Arc::new(KernelCache::new());
        let spares = Spares::new(backend.info().memory_bytes);
        Arc::new(Self { backend: Arc::new(backend), kernels, spares, ready_built: OnceLock::new() })
    }

    /// Loads the ready-built kernels. Until then, a route compiles those that it needs.
    pub fn load_ready_built(&self) -> Result<()> {
        let kernels = schedule::ready_built(&self.backend.features().target);
        let loaded = self.kernels.get_all(&self.backend, &kernels)?;
        self.ready_built.get_or_init(|| loaded);
        Ok(())
    }

    fn admit(
        &self,
        tier: Candidate,
        schedule: Schedule,
        layout: Layout,
    ) -> Result<Admitted, String> {
        let features = self.backend.features();
        if schedule.kernels.len() > ROUTE_KERNELS {
            let kernels = schedule.kernels.len();
            return Err(format!("it needs {kernels} kernels, and the limit is {ROUTE_KERNELS}"));
        }
        let (mut calls, mut library_bytes, mut driver_bytes) = (0, 0, 0);
        for command in segment::leaves(&schedule.commands) {
            match command {
                Command::Launch(_) => continue,
                Command::Native(launch) => {
                    driver_bytes = driver_bytes.max(self.backend.driver_bytes(launch));
                }
                _ => calls += 1,
            }
            library_bytes = library_bytes.max(self.backend.workspace_bytes(command, &layout)?);
        }
        let workspace_bytes = (features.runner_bytes + library_bytes).max(1);
        let workspace_bytes = workspace_bytes.next_multiple_of(ALIGNMENT);
        let (bytes, limit) = (layout.bytes.max(workspace_bytes), features.block_bytes);
        // What the whole device cannot hold is left for the sidecar to refuse, as on any device.
        let fits_device = bytes as u64 <= self.backend.info().memory_bytes;
        if fits_device && bytes > limit {
            return Err(format!("it needs {bytes} bytes in one piece, and the limit is {limit}"));
        }
        // Only its sidecar's exit stops such a kernel, and other tenants' long work ends with that.
        let step = features
            .rates
            .busy(schedule.work, calls, false)
            .div_f64(schedule.work.launches.max(1) as f64);
        if fits_device
            && step > STOP_TIME / 2
            && !schedule.kernels.iter().any(|kernel| kernel.polls)
        {
            return Err(format!("one kernel would hold it for about {step:.0?}: split the work"));
        }
        Ok(Admitted { tier, schedule, layout, calls, workspace_bytes, driver_bytes })
    }

    /// A wave with a native kernel waits for a compiler anyway, and a launch from the device
    /// cannot be recorded. So it has one route: fused kernels, launched one by one.
    fn native_route(&self, program: &Program, staging: &Staging) -> Offer {
        let (features, tier) = (self.backend.features(), Candidate::ProviderFusion);
        let target = Target { libraries: Libraries::default(), ..features.target.clone() };
        let plan = fuse::plan(program, &fuse::Options { fused: true, keep_conv: false });
        let admitted = schedule::schedule(&plan, &target, Tier::Generated).and_then(|schedule| {
            let layout = Layout::new(program, staging, &schedule);
            self.admit(tier, schedule, layout)
        });
        let mut offer = Offer::default();
        match admitted {
            Ok(admitted) => offer.routes.push(self.route(&Arc::new(admitted), false)),
            Err(why) => offer.refused.push((tier, why)),
        }
        let others = features.candidates().iter().filter(|&candidate| candidate != tier);
        offer.refused.extend(others.map(|other| (other, format!("native kernels run on {tier}"))));
        offer
    }

    fn route(&self, admitted: &Arc<Admitted>, graph: bool) -> Arc<dyn Route> {
        Arc::new(ScheduleRoute {
            backend: self.backend.clone(),
            kernels: self.kernels.clone(),
            admitted: admitted.clone(),
            graph,
            executable: OnceLock::new(),
        })
    }
}

impl<B: Backend> Device for Provider<B> {
    fn info(&self) -> &DeviceInfo {
        self.backend.info()
    }

    fn pin(&self, arena: &Arc<Region>) -> Result<()> {
        self.backend.pin(arena)
    }

    fn load(&self, bytes: Region) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(self.spares.resident(self.backend.load(&bytes)?, bytes.len())))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        let block = self.spares.take(bytes).map_or_else(|| self.backend.allocate(bytes), Ok)?;
        Ok(Arc::new(self.spares.resident(block, bytes)))
    }

    /// Ready-built kernels are for a wave's first runs, so they are launched one by one. Fused
    /// kernels are for hot waves, so they are recorded; the former are only if fusion is refused.
    fn routes(&self, program: &Program, staging: &Staging) -> Offer {
        let is_native =
            |prim: &Prim| matches!(prim, Prim::Kernel(it) if it.translation.native.is_some());
        if program.nodes.iter().any(|node| is_native(&node.prim)) {
            return self.native_route(program, staging);
        }
        let features = self.backend.features();
        let (mut admitted, mut reasons) = (Vec::new(), Vec::new());
        let mut fused_fits = false;
        for Scheduled { tier, library, schedule } in schedules(program, features) {
            let outcome = schedule.and_then(|schedule| {
                let layout = Layout::new(program, staging, &schedule);
                fused_fits |= tier == Candidate::ProviderFusion
                    && layout.bytes as u64 <= self.info().memory_bytes;
                self.admit(tier, schedule, layout)
            });
            match outcome {
                Ok(same) if library && same.calls == 0 => {}
                Ok(schedule) => admitted.push(Arc::new(schedule)),
                Err(why) if library => reasons.push((Candidate::ProviderLibrary, why)),
                Err(why) => reasons.push((tier, why)),
            }
        }

        if fused_fits && reasons.iter().any(|(refused, _)| *refused == Candidate::ProviderFusion) {
            // The cause is then fusion's, not that the unfused wave overflows the device.
            admitted.retain(|schedule| schedule.layout.bytes as u64 <= self.info().memory_bytes);
        }

        let mut offer = Offer::default();
        let fuses = admitted.iter().any(|schedule| schedule.tier == Candidate::ProviderFusion);
        for schedule in &admitted {
            let fused = schedule.tier == Candidate::ProviderFusion;
            if !fused || features.graphs != Graphs::Everything {
                offer.routes.push(self.route(schedule, false));
            }
            let recordable = match features.graphs {
                Graphs::Nothing => false,
                Graphs::Kernels => schedule.calls == 0,
                Graphs::Everything => true,
            };
            if recordable && fused == fuses {
                offer.routes.push(self.route(schedule, true));
            }
        }

        reasons.push((Candidate::ProviderLibrary, "no library serves any of the wave".into()));
        reasons.push((Candidate::ProviderGraph, "there is no schedule to record".into()));
        let offered = |kind| offer.routes.iter().any(|route| route.candidates().contains(kind));
        let missing = features.candidates().iter().filter(|&candidate| !offered(candidate));
        let reason = |candidate| reasons.iter().find(|(refused, _)| *refused == candidate).cloned();
        offer.refused = missing.filter_map(reason).collect();
        offer
    }
}

pub struct Scheduled {
    /// `provider-operation` or `provider-fusion`.
    pub tier: Candidate,
    /// Whether libraries were allowed.
    pub library: bool,
    pub schedule: Result<Schedule, String>,
}

/// A program's schedules: with ready-built and with fused kernels, each without libraries and,
/// where they might serve, with them.
pub fn schedules(program: &Program, features: &Features) -> Vec<Scheduled> {
    let plain = Target { libraries: Libraries::default(), ..features.target.clone() };
    let keep_conv = library_takes_convolutions(program, features);
    let multiplies = !features.target.libraries.matmul.is_empty()
        && program.nodes.iter().any(|node| matches!(node.prim, Prim::MatMul { .. }));

    let mut all = Vec::new();
    for (tier, kernels, fused) in [
        (Candidate::ProviderOperation, Tier::ReadyBuilt, false),
        (Candidate::ProviderFusion, Tier::Generated, true),
    ] {
        let mut add = |plan: &_, target, library| {
            let schedule = schedule::schedule(plan, target, kernels).map_err(|why| why.to_string());
            all.push(Scheduled { tier, library, schedule });
        };
        let plan_with =
            |keep_conv| fuse::plan_for_workgroups(program, &fuse::Options { fused, keep_conv });
        let plan = plan_with(false);
        add(&plan, &plain, false);
        if keep_conv {
            add(&plan_with(true), &features.target, true);
        } else if multiplies {
            add(&plan, &features.target, true);
        }
    }
    all
}

/// Whether the program has convolutions, and a library takes them all.
fn library_takes_convolutions(program: &Program, features: &Features) -> bool {
    let Some(convolves) = features.convolves else { return false };
    let verdicts = program.nodes.iter().filter_map(|node| match &node.prim {
        Prim::Conv { input, weights, window, .. } => {
            Some(convolves([program.ty(*input), program.ty(*weights), &node.ty], window))
        }
        _ => None,
    });
    verdicts.reduce(|all, one| all && one).unwrap_or(false)
}
