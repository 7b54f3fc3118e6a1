//! A tenant's kernel among vectorized steps. It is compiled as a plan of its own, whose operands
//! are its buffers.

use std::sync::Arc;

use wavegate_compiler::plan::{Buffer, BufferId, Plan, Role, Step, TenantKernel};

use super::Buffers;
use crate::memory::Block;
use crate::native::{self, Kernels, Shapes};
use crate::route::{Cost, Executable};
use crate::run::{Outcome, Run};

pub struct CompiledKernel {
    pub executable: Box<dyn Executable>,
    pub cost: Cost,
    pub scratch_bytes: usize,
    pub workspace_bytes: usize,
    operands: Vec<BufferId>,
    literals: Block,
}

impl CompiledKernel {
    pub fn new(
        step: &TenantKernel,
        plan: &Plan,
        kernels: &Arc<Kernels>,
        cores: usize,
    ) -> Result<Self, String> {
        let operands: Vec<_> = step.buffers.iter().copied().chain([step.status]).collect();
        let operand = |(at, buffer): (usize, &BufferId)| Buffer {
            role: Role::Operand(at),
            ..plan.buffers[buffer.0]
        };
        let alone = TenantKernel {
            dispatch: step.dispatch.clone(),
            buffers: (0..step.buffers.len()).map(BufferId).collect(),
            blank: step.blank.clone(),
            status: BufferId(step.buffers.len()),
        };
        let plan = Plan {
            buffers: operands.iter().enumerate().map(operand).collect(),
            steps: vec![Step::Kernel(alone)],
            fast_math: plan.fast_math,
        };
        let schedule = native::schedule(&plan, cores)?;
        let draft = native::draft(&plan, schedule, Shapes::Arguments, kernels, cores);
        Ok(Self {
            executable: draft.executable,
            cost: draft.cost,
            scratch_bytes: draft.scratch_bytes,
            workspace_bytes: draft.workspace_bytes,
            operands,
            literals: Block::copy_of(&draft.literals),
        })
    }

    pub fn run(&self, buffers: Buffers, scratch: BufferId) -> Outcome {
        let operands: Vec<_> = self.operands.iter().map(|&buffer| buffers.span(buffer)).collect();
        self.executable.run(&Run {
            operands: &operands,
            outputs: &[],
            literals: self.literals.span(),
            scratch: buffers.span(scratch),
            profile: None,
            ..*buffers.run
        })
    }
}
