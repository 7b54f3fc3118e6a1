//! Holds a schedule against a device's limits.

use wavegate_compiler::memory::ALIGNMENT;
use wavegate_compiler::schedule::{Command, Schedule};
use wavegate_device::Staging;
use wavegate_protocol::Candidate;
use wavegate_wave::limits::{ROUTE_KERNELS, STOP_TIME};
use wavegate_wave::program::Program;

use crate::{Backend, Features, Layout, segment};

/// A schedule that the device can run, and the memory that it takes.
pub struct Admitted {
    /// `provider-operation` or `provider-fusion`.
    pub tier: Candidate,
    pub schedule: Schedule,
    pub layout: Layout,
    pub calls: usize,
    pub workspace_bytes: usize,
    pub driver_bytes: usize,
}

pub enum Refusal {
    /// The whole device cannot hold it.
    Memory(Box<Admitted>),
    Limit(String),
}

pub fn admit(
    backend: &impl Backend,
    (program, staging): (&Program, &Staging),
    tier: Candidate,
    schedule: Schedule,
) -> Result<Admitted, Refusal> {
    let (features, layout) = (backend.features(), Layout::new(program, staging, &schedule));
    let (mut calls, mut library_bytes, mut driver_bytes) = (0, 0, 0);
    for command in segment::leaves(&schedule.commands) {
        match command {
            Command::Launch(_) => continue,
            Command::Native(launch) => {
                driver_bytes = driver_bytes.max(backend.driver_bytes(launch))
            }
            _ => calls += 1,
        }
        let bytes = backend.workspace_bytes(command, &layout).map_err(Refusal::Limit)?;
        library_bytes = library_bytes.max(bytes);
    }
    let workspace_bytes =
        (features.runner_bytes + library_bytes).max(1).next_multiple_of(ALIGNMENT);
    let admitted = Admitted { tier, schedule, layout, calls, workspace_bytes, driver_bytes };
    if admitted.largest_block_bytes() as u64 > backend.info().memory_bytes {
        return Err(Refusal::Memory(Box::new(admitted)));
    }
    admitted.check_limits(features).map_err(Refusal::Limit)?;
    Ok(admitted)
}

impl Admitted {
    /// Whether allowing libraries has changed nothing.
    pub fn repeats(&self, plain: &Self) -> bool {
        self.calls == 0
            && self.tier == plain.tier
            && self.schedule.kernels == plain.schedule.kernels
    }

    fn largest_block_bytes(&self) -> usize {
        self.layout.bytes.max(self.workspace_bytes)
    }

    fn check_limits(&self, features: &Features) -> Result<(), String> {
        let Schedule { kernels, heaviest, .. } = &self.schedule;
        if kernels.len() > ROUTE_KERNELS {
            let kernels = kernels.len();
            return Err(format!("it needs {kernels} kernels, and the limit is {ROUTE_KERNELS}"));
        }
        let (bytes, limit) = (self.largest_block_bytes(), features.block_bytes);
        if bytes > limit {
            return Err(format!("it needs {bytes} bytes in one piece, and the limit is {limit}"));
        }
        // Only its sidecar's exit stops such a kernel, and other tenants' long work ends with that.
        let step = features.rates.busy(*heaviest, self.calls.min(1), false);
        if step > STOP_TIME / 2 {
            return Err(format!("one kernel would hold it for about {step:.0?}: split the work"));
        }
        Ok(())
    }
}
