//! The kernels that a device builds before any wave arrives.
//!
//! Arithmetic on `f32` and float matrix products, which take most of the time, have kernels of
//! their own. Every other primitive, in every dtype, is scheduled as usual but for work-items that
//! do not cooperate, and one more kernel runs the result as a program.

mod assemble;
mod machine;
mod map;

use std::sync::Arc;

use wavegate_wave::{Dtype, Scalar, Shape};

pub use map::run_map;

use super::Tier;
use super::matmul::Method;
use super::place::{Draft, DraftLaunch};
use super::scheduler::{Scheduler, full_workgroup};
use crate::fuse::axes::indices_mut;
use crate::ir::{Binding, Builder, Built, Kernel};
use crate::plan::{Access, BufferId, MatMul, Nest, TermKind};
use crate::target::Target;

const MATMUL_DTYPES: [Dtype; 4] = [Dtype::F32, Dtype::F16, Dtype::Bf16, Dtype::F64];
const MATMUL_BATCH_AXES: usize = 2;
/// What the machine spends on one instruction, in simple operations.
const INSTRUCTION_COST: u64 = 64;

/// All the kernels that a schedule of [`Tier::ReadyBuilt`] uses.
pub fn ready_built(target: &Target) -> Vec<Arc<Kernel>> {
    let access = Access::dense(BufferId(0), &[1, 1]);
    let product = |dtype: Dtype| {
        let epilogue = Nest::storing(TermKind::Product, dtype.widened(), &[1, 1], access.clone());
        let (left, right) = (access.clone(), access.clone());
        let product = MatMul { batch: Shape::new(), m: 1, n: 1, k: 1, left, right, epilogue };
        Some(matmul(target, product, dtype)?.1.kernel)
    };
    let products = MATMUL_DTYPES.into_iter().filter_map(product);
    let others = [map::kernel(target)].into_iter().chain(products).map(Arc::new);
    [machine::kernel(target)].into_iter().chain(others).collect()
}

/// A builder whose kernel depends on none of the numbers given to it.
fn general(workgroup: usize, index: Dtype) -> Builder {
    Builder::new(workgroup, false, Binding { general: true, index, arguments: usize::MAX })
}

/// Whether a step may use a kernel of its own, which cannot be gated.
fn is_allowed(scheduler: &Scheduler) -> bool {
    scheduler.tier == Tier::ReadyBuilt && scheduler.gate.is_none()
}

/// Returns false, and schedules nothing, if no ready-built kernel takes the product.
pub fn run_matmul(scheduler: &mut Scheduler, product: &MatMul) -> bool {
    let dtype = scheduler.dtype(product.left.buffer);
    let launch = is_allowed(scheduler).then(|| matmul(scheduler.target, product.clone(), dtype));
    let Some((groups, built)) = launch.flatten() else { return false };
    scheduler.launch_built("matmul", groups, built);
    true
}

fn matmul(target: &Target, mut product: MatMul, dtype: Dtype) -> Option<(usize, Built)> {
    let fits = MATMUL_DTYPES.contains(&dtype)
        && (dtype != Dtype::F64 || target.f64)
        && product.epilogue.terms.len() == 1
        && product.epilogue.stores.len() == 1;
    let method = Method::general(target, dtype).filter(|_| fits)?;
    for _ in 0..MATMUL_BATCH_AXES.checked_sub(product.batch.len())? {
        let MatMul { batch, left, right, epilogue, .. } = &mut product;
        batch.insert(0, 1);
        epilogue.rows.insert(0, 1);
        let indices = indices_mut(epilogue).chain([&mut left.index, &mut right.index]);
        indices.for_each(|index| index.strides.insert(0, 0));
    }
    let builder = general(full_workgroup(target), Dtype::U64);
    method.build(&builder, &product);
    Some((method.groups(&product), builder.finish()))
}

/// Has the machine run a kernel whose workgroup is one work-item. Returns false, and schedules
/// nothing, if the kernel needs more registers or buffers than the machine has.
pub fn run_program(
    scheduler: &mut Scheduler,
    label: &'static str,
    tasks: usize,
    built: &Built,
) -> bool {
    let Some(program) = assemble::assemble(built) else { return false };
    let text = scheduler.literal_bytes(&program.bytes);
    let kernel = match scheduler.machine {
        Some(kernel) => kernel,
        None => scheduler.kernel(machine::kernel(scheduler.target)),
    };
    scheduler.machine = Some(kernel);
    let steps = (tasks as u64).saturating_mul(program.instructions as u64 * INSTRUCTION_COST);
    scheduler.work.operations = scheduler.work.operations.saturating_add(steps);

    let word = |value: usize| Scalar::from_bits(Dtype::U32, value as u64);
    scheduler.push(Draft::Launch(DraftLaunch {
        kernel,
        groups: tasks.div_ceil(machine::workgroup(scheduler.target)),
        buffers: program.buffers.into_iter().chain([text]).collect(),
        arguments: [tasks, program.instructions].map(word).into(),
        label,
    }));
    true
}
