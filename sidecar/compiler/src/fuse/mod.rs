//! Groups a program's primitives into steps.
//!
//! `graph` removes repeated nodes, `storage` chooses the values that get a buffer, `lower` writes
//! a step for each with all else computed in place, and `merge` joins steps that visit the same
//! points. Each takes time in proportion to the program, and recurses to a bounded depth.

pub mod axes;
mod buffers;
mod expression;
mod graph;
mod lower;
mod merge;
mod overwrites;
mod regions;
mod storage;
mod terms;

use wavegate_wave::program::Program;

use self::graph::Keeps;
pub use self::regions::regions;
pub use self::terms::{prune, renumber};
use crate::plan::{Buffer, Plan, Role, Step};

/// The most terms in one nest.
pub const NEST_TERMS: usize = 256;
/// The most buffers that one nest loads and stores.
pub const NEST_BUFFERS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// If false, each nest has one store and is one primitive over strided loads: a map, a
    /// reduction, a gather or a copy. A matmul's epilogue then only stores the product.
    pub fused: bool,
    /// Whether a convolution stays a step of its own, for a library, or is expanded.
    pub keep_conv: bool,
}

pub fn plan(program: &Program, options: &Options) -> Plan {
    plan_keeping(program, options.fused, &|_, _| options.keep_conv)
}

/// For generated kernels whose work-items cooperate, which can make a Fourier transform whole.
pub fn plan_for_workgroups(program: &Program, &Options { fused, keep_conv }: &Options) -> Plan {
    plan_with(program, fused, Keeps { convolution: &|_, _| keep_conv, transforms: fused })
}

/// Keeps the convolutions that `keeps` accepts, given the shape of their weights and their groups.
pub fn plan_keeping(
    program: &Program,
    fused: bool,
    keeps: &dyn Fn(&[usize], usize) -> bool,
) -> Plan {
    plan_with(program, fused, Keeps { convolution: keeps, transforms: false })
}

fn plan_with(program: &Program, fused: bool, keeps: Keeps) -> Plan {
    let graph = graph::Graph::new(program, keeps);
    let storage = storage::Storage::new(&graph, fused);
    let overwrites = overwrites::find(&graph, fused);
    let buffers = buffers::Buffers::new(&graph, storage, &overwrites);
    let (mut buffers, mut steps) = lower::lower(buffers);
    if fused {
        steps = merge::merge(&buffers, steps);
    }
    coalesce_batches(&mut steps);
    empty_unused(&mut buffers, &steps);
    Plan { buffers, steps, fast_math: program.fast_math }
}

fn coalesce_batches(steps: &mut [Step]) {
    for step in steps {
        match step {
            Step::MatMul(matmul) => axes::coalesce_batch(matmul),
            Step::Repeat(repeat) => coalesce_batches(&mut repeat.body),
            _ => {}
        }
    }
}

fn empty_unused(buffers: &mut [Buffer], steps: &[Step]) {
    let mut written = vec![false; buffers.len()];
    steps.iter().flat_map(Step::writes).for_each(|buffer| written[buffer.0] = true);
    for (buffer, written) in buffers.iter_mut().zip(written) {
        if !written && matches!(buffer.role, Role::Temporary) {
            buffer.elements = 0;
        }
    }
}
