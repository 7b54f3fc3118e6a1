//! Notices a loop that runs one wave on its own outputs, turn after turn. Its next turn can then
//! start as soon as the last has ended, while the guest is still looking at that.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::broker::{ReadyWave, Tensor};
use crate::job::host::Handle;

/// So many turns that were like the one before make a recurrence.
const TURNS: usize = 2;
/// A guest's numbers are new tensors in each turn, so those up to this size are compared by value.
const NUMBERS_BYTES: usize = 256;

type Inputs = SmallVec<[Arc<Tensor>; 2]>;

#[derive(Default)]
pub struct Recurrence {
    last: Option<Turn>,
    like_turns: usize,
}

/// It keeps no large tensor alive, or from being updated in place.
struct Turn {
    wave: Arc<ReadyWave>,
    inputs: SmallVec<[Input; 4]>,
    /// Where they came from, if all were the previous turn's.
    sources: Option<Sources>,
    outputs: SmallVec<[Weak<Tensor>; 2]>,
}

/// With a reference that keeps it, if it is compared by value.
type Input = (Weak<Tensor>, Option<Arc<Tensor>>);
type Sources = SmallVec<[Source; 4]>;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    SameInput,
    Output(usize),
}

impl Recurrence {
    /// Says whether this is the turn that [`Self::note_outputs`] foresaw, if it foresaw one.
    pub fn note_launch(&mut self, wave: &Arc<ReadyWave>, inputs: &[Arc<Tensor>]) -> bool {
        let last = self.last.take().filter(|last| Arc::ptr_eq(&last.wave, wave));
        let sources = last.as_ref().and_then(|last| last.sources_of(inputs));
        let is_like = sources.is_some() && last.is_some_and(|last| last.sources == sources);
        self.like_turns = if is_like { self.like_turns + 1 } else { 0 };
        let keep = |it: &Arc<Tensor>| (Arc::downgrade(it), numbers(it).map(|_| it.clone()));
        let (inputs, outputs) = (inputs.iter().map(keep).collect(), SmallVec::new());
        self.last = Some(Turn { wave: wave.clone(), inputs, sources, outputs });
        is_like
    }

    /// Takes the last turn's outputs, and gives the next turn if that can be foreseen.
    pub fn note_outputs(&mut self, outputs: &[Handle]) -> Option<(Arc<ReadyWave>, Inputs)> {
        let last = self.last.as_mut()?;
        last.outputs = outputs.iter().map(|output| Arc::downgrade(&output.tensor)).collect();
        let sources = last.sources.as_ref().filter(|_| self.like_turns >= TURNS)?;
        let inputs = sources.iter().zip(&last.inputs).map(|(source, (input, _))| match source {
            Source::SameInput => input.upgrade(),
            Source::Output(place) => Some(outputs[*place].tensor.clone()),
        });
        Some((last.wave.clone(), inputs.collect::<Option<_>>()?))
    }
}

impl Turn {
    /// `None` unless at least one is an output of this turn, and the others are as they were.
    fn sources_of(&self, inputs: &[Arc<Tensor>]) -> Option<Sources> {
        let source = |(input, (was, kept)): (&Arc<Tensor>, &Input)| {
            let is_input = |it: &Weak<Tensor>| it.as_ptr() == Arc::as_ptr(input);
            let is_equal =
                |it: &Arc<Tensor>| it.ty() == input.ty() && numbers(it) == numbers(input);
            let output = self.outputs.iter().position(is_input).map(Source::Output);
            output.or_else(|| {
                (is_input(was) || kept.as_ref().is_some_and(is_equal)).then_some(Source::SameInput)
            })
        };
        let sources: Sources =
            inputs.iter().zip(&self.inputs).map(source).collect::<Option<_>>()?;
        sources.iter().any(|&source| source != Source::SameInput).then_some(sources)
    }
}

fn numbers(tensor: &Tensor) -> Option<&[u8]> {
    tensor.staged_bytes().filter(|bytes| bytes.len() <= NUMBERS_BYTES)
}
