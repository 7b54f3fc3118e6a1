//! `vectorized-native-cpu` and `cpu-library`: a fused plan's steps on all cores, with the widest
//! SIMD that the CPU has. The two differ in who multiplies matrices.

mod kernel;
mod nest;
mod product;
mod strided;

use std::sync::Arc;
use std::time::Duration;

use wavegate_compiler::plan::{self, Buffer, BufferId, Plan, Role};
use wavegate_compiler::schedule::{Base, Place};

use self::kernel::CompiledKernel;
use self::nest::TiledNest;
use self::product::Product;
pub use self::product::Products;
use crate::layout::Layout;
use crate::lines::scatter::Scatter;
use crate::lines::sort::{Order, Sort};
use crate::lines::{scan, scatter};
use crate::native::Kernels;
use crate::route::{Cost, Draft, Executable};
use crate::run::{Outcome, Run, TASK_NS};
use crate::span::Span;

pub fn draft(
    plan: &Plan,
    products: Products,
    kernels: &Arc<Kernels>,
    cores: usize,
) -> Result<Draft, String> {
    let mut layout = Layout::default();
    for Buffer { role, dtype, elements } in &plan.buffers {
        match role {
            Role::Operand(position) => layout.whole(Base::Operand(*position)),
            Role::Output(position) => layout.whole(Base::Output(*position)),
            Role::Literal(tensor) => layout.literal(tensor.bytes()),
            Role::Temporary => layout.temporary(elements * dtype.bytes()),
        };
    }
    let mut drafter = Drafter {
        plan,
        buffers: &plan.buffers,
        products,
        kernels,
        cores,
        layout,
        cost: Cost::default(),
        compiled: Vec::new(),
    };
    let steps = drafter.steps(&plan.steps)?;
    let laid = drafter.layout.finish();
    let executable = Box::new(Vectorized {
        steps,
        buffers: plan.buffers.clone(),
        places: laid.places,
        compiled: drafter.compiled,
    });
    Ok(Draft {
        executable,
        literals: laid.literals,
        scratch_bytes: laid.scratch_bytes,
        cost: drafter.cost,
    })
}

/// Whether the library would have anything to do.
pub fn suits_library(plan: &Plan) -> Result<(), String> {
    fn multiplies(buffers: &[Buffer], step: &plan::Step) -> bool {
        match step {
            plan::Step::MatMul(matmul) => buffers[matmul.left.buffer.0].dtype.is_float(),
            plan::Step::Conv(conv) => buffers[conv.input.0.0].dtype.is_float(),
            plan::Step::Repeat(repeat) => repeat.body.iter().any(|step| multiplies(buffers, step)),
            _ => false,
        }
    }
    let suits = plan.steps.iter().any(|step| multiplies(&plan.buffers, step));
    if suits {
        Ok(())
    } else {
        Err("the wave has no matrix product or convolution of floats".into())
    }
}

enum Step {
    Nest(TiledNest),
    Product(Box<Product>),
    Scan(plan::Scan),
    Sort {
        buffers: plan::Sort,
        order: Order,
        workspace: BufferId,
    },
    Scatter(plan::Scatter),
    Repeat {
        running: BufferId,
        body: Vec<Step>,
    },
    /// `position` is among the compiled kernels.
    Kernel {
        position: usize,
        scratch: BufferId,
    },
}

struct Drafter<'a> {
    plan: &'a Plan,
    kernels: &'a Arc<Kernels>,
    compiled: Vec<CompiledKernel>,
    buffers: &'a [Buffer],
    products: Products,
    cores: usize,
    layout: Layout,
    cost: Cost,
}

