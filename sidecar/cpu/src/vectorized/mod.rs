//! `vectorized-native-cpu` and `cpu-library`: a fused plan's steps on all cores, with the widest
//! SIMD that the CPU has. The two differ in who multiplies matrices.

mod absorb;
mod attention;
mod draft;
mod kernel;
mod nest;
mod product;
mod strided;
mod window;

use std::time::Duration;

use wavegate_compiler::plan::{self, Buffer, BufferId};
use wavegate_compiler::schedule::Place;
use wavegate_wave::program::Value;

use self::attention::Attention;
pub use self::draft::{draft, suits_library};
use self::kernel::CompiledKernel;
use self::nest::TiledNest;
use self::product::Product;
pub use self::product::Products;
use self::window::Window;
use crate::lines::scan;
use crate::lines::scatter::Scatter;
use crate::lines::sort::{Order, Sort};
use crate::lines::top::Top;
use crate::route::Executable;
use crate::run::{Outcome, Run};
use crate::span::Span;

enum Step {
    Nest {
        nest: TiledNest,
        parts: BufferId,
    },
    Window(Box<dyn Window>),
    Product(Box<Product>),
    Attention(Box<Attention>),
    /// A product whose elements go straight to a top-k, with the buffers of its results.
    Best {
        product: Box<Product>,
        order: Order,
        results: [BufferId; 2],
    },
    Scan(plan::Scan),
    Sort {
        buffers: plan::Sort,
        order: Order,
        entries: BufferId,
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

/// A run, and where in it each of the plan's buffers lies.
#[derive(Clone, Copy)]
pub struct Buffers<'a> {
    run: &'a Run<'a>,
    places: &'a [Place],
    /// Buffers of which a worker has only the part that it is working on.
    parts: &'a [(BufferId, Span)],
}

impl Buffers<'_> {
    #[inline(always)]
    fn span(self, buffer: BufferId) -> Span {
        match self.parts.iter().find(|(whole, _)| *whole == buffer) {
            Some(&(_, part)) => part,
            None => self.run.at(self.places[buffer.0]),
        }
    }
}

struct Vectorized {
    steps: Vec<Step>,
    buffers: Vec<Buffer>,
    places: Vec<Place>,
    compiled: Vec<CompiledKernel>,
    stored: Vec<Vec<Value>>,
}

impl Executable for Vectorized {
    fn products(&self) -> Vec<Vec<Value>> {
        self.stored.clone()
    }

    fn preparation(&self) -> Duration {
        self.compiled.iter().map(|kernel| kernel.executable.preparation()).sum()
    }

    fn build(&self) -> wavegate_device::Result<()> {
        self.compiled.iter().try_for_each(|kernel| kernel.executable.build())
    }

    fn run(&self, run: &Run) -> Outcome {
        let buffers = Buffers { run, places: &self.places, parts: &[] };
        self.steps
            .iter()
            .try_for_each(|step| run.timed(step.label(), || self.perform(buffers, step)))
    }
}

impl Vectorized {
    fn perform(&self, buffers: Buffers, step: &Step) -> Outcome {
        let (run, span) = (buffers.run, |buffer: &BufferId| buffers.span(*buffer));
        match step {
            Step::Nest { nest, parts } => nest.run(buffers, span(parts)),
            Step::Window(window) => window.run(buffers),
            Step::Product(product) => product.run(buffers, None),
            Step::Attention(attention) => attention.run(buffers),
            Step::Best { product, order, results } => {
                Top::select(run, *order, results.each_ref().map(span), |top| {
                    product.run(buffers, Some(top))
                })
            }
            Step::Scan(plan::Scan { lines, source, sums }) => {
                scan::scan(run, self.buffers[source.0].dtype, *lines, span(source), span(sums))
            }
            Step::Sort { buffers: plan::Sort { source, values, origins, .. }, order, entries } => {
                let [source, values, origins, entries] =
                    [source, values, origins, entries].map(span);
                Sort { order: *order, source, values, origins, entries }.run(run)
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
    fn workspace_bytes(&self) -> usize {
        match self {
            Self::Nest { nest, .. } => nest.workspace_bytes(),
            Self::Window(window) => window.workspace_bytes(),
            Self::Product(product) | Self::Best { product, .. } => product.workspace_bytes(),
            Self::Attention(attention) => attention.workspace_bytes(),
            Self::Sort { order, .. } => order.workspace_bytes(),
            Self::Scan(_) | Self::Scatter(_) | Self::Repeat { .. } | Self::Kernel { .. } => 0,
        }
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Nest { nest, .. } => nest.label(),
            Self::Window(_) => "window",
            Self::Best { .. } => "matmul top",
            Self::Product(product) => product.label(),
            Self::Attention(_) => "attention",
            Self::Scan(_) => "scan",
            Self::Sort { .. } => "sort",
            Self::Scatter(_) => "scatter",
            Self::Repeat { .. } => "repeat",
            Self::Kernel { .. } => "kernel",
        }
    }
}
