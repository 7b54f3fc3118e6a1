//! Chooses the code for each of a plan's steps, or for a few neighbours together, and counts the
//! memory and the time that they need.

use std::collections::HashMap;
use std::sync::Arc;

use wavegate_compiler::fuse;
use wavegate_compiler::plan::{self, Buffer, BufferId, Plan, Role};
use wavegate_compiler::schedule::{Base, products};

use super::kernel::CompiledKernel;
use super::nest::{TiledNest, Walk};
use super::product::{Product, Products};
use super::window::{self, Padding};
use super::{Step, Vectorized, absorb, attention};
use crate::layout::Layout;
use crate::lines::sort::Order;
use crate::lines::{scan, scatter};
use crate::native::Kernels;
use crate::route::{Cost, Crew, Draft};
use crate::run::{LEAST_TASK_NS, TASK_NS};

pub fn draft(
    plan: &Plan,
    products: Products,
    kernels: &Arc<Kernels>,
    crew: Crew,
) -> Result<Draft, String> {
    let mut layout = Layout::default();
    for Buffer { role, dtype, elements, .. } in &plan.buffers {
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
        reads: plan.reads(),
        products,
        kernels,
        cores: crew.cores,
        layout,
        cost: Cost::default(),
        compiled: Vec::new(),
        stored: products::Products::new(&plan.buffers),
    };
    let mut steps = drafter.steps(&plan.steps)?;
    drafter.share(&mut steps, crew.workers(drafter.cost));
    let laid = drafter.layout.finish();
    let executable = Box::new(Vectorized {
        steps,
        buffers: plan.buffers.clone(),
        places: laid.places,
        compiled: drafter.compiled,
        stored: drafter.stored.finish(),
    });
    Ok(Draft {
        executable,
        literals: laid.literals,
        scratch_bytes: laid.scratch_bytes,
        workspace_bytes: laid.workspace_bytes,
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

struct Drafter<'a> {
    plan: &'a Plan,
    kernels: &'a Arc<Kernels>,
    compiled: Vec<CompiledKernel>,
    stored: products::Products,
    buffers: &'a [Buffer],
    reads: Vec<usize>,
    products: Products,
    cores: usize,
    layout: Layout,
    cost: Cost,
}

impl Drafter<'_> {
    fn steps(&mut self, planned: &[plan::Step]) -> Result<Vec<Step>, String> {
        let (planned, paddings) = window::take_paddings(planned, self.buffers, &self.reads);
        self.padded_steps(&planned, &paddings)
    }

    /// These steps are right only together with the `paddings` that were taken from them.
    fn padded_steps(
        &mut self,
        mut planned: &[plan::Step],
        paddings: &HashMap<BufferId, Padding>,
    ) -> Result<Vec<Step>, String> {
        let mut steps = Vec::new();
        while let (all, Some(first)) = (planned, planned.split_off_first()) {
            match (first, planned) {
                _ if let Some(found) =
                    attention::find(all, self.buffers, &self.reads, self.products) =>
                {
                    steps.extend(self.padded_steps(found.between, paddings)?);
                    let step = Step::Attention(found.attention.into());
                    steps.push(self.account(step, found.used.into_iter()));
                    planned = found.rest;
                }
                (plan::Step::Nest(nest), _)
                    if let Some(padding) = nest.loads().find_map(|it| paddings.get(&it.buffer)) =>
                {
                    let window = window::of(nest, Some(padding)).expect("it has taken the padding");
                    let read = first.reads().into_iter().filter(|it| !paddings.contains_key(it));
                    let used = read.chain([padding.source]).chain(first.writes());
                    steps.push(self.account(Step::Window(window), used));
                }
                (plan::Step::Nest(nest), _) => {
                    for region in fuse::regions(nest) {
                        steps.push(self.step(&plan::Step::Nest(region), first)?);
                    }
                }
                (plan::Step::MatMul(matmul), [plan::Step::Sort(sort), rest @ ..])
                    if self.only_feeds(&matmul.epilogue, sort) =>
                {
                    let mut product = Product::of_matrices(matmul, self.buffers, self.products);
                    product.divert();
                    let (order, results) = (self.order(sort), [sort.values, sort.origins]);
                    let step = Step::Best { product: product.into(), order, results };
                    steps.push(self.account(step, first.reads().into_iter().chain(results)));
                    planned = rest;
                }
                (plan::Step::Conv(conv), [map @ plan::Step::Nest(nest), rest @ ..])
                    if let Some((epilogue, others)) =
                        absorb::map_after(conv, nest, self.buffers, &self.reads) =>
                {
                    let product =
                        Product::of_patches(conv, Some(epilogue), self.buffers, self.products);
                    let used = [first.reads(), map.reads(), map.writes()].concat();
                    let used = used.into_iter().filter(|&buffer| buffer != conv.output.0);
                    steps.push(self.account(Step::Product(product.into()), used));
                    for region in others.into_iter().map(plan::Step::Nest) {
                        steps.push(self.step(&region, &region)?);
                    }
                    planned = rest;
                }
                _ => steps.push(self.step(first, first)?),
            }
        }
        Ok(steps)
    }

    /// Whether an epilogue writes nothing but, in order, what a top-k alone reads.
    fn only_feeds(&self, epilogue: &plan::Nest, sort: &plan::Sort) -> bool {
        let [plan::Store { to, .. }] = &epilogue.stores[..] else { return false };
        to.buffer == sort.source
            && Walk::dense_start(&to.index, &epilogue.rows) == Some(0)
            && self.reads[sort.source.0] == 1
            && matches!(self.buffers[sort.source.0].role, Role::Temporary)
            && self.order(sort).is_selection()
    }

    fn order(&self, &plan::Sort { lines, keep, descending, source, .. }: &plan::Sort) -> Order {
        Order { dtype: self.buffers[source.0].dtype, lines, keep, descending }
    }

    /// `planned` is all of `whole`, or a region of it.
    fn step(&mut self, planned: &plan::Step, whole: &plan::Step) -> Result<Step, String> {
        let mut extra = None;
        let step = match planned {
            plan::Step::Nest(nest) if let Some(window) = window::of(nest, None) => {
                Step::Window(window)
            }
            plan::Step::Nest(nest) if let Some(turn) = Product::of_transpose(nest) => {
                Step::Product(turn.into())
            }
            plan::Step::Nest(nest) => {
                let nest = TiledNest::new(nest);
                let parts = *extra.insert(BufferId(self.layout.temporary(nest.parts_bytes())));
                Step::Nest { nest, parts }
            }
            plan::Step::MatMul(matmul) => {
                Step::Product(Product::of_matrices(matmul, self.buffers, self.products).into())
            }
            plan::Step::Conv(conv) => {
                Step::Product(Product::of_patches(conv, None, self.buffers, self.products).into())
            }
            plan::Step::Fourier(_) => unreachable!("it is planned only for workgroups"),
            plan::Step::Scan(scan) => Step::Scan(scan.clone()),
            plan::Step::Scatter(scatter) => Step::Scatter(scatter.clone()),
            plan::Step::Sort(sort) => {
                let order = self.order(sort);
                let entries = *extra.insert(BufferId(self.layout.temporary(order.entries_bytes())));
                Step::Sort { buffers: sort.clone(), order, entries }
            }
            plan::Step::Kernel(step) => {
                let kernel = CompiledKernel::new(step, self.plan, self.kernels, self.cores)?;
                let scratch = *extra.insert(BufferId(self.layout.temporary(kernel.scratch_bytes)));
                self.layout.workspace(kernel.workspace_bytes);
                self.compiled.push(kernel);
                Step::Kernel { position: self.compiled.len() - 1, scratch }
            }
            plan::Step::Repeat(plan::Repeat { running, body }) => {
                self.layout.placer.begin_loop();
                let first = self.stored.count();
                let body = self.steps(body)?;
                self.stored.join(first);
                self.layout.placer.step([running.0]);
                self.layout.placer.end_loop();
                return Ok(Step::Repeat { running: *running, body });
            }
        };
        Ok(self.account(step, whole.reads().into_iter().chain(whole.writes()).chain(extra)))
    }

    /// Counts the memory and the time that a step needs.
    fn account(&mut self, step: Step, used: impl Iterator<Item = BufferId>) -> Step {
        let used = Vec::from_iter(used);
        self.stored.kernel(&used);
        self.layout.placer.step(used.iter().map(|buffer| buffer.0));
        let (cost_ns, tasks) = self.cost(&step);
        self.cost.add(cost_ns, tasks.min(self.cores).min((cost_ns / LEAST_TASK_NS) as usize));
        step
    }

    /// Fits the steps to the workers that their whole cost has earned.
    fn share(&mut self, steps: &mut [Step], workers: usize) {
        for step in steps {
            match step {
                Step::Product(product) | Step::Best { product, .. } => product.share(workers),
                Step::Attention(attention) => attention.share(workers),
                Step::Repeat { body, .. } => self.share(body, workers),
                _ => {}
            }
            self.layout.workspace(step.workspace_bytes());
        }
    }

    /// The time on one core, and how many can share it.
    fn cost(&self, step: &Step) -> (f64, usize) {
        let elements = |buffer: BufferId| self.buffers[buffer.0].elements as f64;
        match step {
            Step::Nest { nest, .. } => (nest.cost_ns, nest.pieces()),
            Step::Window(window) => (window.cost_ns(), window.pieces()),
            Step::Best { product, order, .. } => {
                (product.cost_ns + order.cost_ns(), product.pieces())
            }
            Step::Product(product) => (product.cost_ns, product.pieces()),
            Step::Attention(attention) => (attention.cost_ns(), attention.pieces()),
            Step::Scan(scan) => (scan::ELEMENT_NS * elements(scan.source), 1),
            Step::Sort { order, .. } => (order.cost_ns(), (order.cost_ns() / TASK_NS) as usize),
            Step::Scatter(scatter) => (scatter::UPDATE_NS * elements(scatter.updates), 1),
            Step::Kernel { position, .. } => (self.compiled[*position].cost.alone_ns, self.cores),
            Step::Repeat { .. } => unreachable!("its body has been counted"),
        }
    }
}
