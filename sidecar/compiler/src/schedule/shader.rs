//! Launches a tenant's kernel, and then the generations of its descendants.

use wavegate_wave::kernel::Queue;
use wavegate_wave::{Dtype, Scalar};

use super::place::{Draft, DraftLaunch};
use super::scheduler::Scheduler;
use super::{Command, NativeLaunch, Place, coverage, nest, rounds};
use crate::ir;
use crate::plan::{Access, BufferId, Index, Nest, TenantKernel, TermKind};
use crate::shader::{Entry, Family, Parameter, RECORD_WORDS, Shader, Storage};

/// Even workgroups that stop at once take time, so a larger grid is cut into launches.
const LAUNCH_GROUPS: usize = 1 << 20;
/// The statements that a compute unit may be left to run after it has been asked to stop.
const UNCHECKED_STATEMENTS: u64 = 1 << 28;
/// The most work-items, and workgroups, that a compute unit is given to drain a generation with.
const DRAINING_ITEMS: usize = 1536;
const DRAINING_GROUPS: usize = 24;
/// With no more launches than this, all generations are launched without asking if any is left.
const UNROLLED_LAUNCHES: usize = 32;

pub fn schedule(scheduler: &mut Scheduler, step: &TenantKernel) {
    if step.dispatch.translation.native.is_some() {
        return schedule_native(scheduler, step);
    }
    let shader = Shader::from_bytes(&step.dispatch.translation.code);
    if shader.uses_subgroups && scheduler.target.subgroup != Some(ir::SUBGROUP as u32) {
        scheduler.refuse("the kernel uses subgroups, which the device does not have".into());
    } else if !scheduler.target.stops {
        scheduler.refuse("the device has no way to stop a running kernel".into());
    }
    let children = shader.family.as_ref().map_or(0, |family| family.children.len());
    let queue = step.dispatch.queue.unwrap_or(Queue { capacity: 0, depth: 0 });
    let groups: usize = step.dispatch.groups.iter().map(|&count| count as usize).product();
    let is_gpu = scheduler.target.subgroup.is_some();
    let rounds = if is_gpu && children == 0 { rounds::count(&shader.first, groups) } else { 1 };
    let launcher = Launcher {
        rounds,
        step,
        queue,
        table: scheduler.literal_bytes(&shader.table),
        records: scheduler.temporary(Dtype::U32, children * queue.capacity as usize * RECORD_WORDS),
        running: scheduler.temporary(Dtype::Bool, 1),
    };
    launcher.clear(scheduler, &shader, groups);
    let in_rounds = (rounds > 1).then(|| rounds::in_rounds(&shader.first));
    let first = admit(scheduler, in_rounds.as_ref().unwrap_or(&shader.first));
    for earlier in (0..groups).step_by(LAUNCH_GROUPS) {
        let launched = LAUNCH_GROUPS.min(groups - earlier);
        launcher.launch(scheduler, "kernel", first, earlier, launched);
    }
    if let Some(family) = &shader.family {
        launcher.drain(scheduler, family);
    }
}

/// An entry, and its kernel's position in the schedule.
type Admitted<'e> = (&'e Entry, usize);

fn admit<'e>(scheduler: &mut Scheduler, entry: &'e Entry) -> Admitted<'e> {
    let kernel = ir::Kernel { fast_math: scheduler.fast_math, ..entry.kernel.clone() };
    let (items, most) = (kernel.workgroup, scheduler.target.workgroup);
    if items > most && !scheduler.is_serial() {
        scheduler.refuse(format!("a workgroup has {items} items, and the limit is {most}"));
    } else if kernel.uses(Dtype::F64) && !scheduler.target.f64 {
        scheduler.refuse("the device has no f64".into());
    }
    (entry, scheduler.kernel(kernel))
}

fn group_cost(entry: &Entry) -> u64 {
    entry.cost.max(1) * u64::from(entry.kernel.workgroup)
}

fn schedule_native(scheduler: &mut Scheduler, step: &TenantKernel) {
    step.blank.iter().for_each(|&binding| fill_with_zeros(scheduler, step.buffers[binding], 0));
    let sized = |&buffer: &BufferId| (buffer, scheduler.buffers[buffer.0].bytes());
    let sized: Vec<_> = step.buffers.iter().map(sized).collect();
    let dispatch = step.dispatch.clone();
    let call = move |places: &[Place]| {
        Command::Native(NativeLaunch {
            kernel: dispatch.translation,
            groups: dispatch.groups,
            buffers: sized.iter().map(|&(buffer, bytes)| (places[buffer.0], bytes)).collect(),
            arguments: dispatch.arguments,
        })
    };
    scheduler.push(Draft::Call { buffers: step.buffers.clone(), call: Box::new(call) });
}

