//! Collects a schedule's launches while its buffers have no places yet.

use std::sync::Arc;

use foldhash::HashMap;
use wavegate_wave::{Dtype, HostTensor, TensorType};

use super::place::{self, Draft, DraftLaunch};
use super::{Schedule, Tier, Work, ready};
use crate::fuse::NEST_BUFFERS;
use crate::ir::{Binding, Builder, Built, Kernel};
use crate::plan::{Buffer, BufferId, Plan, Role, Step};
use crate::target::Target;

/// The work-items in each workgroup of a generated kernel.
const WORKGROUP: usize = 256;
/// The most launches of one workgroup that become one kernel.
const CHAINED_LAUNCHES: usize = 8;
/// A nest's own buffers, its partial results and a loop's flag.
const LAUNCH_BUFFERS: usize = NEST_BUFFERS + 2;
pub const MOST_GROUPS: usize = i32::MAX as usize;

pub struct Scheduler<'p> {
    pub target: &'p Target,
    pub tier: Tier,
    pub fast_math: bool,
    /// The plan's, then those that scheduling adds.
    pub buffers: Vec<Buffer>,
    /// The dtype of positions in the current step.
    pub index: Dtype,
    /// The flag without which the current step must do nothing.
    pub gate: Option<BufferId>,
    /// Whether the current step stays inside its buffers, whatever they hold.
    pub is_harmless: bool,
    /// For each of the plan's buffers, how often steps read it.
    pub reads: Vec<usize>,
    /// For each buffer that has been written, how many loops were open the first time.
    pub first_written: HashMap<BufferId, usize>,
    /// The flags of the open loops.
    pub loops: Vec<BufferId>,
    pub work: Work,
    pub heaviest: Work,
    /// The position in `kernels` of the ready-built kernel that runs programs.
    pub machine: Option<usize>,
    kernels: HashMap<Arc<Kernel>, usize>,
    drafts: Vec<Draft>,
    chain: Option<Chain>,
    /// Whether the next launch is independent of the chain, and so may take it as one more workgroup.
    is_beside_chain: bool,
    refusal: Option<String>,
}

/// Launches of one workgroup, run by one kernel with barriers between them.
struct Chain {
    built: Built,
    label: &'static str,
    launches: usize,
}

impl<'p> Scheduler<'p> {
    pub fn new(plan: &Plan, target: &'p Target, tier: Tier) -> Self {
        Self {
            target,
            tier,
            fast_math: plan.fast_math,
            buffers: plan.buffers.clone(),
            index: Dtype::U64,
            gate: None,
            is_harmless: false,
            reads: plan.reads(),
            first_written: HashMap::default(),
            loops: Vec::new(),
            work: Work::default(),
            heaviest: Work { launches: 1, ..Work::default() },
            machine: None,
            kernels: HashMap::default(),
            drafts: Vec::new(),
            chain: None,
            is_beside_chain: false,
            refusal: None,
        }
    }

    pub fn finish(mut self) -> Result<Schedule, String> {
        self.end_chain();
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let mut kernels: Vec<_> = self.kernels.into_iter().collect();
        kernels.sort_unstable_by_key(|&(_, position)| position);
        let kernels = kernels.into_iter().map(|(kernel, _)| kernel).collect();
        Ok(place::place(&self.buffers, self.drafts, kernels, self.work, self.heaviest))
    }

    /// With the chain that has yet to be launched.
    pub fn work_so_far(&self) -> Work {
        Work { launches: self.work.launches + u64::from(self.chain.is_some()), ..self.work }
    }

    pub fn refuse(&mut self, reason: String) {
        self.refusal = Some(reason);
    }

    /// The work-items that can cooperate. Those that run a ready-built program cannot.
    pub fn workgroup(&self) -> usize {
        match self.tier {
            Tier::ReadyBuilt => 1,
            Tier::Generated => full_workgroup(self.target),
        }
    }

    /// Whether a work-item is a task for a whole core.
    pub fn is_serial(&self) -> bool {
        self.target.workgroup == 1
    }

    /// How many work-items keep the device busy.
    pub fn capacity(&self) -> usize {
        self.target.compute_units * 4 * full_workgroup(self.target)
    }

    /// Whether a launch takes as long as one of its work-items, since they all run at once.
    fn is_sparse(&self, groups: usize) -> bool {
        self.target.subgroup.is_some() && groups * self.workgroup() <= self.capacity() / 2
    }

    pub fn dtype(&self, buffer: BufferId) -> Dtype {
        self.buffers[buffer.0].dtype
    }

    /// Whether a buffer of the plan's is a temporary that steps read just so often.
    pub fn is_private(&self, buffer: BufferId, reads: usize) -> bool {
        matches!(self.buffers[buffer.0].role, Role::Temporary) && self.reads[buffer.0] == reads
    }

    fn add_buffer(&mut self, role: Role, dtype: Dtype, elements: usize) -> BufferId {
        self.buffers.push(Buffer { role, dtype, elements, value: None });
        BufferId(self.buffers.len() - 1)
    }

