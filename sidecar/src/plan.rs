use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use wavegate_device::{Staging, Urgency};
use wavegate_protocol::{Duty, KernelTime, PlanSpec, Quote, TracedKernel};
use wavegate_wave::program::{InPlace, Prim, Program};
use wavegate_wave::{Code, Contract, Error, Refusal, Result, TensorType, limits};

use crate::planner::Planner;
use crate::resident::Resident;
use crate::state::State;

/// A validated wave at one signature, with the routes that can run it within its tenant's quota.
pub struct Plan {
    pub spec: PlanSpec,
    pub contract: Contract,
    pub constants: Vec<Arc<Resident>>,
    pub planner: Planner,
    pub has_kernel: bool,
    pub resident_output_bytes: u64,
    /// If its time depends on its data: the runs that it must have had to be taken for short.
    trusted_at_runs: Option<AtomicU64>,
}

impl Plan {
    pub fn new(state: &State, spec: PlanSpec, constants: Vec<Arc<Resident>>) -> Result<Self> {
        if spec.wave.native_kernels().next().is_some() && state.duty != Duty::Native {
            return Err(mismatch("a native kernel cannot run beside other tenants"));
        }
        let contract = validate(&spec)?;
        let outputs = contract.outputs().iter().enumerate();
        let allocated = outputs.filter(|&(output, _)| spec.allocates(output));
        let resident_output_bytes = allocated.map(|(_, ty)| ty.bytes() as u64).sum();
        let planner = planner(state, &spec, contract.program(), resident_output_bytes)?;

        let prims = || contract.program().nodes.iter().map(|node| &node.prim);
        let has_kernel = prims().any(|prim| matches!(prim, Prim::Kernel(_)));
        let has_loop = has_kernel || prims().any(|prim| matches!(prim, Prim::Repeat { .. }));
        let trusted_at_runs = has_loop.then(|| 2.into());
        Ok(Self {
            spec,
            contract,
            constants,
            planner,
            has_kernel,
            resident_output_bytes,
            trusted_at_runs,
        })
    }

    /// Leads a route's timed kernels back to the wave's nodes.
    pub fn explain_kernels(&self, route: usize, times: &[KernelTime]) -> Vec<TracedKernel> {
        let kernels = self.planner.route(route).kernels();
        let nodes = self.contract.nodes_of(&Vec::from_iter(kernels.iter().map(|it| &it.1[..])));
        let traced = times.iter().cloned().zip(kernels).zip(nodes).take(limits::TRACED_KERNELS);
        traced
            .map(|((time, (candidate, _)), nodes)| TracedKernel { time, candidate, nodes })
            .collect()
    }

    /// A quote needs no constants, but a run needs each to have the bytes that the contract gives
    /// it. One that grows has more.
    pub fn check_constants(&self) -> Result<()> {
        let expected = self.contract.program().operands[self.spec.inputs.len()..]
            .iter()
            .map(TensorType::bytes);
        let found = self.constants.iter().map(|constant| constant.bytes as usize);
        if expected.len() == found.len() && expected.zip(found).all(|(least, has)| has >= least) {
            return Ok(());
        }
        Err(mismatch("the constants are not those of the wave"))
    }

    pub fn reserved_bytes(&self, route: usize) -> u64 {
        self.planner.route(route).frame_bytes() + self.resident_output_bytes
    }

    pub fn urgency(&self, route: usize) -> Urgency {
        match &self.trusted_at_runs {
            Some(runs) if self.planner.runs() < runs.load(Relaxed) => Urgency::Long,
            // Its estimate says nothing of how often it loops.
            Some(_) if !self.planner.has_measured(route) => Urgency::Long,
            _ => Urgency::of(self.planner.cost(route)),
        }
    }

    /// How long its data may make a short run take, before it is no longer trusted to be short.
    pub fn leeway(&self) -> Duration {
        if self.trusted_at_runs.is_some() { 4 * limits::SHORT_RUN } else { Duration::ZERO }
    }

    /// A run that was let ahead as a short one, and was not, makes that ever rarer.
    pub fn review_urgency(&self, given: Urgency, taken: Duration) {
        if let Some(runs) = &self.trusted_at_runs
            && given < Urgency::Long
            && taken > self.leeway()
        {
            runs.store(2 * self.planner.runs(), Relaxed);
        }
    }

    /// For a plan whose first route has been built.
    pub fn ready_quote(&self) -> Quote {
        let reserved_bytes = self.reserved_bytes(self.planner.current());
        Quote { run_ns: self.planner.run_ns(), preparation_ns: 0, reserved_bytes }
    }

    pub fn quote(&self) -> Quote {
        let (route, first_ns) = self.planner.quickest();
        let run_ns = self.planner.run_ns();
        Quote {
            run_ns,
            preparation_ns: first_ns.saturating_sub(run_ns),
            reserved_bytes: self.reserved_bytes(route),
        }
    }
}

/// Derives the contract again, and checks the rest of what the gateway has sent against it.
fn validate(spec: &PlanSpec) -> Result<Contract> {
    let contract =
        Contract::validate(&spec.wave, &spec.inputs).map_err(|refusal| match refusal {
            Refusal::Invalid(error) => error,
            Refusal::NeedsValue(_) => mismatch("an input that decides a shape has no value"),
        })?;
    if spec.staged_inputs.len() != spec.inputs.len()
        || spec.staged_outputs.len() != contract.outputs().len()
    {
        return Err(mismatch("the staging is not that of the inputs and outputs"));
    }
    let is_resident = |pair: &InPlace| {
        spec.staged_inputs.get(pair.operand) == Some(&false)
            && spec.staged_outputs.get(pair.output) == Some(&false)
    };
    let contract = contract.in_place(&spec.in_place);
    let contract = contract.filter(|_| spec.in_place.iter().all(is_resident));
    contract.ok_or_else(|| mismatch("an output cannot be in place"))
}

/// A planner of the routes whose frames fit both the tenant's quota and the device.
fn planner(
    state: &State,
    spec: &PlanSpec,
    program: &Program,
    resident_output_bytes: u64,
) -> Result<Planner> {
    let mut staging =
        Staging { operands: spec.staged_inputs.clone(), outputs: spec.staged_outputs.clone() };
    // Constants are resident, and the fault word comes to the host.
    staging.operands.resize(program.operands.len(), false);
    staging.outputs.resize(program.outputs.len(), true);
    let operands = program.operands.iter().zip(&staging.operands);
    let resident_operand_bytes: u64 =
        operands.filter(|(_, staged)| !**staged).map(|(ty, _)| ty.bytes() as u64).sum();

    let device = state.device.info().id;
    let check = |bytes: u64, room: u64, whose: &str| {
        if bytes > room {
            let detail = format!("the wave needs {bytes} bytes on {device}, and {whose} {room}");
            return Err(Error::new(Code::MemoryLimit, detail).within("wave"));
        }
        Ok(())
    };
    let fits = |frame_bytes: u64| {
        let reserved_bytes = frame_bytes.saturating_add(resident_output_bytes);
        check(reserved_bytes, spec.share.memory_bytes, "the tenant's `memory_bytes` quota is")?;
        let all_bytes = reserved_bytes.saturating_add(resident_operand_bytes);
        check(all_bytes, state.ledger.budget_bytes(), "the device has")
    };
    Planner::new(state.device.routes(program, &staging), spec.candidate, device, fits)
}

/// The gateway has sent something that disagrees with the contract that both sides derived.
pub fn mismatch(what: &str) -> Error {
    Error::new(Code::DeviceFailed, format!("the sidecar refused a submission: {what}"))
}