/// Fills all of a buffer's elements that do not lie in its first `spared` bytes.
fn fill_with_zeros(scheduler: &mut Scheduler, buffer: BufferId, spared: usize) {
    let dtype = scheduler.dtype(buffer);
    let first = spared / dtype.bytes();
    let count @ 1.. = scheduler.buffers[buffer.0].elements.saturating_sub(first) else { return };
    let to = Access { buffer, index: Index::dense(&[count], first) };
    let zero = TermKind::Constant(Scalar::from_bits(dtype, 0));
    nest::schedule(scheduler, &Nest::storing(zero, dtype, &[count], to));
}

struct Launcher<'a> {
    step: &'a TenantKernel,
    queue: Queue,
    rounds: usize,
    table: BufferId,
    records: BufferId,
    running: BufferId,
}

impl Launcher<'_> {
    /// Writes zeros wherever the kernel might see or leave what a blank buffer held before.
    fn clear(&self, scheduler: &mut Scheduler, Shader { first, grid, .. }: &Shader, groups: usize) {
        let arguments = self.arguments(scheduler, first, 0, groups);
        let counts = self.step.dispatch.groups;
        let overwritten = coverage::overwritten(&first.kernel, grid, counts, &arguments);
        for &binding in &self.step.blank {
            let position = first.buffers.iter().position(|&own| own == Storage::Binding(binding));
            let bytes = position.map_or(0, |position| overwritten[position]);
            fill_with_zeros(scheduler, self.step.buffers[binding], bytes);
        }
    }

    fn drain(&self, scheduler: &mut Scheduler, Family { children, advance }: &Family) {
        let children: Vec<_> = children.iter().map(|child| admit(scheduler, child)).collect();
        let advance = admit(scheduler, advance);
        let advance = |scheduler: &mut Scheduler| {
            self.launch(scheduler, "next generation", advance, 0, 1);
        };
        let generation = |scheduler: &mut Scheduler| {
            for &child in &children {
                let per_unit =
                    (DRAINING_ITEMS / child.0.kernel.workgroup as usize).min(DRAINING_GROUPS);
                let groups = scheduler.target.compute_units * per_unit;
                self.launch(scheduler, "enqueued kernels", child, 0, groups);
            }
            advance(scheduler);
        };
        advance(scheduler);
        if self.queue.depth as usize * (children.len() + 1) <= UNROLLED_LAUNCHES {
            return (0..self.queue.depth).for_each(|_| generation(scheduler));
        }
        let body = scheduler.apart(generation);
        // An empty generation does nothing.
        scheduler.push(Draft::Repeat { running: self.running, body, predicated: true });
    }

    fn launch(
        &self,
        scheduler: &mut Scheduler,
        label: &'static str,
        (entry, kernel): Admitted,
        earlier: usize,
        groups: usize,
    ) {
        let operations = group_cost(entry) * groups as u64;
        scheduler.work.operations = scheduler.work.operations.saturating_add(operations);
        let arguments = self.arguments(scheduler, entry, earlier, groups);
        let buffers = entry.buffers.iter().map(|&storage| self.buffer(storage)).collect();
        let groups = groups.div_ceil(self.rounds);
        scheduler.push(Draft::Launch(DraftLaunch { kernel, groups, buffers, arguments, label }));
    }

    fn arguments(
        &self,
        scheduler: &Scheduler,
        entry: &Entry,
        earlier: usize,
        groups: usize,
    ) -> Vec<Scalar> {
        let units = scheduler.target.compute_units as u64;
        let unchecked = UNCHECKED_STATEMENTS * units / group_cost(entry);
        let dispatch = &self.step.dispatch;
        let argument = |parameter: &Parameter| match *parameter {
            Parameter::Groups(axis) => dispatch.groups[axis].into(),
            Parameter::Multiplier(axis) => ir::reciprocal(dispatch.groups[axis].into()).0,
            Parameter::Shift(axis) => ir::reciprocal(dispatch.groups[axis].into()).1,
            Parameter::Earlier => earlier as u64,
            Parameter::Launched => groups as u64,
            Parameter::Rounds => self.rounds as u64,
            Parameter::Unchecked => unchecked.min(u32::MAX.into()),
            Parameter::Length(binding) => dispatch.lengths[binding].into(),
            Parameter::Capacity => self.queue.capacity.into(),
            Parameter::Depth => self.queue.depth.into(),
        };
        let arguments = entry.arguments.iter().map(argument);
        arguments.map(|bits| Scalar::from_bits(Dtype::U32, bits)).collect()
    }

    fn buffer(&self, storage: Storage) -> BufferId {
        match storage {
            Storage::Binding(binding) => self.step.buffers[binding],
            Storage::Table => self.table,
            Storage::Status => self.step.status,
            Storage::Queue => self.records,
            Storage::Running => self.running,
        }
    }
}