    pub fn temporary(&mut self, dtype: Dtype, elements: usize) -> BufferId {
        self.add_buffer(Role::Temporary, dtype, elements)
    }

    pub fn literal(&mut self, tensor: HostTensor) -> BufferId {
        let (dtype, elements) = (tensor.ty().dtype(), tensor.ty().elements());
        self.add_buffer(Role::Literal(tensor), dtype, elements)
    }

    pub fn literal_bytes(&mut self, bytes: &[u8]) -> BufferId {
        let ty = TensorType::new(Dtype::U8, &[bytes.len()]).expect("they fit in memory");
        self.literal(HostTensor::new(ty, bytes).expect("any byte is a u8"))
    }

    /// Runs what `body` builds in each of `groups` workgroups.
    pub fn launch(&mut self, label: &'static str, groups: usize, body: impl FnOnce(&Builder)) {
        // Half of the parameters' bytes are for buffers, at 16 each, and half for arguments.
        let (buffers, arguments) =
            (self.target.parameter_bytes / 32, self.target.parameter_bytes / 16);
        let binding = Binding { general: false, index: self.index, arguments };
        let chains = groups == 1 && self.workgroup() > 1;
        let is_beside = std::mem::take(&mut self.is_beside_chain);
        let earlier = self.chain.take_if(|chain| {
            (chains || is_beside)
                && chain.launches < CHAINED_LAUNCHES
                && chain.built.buffers.len() + LAUNCH_BUFFERS <= buffers
                && chain.built.arguments.len() <= arguments / 2
        });
        let (builder, label, groups, launches) = match earlier {
            Some(chain) if chains => {
                (Builder::resume(chain.built, binding), "small steps", 1, chain.launches)
            }
            Some(chain) => (Builder::beside(chain.built, binding), label, groups + 1, 0),
            None => (Builder::new(self.workgroup(), self.fast_math, binding), label, groups, 0),
        };
        match self.gate {
            Some(flag) => {
                let open = builder.buffer(flag, Dtype::Bool).load(builder.word(0));
                // A launch that changes the flag has one workgroup.
                builder.barrier();
                match chains && self.is_harmless {
                    true => builder.storing_when(open, || body(&builder)),
                    false => builder.when(open, || body(&builder)),
                }
            }
            None => body(&builder),
        }
        let mut built = builder.finish();
        built.kernel.resident = built.kernel.resident.or(self.is_sparse(groups).then_some(2));
        self.end_chain();
        if built.kernel.uses(Dtype::F64) && !self.target.f64 {
            self.refuse("the device has no f64".into());
        } else if chains {
            self.chain = Some(Chain { built, label, launches: launches + 1 });
        } else if self.tier == Tier::Generated || !ready::run_program(self, label, groups, &built) {
            self.launch_built(label, groups, built);
        }
    }

    /// Schedules two independent steps, in one launch if the first needs only one workgroup.
    pub fn side_by_side(&mut self, first: &Step, second: &Step) {
        self.end_chain();
        self.steps(std::slice::from_ref(first));
        self.is_beside_chain = true;
        self.steps(std::slice::from_ref(second));
        self.is_beside_chain = false;
    }

    pub fn launch_built(&mut self, label: &'static str, groups: usize, built: Built) {
        let Built { kernel, buffers, arguments } = built;
        let kernel = self.kernel(kernel);
        self.push(Draft::Launch(DraftLaunch { kernel, groups, buffers, arguments, label }));
    }

    /// A kernel's position in the schedule.
    pub fn kernel(&mut self, kernel: impl Into<Arc<Kernel>>) -> usize {
        let kernel = kernel.into();
        let (bytes, limit) = (kernel.workgroup_bytes, self.target.workgroup_bytes);
        if bytes > limit {
            self.refuse(format!("a workgroup needs {bytes} bytes, and the limit is {limit}"));
        }
        let next = self.kernels.len();
        *self.kernels.entry(kernel).or_insert(next)
    }

    pub fn push(&mut self, draft: Draft) {
        self.end_chain();
        if matches!(draft, Draft::Launch(DraftLaunch { groups, .. }) if groups > MOST_GROUPS) {
            self.refuse(format!("a step needs more than {MOST_GROUPS} workgroups"));
        }
        self.work.launches += u64::from(!matches!(draft, Draft::Repeat { .. }));
        self.drafts.push(draft);
    }

    /// Gives the commands that `body` adds, and leaves them out of the schedule.
    pub fn apart(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Draft> {
        self.end_chain();
        let outer = std::mem::take(&mut self.drafts);
        body(self);
        self.end_chain();
        std::mem::replace(&mut self.drafts, outer)
    }

    fn end_chain(&mut self) {
        if let Some(Chain { built, label, .. }) = self.chain.take() {
            self.launch_built(label, 1, built);
        }
    }
}

pub fn full_workgroup(target: &Target) -> usize {
    WORKGROUP.min(target.workgroup as usize)
}
