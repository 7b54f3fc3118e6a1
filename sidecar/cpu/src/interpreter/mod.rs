//! `shared-runtime`: every primitive by its definition, an element at a time, into a buffer of
//! its own. It uses nothing of fusion, so the other candidates can be checked against it.

mod arrange;
mod evaluate;

use wavegate_compiler::schedule::Place;
use wavegate_wave::program::{Prim, Program, Value};

use self::arrange::Action;
use crate::layout::Laid;
use crate::route::{Draft, Executable};
use crate::run::{Outcome, Run, TASK_ELEMENTS};
use crate::span::Span;

pub fn draft(program: &Program) -> Draft {
    let arrange::Arrangement { actions, buffers, laid, cost } = arrange::arrange(program);
    let interpreter =
        Interpreter { program: program.clone(), actions, buffers, places: laid.places };
    let executable = Box::new(interpreter);
    let Laid { literals, scratch_bytes, workspace_bytes, .. } = laid;
    Draft { executable, literals, scratch_bytes, workspace_bytes, cost }
}

struct Interpreter {
    program: Program,
    actions: Vec<Action>,
    /// For each node, the buffer with its elements.
    buffers: Vec<usize>,
    places: Vec<Place>,
}

impl Executable for Interpreter {
    fn products(&self) -> Vec<Vec<Value>> {
        fn stored(action: &Action) -> Vec<Value> {
            match action {
                Action::Evaluate { value, .. } => vec![*value],
                Action::Copy { .. } => Vec::new(),
                Action::Repeat { body, .. } => body.iter().flat_map(stored).collect(),
            }
        }
        self.actions.iter().map(stored).collect()
    }

    fn run(&self, run: &Run) -> Outcome {
        self.actions
            .iter()
            .try_for_each(|action| run.timed(self.label(action), || self.perform(run, action)))
    }
}

impl Interpreter {
    fn perform(&self, run: &Run, action: &Action) -> Outcome {
        match *action {
            Action::Evaluate { value, extra } => {
                self.evaluate(run, value, extra.map(|buffer| run.at(self.places[buffer])))
            }
            Action::Copy { from, to, bytes } => {
                copy(run, run.at(self.places[from]), run.at(self.places[to]), bytes)
            }
            Action::Repeat { turn, max_turns, go_on, ref body } => {
                let (counter, go_on) = (self.tensor(run, turn), run.at(self.places[go_on]));
                let mut turns = 0;
                counter.set_bits(0, turns);
                while i128::from(turns) < self.tensor(run, max_turns).get(0).to_i128() {
                    body.iter().try_for_each(|action| self.perform(run, action))?;
                    turns += 1;
                    counter.set_bits(0, turns);
                    // SAFETY: no action is in progress.
                    if unsafe { go_on.read::<u8>(0..1) } == [0] {
                        break;
                    }
                }
                Ok(())
            }
        }
    }

    fn span(&self, run: &Run, value: Value) -> Span {
        run.at(self.places[self.buffers[value.index()]])
    }

    fn label(&self, action: &Action) -> &'static str {
        match action {
            Action::Copy { .. } => "copy",
            Action::Repeat { .. } => "repeat",
            Action::Evaluate { value, .. } => match self.program.node(*value).prim {
                Prim::View { .. } | Prim::Gather { .. } => "gather",
                Prim::Reduce { .. } => "reduce",
                Prim::Scan { .. } => "scan",
                Prim::Scatter { .. } => "scatter",
                Prim::MatMul { .. } => "matmul",
                Prim::Sort { .. } => "sort",
                _ => "map",
            },
        }
    }
}

fn copy(run: &Run, from: Span, to: Span, bytes: usize) -> Outcome {
    run.pieces(bytes, 32 * TASK_ELEMENTS, &|range| {
        // SAFETY: the buffers differ, and the pieces do not meet.
        unsafe { to.write::<u8>(range.clone()).copy_from_slice(from.read(range)) };
        Ok(())
    })
}
