use wavegate_wave::arithmetic::Number;
use wavegate_wave::program::Combine;
use wavegate_wave::{Dtype, with_number};

use crate::run::{Outcome, Run, TASK_ELEMENTS, split};
use crate::span::Span;

pub const UPDATE_NS: f64 = 2.0;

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
        with_number!(self.dtype, A => match self.combine {
            None => self.run_as(run, |_, update: A| update),
            Some(Combine::Add) => self.run_as(run, A::plus),
            Some(Combine::Mul) => self.run_as(run, A::times),
            Some(Combine::Max) => self.run_as(run, <A as Number>::maximum),
            Some(Combine::Min) => self.run_as(run, <A as Number>::minimum),
        })
    }

    fn run_as<A: Number>(&self, run: &Run, combine: impl Fn(A, A) -> A) -> Outcome {
        // SAFETY: the buffers differ, and this thread is alone in the step.
        let (target, positions, updates) = unsafe {
            (
                self.target.write::<A>(0..self.target_elements),
                self.positions.read::<i64>(0..self.update_count),
                self.updates.read::<A>(0..self.update_count),
            )
        };
        for part in split(0..self.update_count, TASK_ELEMENTS) {
            run.check()?;
            for (&position, &update) in positions[part.clone()].iter().zip(&updates[part]) {
                // A negative position is past the end too.
                if let Some(held) = target.get_mut(position as usize) {
                    *held = combine(*held, update);
                }
            }
        }
        Ok(())
    }
}