impl Drafter<'_> {
    fn steps(&mut self, steps: &[plan::Step]) -> Result<Vec<Step>, String> {
        steps.iter().map(|step| self.step(step)).collect()
    }

    fn step(&mut self, planned: &plan::Step) -> Result<Step, String> {
        let mut extra = None;
        let step = match planned {
            plan::Step::Nest(nest) => Step::Nest(TiledNest::new(nest)),
            plan::Step::MatMul(matmul) => Step::Product(
                Product::of_matrices(matmul, self.buffers, self.products, self.cores).into(),
            ),
            plan::Step::Conv(conv) => Step::Product(
                Product::of_patches(conv, self.buffers, self.products, self.cores).into(),
            ),
            plan::Step::Scan(scan) => Step::Scan(scan.clone()),
            plan::Step::Scatter(scatter) => Step::Scatter(scatter.clone()),
            plan::Step::Sort(sort @ plan::Sort { lines, keep, descending, source, .. }) => {
                let order = Order {
                    dtype: self.buffers[source.0].dtype,
                    lines: *lines,
                    keep: *keep,
                    descending: *descending,
                };
                let workspace = BufferId(self.layout.temporary(order.workspace_bytes()));
                extra = Some(workspace);
                Step::Sort { buffers: sort.clone(), order, workspace }
            }
            plan::Step::Kernel(step) => {
                let kernel = CompiledKernel::new(step, self.plan, self.kernels, self.cores)?;
                let scratch = *extra.insert(BufferId(self.layout.temporary(kernel.scratch_bytes)));
                self.compiled.push(kernel);
                Step::Kernel { position: self.compiled.len() - 1, scratch }
            }
            plan::Step::Repeat(plan::Repeat { running, body }) => {
                self.layout.placer.begin_loop();
                let body = self.steps(body)?;
                self.layout.placer.step([running.0]);
                self.layout.placer.end_loop();
                return Ok(Step::Repeat { running: *running, body });
            }
        };
        let used = planned.reads().into_iter().chain(planned.writes()).chain(extra);
        self.layout.placer.step(used.map(|buffer| buffer.0));
        let (cost_ns, tasks) = self.cost(&step);
        self.cost.add(cost_ns, tasks.min(self.cores));
        Ok(step)
    }

    /// The time on one core, and how many can share it.
    fn cost(&self, step: &Step) -> (f64, usize) {
        let elements = |buffer: BufferId| self.buffers[buffer.0].elements as f64;
        match step {
            Step::Nest(nest) => (nest.cost_ns, nest.tasks()),
            Step::Product(product) => (product.cost_ns, product.tasks()),
            Step::Scan(scan) => (scan::ELEMENT_NS * elements(scan.source), 1),
            Step::Sort { order, .. } => (order.cost_ns(), (order.cost_ns() / TASK_NS) as usize),
            Step::Scatter(scatter) => (scatter::UPDATE_NS * elements(scatter.updates), 1),
            Step::Kernel { position, .. } => (self.compiled[*position].cost.alone_ns, self.cores),
            Step::Repeat { .. } => unreachable!("its body has been counted"),
        }
    }
}

/// A run, and where in it each of the plan's buffers lies.
#[derive(Clone, Copy)]
struct Buffers<'a> {
    run: &'a Run<'a>,
    places: &'a [Place],
}

impl Buffers<'_> {
    #[inline]
    fn span(self, buffer: BufferId) -> Span {
        self.run.at(self.places[buffer.0])
    }
}

struct Vectorized {
    steps: Vec<Step>,
    buffers: Vec<Buffer>,
    places: Vec<Place>,
    compiled: Vec<CompiledKernel>,
}

impl Executable for Vectorized {
    fn preparation(&self) -> Duration {
        self.compiled.iter().map(|kernel| kernel.executable.preparation()).sum()
    }

    fn build(&self) -> wavegate_device::Result<()> {
        self.compiled.iter().try_for_each(|kernel| kernel.executable.build())
    }

    fn run(&self, run: &Run) -> Outcome {
        let buffers = Buffers { run, places: &self.places };
        self.steps
            .iter()
            .try_for_each(|step| run.timed(step.label(), || self.perform(buffers, step)))
    }
}

impl Vectorized {
    fn perform(&self, buffers: Buffers, step: &Step) -> Outcome {
        let (run, span) = (buffers.run, |buffer: &BufferId| buffers.span(*buffer));
        match step {
            Step::Nest(nest) => nest.run(buffers),
            Step::Product(product) => product.run(buffers),
            Step::Scan(plan::Scan { lines, source, sums }) => {
                scan::scan(run, self.buffers[source.0].dtype, *lines, span(source), span(sums))
            }
            Step::Sort {
                buffers: plan::Sort { source, values, origins, .. },
                order,
                workspace,
            } => {
                let [source, values, origins, workspace] =
                    [source, values, origins, workspace].map(span);
                Sort { order: *order, source, values, origins, workspace }.run(run)
            }
            Step::Scatter(plan::Scatter { target, positions, updates, combine, .. }) => {
                let Buffer { dtype, elements: target_elements, .. } = self.buffers[target.0];
                let update_count = self.buffers[updates.0].elements;
                let [target, positions, updates] = [target, positions, updates].map(span);
                Scatter {
                    dtype,
                    target,
                    target_elements,
                    positions,
                    updates,
                    update_count,
                    combine: *combine,
                }
                .run(run)
            }
            Step::Kernel { position, scratch } => self.compiled[*position].run(buffers, *scratch),
            Step::Repeat { running, body } => run.repeat(self.places[running.0], || {
                body.iter().try_for_each(|step| self.perform(buffers, step))
            }),
        }
    }
}

impl Step {
    fn label(&self) -> &'static str {
        match self {
            Self::Nest(nest) => nest.label(),
            Self::Product(product) => product.label(),
            Self::Scan(_) => "scan",
            Self::Sort { .. } => "sort",
            Self::Scatter(_) => "scatter",
            Self::Repeat { .. } => "repeat",
            Self::Kernel { .. } => "kernel",
        }
    }
}
