//! One schedule, run either as graphs or a launch at a time.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wavegate_compiler::schedule::{Command, Launch};
use wavegate_device::{Frame, Result, Route};
use wavegate_protocol::{Candidate, Candidates};
use wavegate_wave::program::Value;

use crate::admit::Admitted;
use crate::frame::SegmentedFrame;
use crate::kernels::KernelCache;
use crate::slice::{Grid, Timings};
use crate::{Backend, Executable, Step, segment};

/// What a driver is assumed to keep on the device for each launch in a graph.
const GRAPH_BYTES_PER_LAUNCH: u64 = 2 << 10;
/// A GPU's driver sets a kernel's private memory aside for every work-item that can be resident.
/// It has so much for each from the start.
pub const RESIDENT_ITEMS_PER_UNIT: usize = 2048;
pub const STANDING_PRIVATE_BYTES: usize = 1 << 10;
const RESIDENT_GROUPS_PER_UNIT: usize = 32;

pub struct ScheduleRoute<B: Backend> {
    pub backend: Arc<B>,
    pub kernels: Arc<KernelCache<B>>,
    pub admitted: Arc<Admitted>,
    pub graph: bool,
    pub executable: OnceLock<Arc<Executable<B>>>,
}

impl<B: Backend> ScheduleRoute<B> {
    fn busy(&self) -> Duration {
        let Admitted { schedule, calls, .. } = &*self.admitted;
        self.backend.features().rates.busy(schedule.work, *calls, self.graph)
    }

    /// Workgroups that are resident together are never cut apart, since they may wait for each
    /// other. A tenant's cannot, so only as many as fill the device stay together.
    fn grid(&self, launch: &Launch) -> Grid {
        let kernel = &self.admitted.schedule.kernels[launch.kernel];
        let items = if kernel.polls { kernel.workgroup as usize } else { 1 };
        let per_unit = (RESIDENT_ITEMS_PER_UNIT / items).clamp(1, RESIDENT_GROUPS_PER_UNIT);
        let least = self.backend.features().target.compute_units * per_unit;
        Grid { groups: launch.groups, least: least as u32 }
    }

    fn executable(&self) -> Result<&Arc<Executable<B>>> {
        if let Some(executable) = self.executable.get() {
            return Ok(executable);
        }
        let Admitted { schedule, layout, .. } = &*self.admitted;
        let kernels = self.kernels.get_all(&self.backend, &schedule.kernels)?;
        let steps = segment::leaves(&schedule.commands).into_iter().map(|command| {
            let label = match command {
                Command::Launch(launch) => {
                    return Ok(Step::Launch(launch.clone(), kernels[launch.kernel].clone()));
                }
                Command::Native(_) => "native kernel",
                Command::Conv(_) => "library convolution",
                _ => "library matmul",
            };
            Ok(Step::Call { label, call: self.backend.prepare(command)? })
        });
        let steps: Vec<_> = steps.collect::<Result<_>>()?;
        let step_time = self.busy().div_f64(steps.len().max(1) as f64);
        let segments = segment::cut(&schedule.commands, step_time);
        let polls = schedule.kernels.iter().any(|kernel| kernel.polls);
        let grids = steps.iter().map(|step| match step {
            Step::Launch(launch, _) => Some(self.grid(launch)),
            Step::Call { .. } => None,
        });
        let executable = Executable {
            timings: Timings::new(
                &segments,
                grids,
                (!polls).then_some(step_time),
                self.backend.info().long_workgroups(),
            ),
            steps,
            segments,
            layout: layout.clone(),
            graph: self.graph,
            polls,
            literals: schedule.literals.clone(),
        };
        Ok(self.executable.get_or_init(|| Arc::new(executable)))
    }
}

impl<B: Backend> Route for ScheduleRoute<B> {
    fn candidates(&self) -> Candidates {
        let library = (self.admitted.calls > 0).then_some(Candidate::ProviderLibrary);
        let graph = self.graph.then_some(Candidate::ProviderGraph);
        [self.admitted.tier].into_iter().chain(library).chain(graph).collect()
    }

    fn kernels(&self) -> Vec<(Candidate, Vec<Value>)> {
        let Admitted { tier, schedule, .. } = &*self.admitted;
        let candidates = segment::leaves(&schedule.commands).into_iter().map(|it| match it {
            Command::MatMul(_) | Command::Conv(_) => Candidate::ProviderLibrary,
            _ => *tier,
        });
        candidates.zip(schedule.products.iter().cloned()).collect()
    }

    fn estimate(&self) -> Duration {
        let rates = &self.backend.features().rates;
        let staging_ns = self.admitted.layout.staged_bytes() as f64 / rates.staged_bytes_per_ns;
        rates.run + self.busy() + Duration::from_nanos(staging_ns as u64)
    }

    fn preparation(&self) -> Duration {
        if self.executable.get().is_some() {
            return Duration::ZERO;
        }
        let rates = &self.backend.features().rates;
        let missing = self.kernels.missing(&self.admitted.schedule.kernels);
        rates.compile.mul_f64(missing as f64)
            + rates.prepare_call.mul_f64(self.admitted.calls as f64)
    }

    fn frame_bytes(&self) -> u64 {
        let Admitted { schedule, layout, workspace_bytes, .. } = &*self.admitted;
        let recorded = if self.graph { schedule.work.launches } else { 0 };
        let private = schedule.kernels.iter().map(|kernel| kernel.private.iter().sum::<usize>());
        let private = private.max().filter(|&bytes| bytes > STANDING_PRIVATE_BYTES).unwrap_or(0);
        let items = self.backend.features().target.compute_units * RESIDENT_ITEMS_PER_UNIT;
        (layout.bytes + self.admitted.driver_bytes + workspace_bytes + private * items) as u64
            + recorded * GRAPH_BYTES_PER_LAUNCH
    }

    fn build(&self) -> Result<()> {
        self.executable().map(drop)
    }

    fn frame(&self, donor: Option<Box<dyn Frame>>) -> Result<Box<dyn Frame>> {
        let (executable, workspace) = (self.executable()?.clone(), self.admitted.workspace_bytes);
        Ok(Box::new(SegmentedFrame::new(&*self.backend, executable, workspace, donor)?))
    }
}
