//! Turns a plan's steps into kernels and the commands that launch them.
//!
//! Extents, strides and most constants are arguments. A kernel's text depends only on a step's
//! terms and on a few coarse choices, such as how many work-items share a row, so a wave needs a
//! bounded number of kernels however many shapes it meets.

mod command;
mod coverage;
mod fourier;
mod matmul;
mod merge_sort;
mod nest;
mod overlap;
mod place;
pub mod products;
mod ready;
mod rounds;
mod scan;
mod scatter;
mod scheduler;
mod shader;
mod sort;
mod spread;
mod steps;
mod team;
mod terms;
mod winograd;

pub use command::{
    Base, Command, Dense, Launch, LibraryConv, LibraryMatMul, Matrix, NativeLaunch, Place, Repeat,
    Schedule, Work,
};
pub use ready::ready_built;

use crate::plan::Plan;
use crate::target::Target;

/// Where a schedule's kernels come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// From [`ready_built`], for a plan that is not fused.
    ReadyBuilt,
    /// Written for this plan.
    Generated,
}

/// The commands that run a plan, or why the target cannot run it.
pub fn schedule(plan: &Plan, target: &Target, tier: Tier) -> Result<Schedule, String> {
    let mut scheduler = scheduler::Scheduler::new(plan, target, tier);
    scheduler.steps(&plan.steps);
    scheduler.finish()
}
