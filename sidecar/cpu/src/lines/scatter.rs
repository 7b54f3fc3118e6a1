use wavegate_wave::arithmetic::Number;
use wavegate_wave::program::Combine;
use wavegate_wave::{Dtype, with_number};

use crate::run::{Outcome, Run};
use crate::span::Span;

pub const UPDATE_NS: f64 = 5.0;

/// Three different buffers.
pub struct Scatter {
    pub dtype: Dtype,
    pub target: Span,
    pub target_elements: usize,
    pub positions: Span,
    pub updates: Span,
    pub update_count: usize,
    pub combine: Option<Combine>,
}

impl Scatter {
    /// Makes the updates one after another, so that the same bits come out each time.
    pub fn run(&self, run: &Run) -> Outcome {
        with_number!(self.dtype, A => self.run_as::<A>(run))
    }

    fn run_as<A: Number>(&self, run: &Run) -> Outcome {
        // SAFETY: the buffers differ, and this thread is alone in the step.
        let (target, positions, updates) = unsafe {
            (
                self.target.write::<A>(0..self.target_elements),
                self.positions.read::<i64>(0..self.update_count),
                self.updates.read::<A>(0..self.update_count),
            )
        };
        for (&position, &update) in positions.iter().zip(updates) {
            run.check()?;
            let Some(held) = usize::try_from(position).ok().and_then(|at| target.get_mut(at))
            else {
                continue;
            };
            *held = match self.combine {
                None => update,
                Some(Combine::Add) => held.plus(update),
                Some(Combine::Mul) => held.times(update),
                Some(Combine::Max) => held.maximum(update),
                Some(Combine::Min) => held.minimum(update),
            };
        }
        Ok(())
    }
}
