//! The waiting nodes that run together as one wave, and which of their results are stored.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use wavegate_wave::{Result, TensorType, limits};

use super::text::{Name, Text, Written};
use super::{Node, State, Value, Waiting};
use crate::broker::Tensor;
use crate::job::host::Handle;

/// A wave that computes some values.
pub struct Draft {
    /// Each comes after those that it uses.
    steps: Vec<Step>,
    places: HashMap<usize, usize>,
}

/// The nodes that a launched wave stores.
pub struct Running(SmallVec<[Arc<Node>; 2]>);

struct Step {
    node: Arc<Node>,
    waiting: Arc<Waiting>,
    /// By later steps.
    uses: usize,
    /// One of them has not run before.
    feeds_new_work: bool,
    is_wanted: bool,
    is_stored: bool,
}

impl Draft {
    /// `None` if all have been computed. It is an error if one depends on a spoilt node.
    pub fn of(wanted: &[Value]) -> Result<Option<Self>> {
        let mut draft = Self { steps: Vec::new(), places: HashMap::default() };
        for value in wanted {
            if let Value::Output(node, _) = value
                && let Some(place) = draft.visit(node)?
            {
                draft.steps[place].is_wanted = true;
            }
        }
        draft.steps.iter_mut().for_each(|step| step.is_stored = step.is_worth_storing());
        Ok((!draft.steps.is_empty()).then_some(draft))
    }

    /// Without end if it cannot be computed, so that a chain from a spoilt node ends in its error.
    pub(super) fn count_nodes(value: &Value) -> usize {
        let count = |draft: Option<Self>| draft.map_or(0, |draft| draft.steps.len());
        Self::of(std::slice::from_ref(value)).map_or(usize::MAX, count)
    }

    fn place(&self, node: &Arc<Node>) -> Option<usize> {
        self.places.get(&Arc::as_ptr(node).addr()).copied()
    }

    fn visit(&mut self, node: &Arc<Node>) -> Result<Option<usize>> {
        if let Some(place) = self.place(node) {
            return Ok(Some(place));
        }
        let Some(waiting) = node.waiting()? else { return Ok(None) };
        for operand in waiting.recipe.nodes() {
            if let Some(place) = self.visit(operand)? {
                self.steps[place].uses += 1;
                self.steps[place].feeds_new_work |= !node.has_run.load(Relaxed);
            }
        }
        let (place, node) = (self.steps.len(), node.clone());
        self.places.insert(Arc::as_ptr(&node).addr(), place);
        let (uses, feeds_new_work, is_wanted, is_stored) = Default::default();
        self.steps.push(Step { node, waiting, uses, feeds_new_work, is_wanted, is_stored });
        Ok(Some(place))
    }

    fn place_of(&self, value: &Value) -> Option<(usize, usize)> {
        let Value::Output(node, index) = value else { return None };
        Some((self.place(node)?, *index))
    }

    /// The inputs on a device to which nothing refers but steps that will never run again.
    pub fn given_up(&self) -> Vec<Arc<Tensor>> {
        let (mut may_run_again, mut last_uses) =
            (HashSet::default(), HashMap::<_, Vec<_>>::default());
        for (place, step) in self.steps.iter().enumerate().rev() {
            let lives = !step.is_stored && (step.is_held() || may_run_again.contains(&place));
            for value in step.waiting.recipe.values() {
                match self.place_of(value) {
                    Some((source, _)) if lives => _ = may_run_again.insert(source),
                    None if !lives && value.is_on_device() => {
                        last_uses.entry(value.identity().0).or_default().push(value);
                    }
                    _ => {}
                }
            }
        }
        let all_uses = last_uses.into_values().filter(|uses| uses.len() == uses[0].identity().1);
        // A node's tensor may have been passed on. Its own reference is one, and this is another.
        let tensor = |value: &Value| {
            let tensor = value.handle()?.tensor;
            (matches!(value, Value::Ready(_)) || Arc::strong_count(&tensor) == 2).then_some(tensor)
        };
        all_uses.flatten().filter_map(tensor).collect()
    }

    pub fn write(&self) -> Written<Arc<Tensor>> {
        let (mut text, mut inputs, mut numbers) = (Text::new(), Vec::new(), HashMap::default());
        let mut name = |value: &Value| {
            if let Some((place, index)) = self.place_of(value) {
                return Name::Output(place, index);
            }
            let tensor = value.handle().expect("all that waits is a step").tensor;
            Name::Input(*numbers.entry(Arc::as_ptr(&tensor).addr()).or_insert_with(|| {
                inputs.push(tensor);
                inputs.len() - 1
            }))
        };
        for (place, step) in self.steps.iter().enumerate() {
            text.add(place, &step.waiting.recipe, step.is_stored, &mut name);
        }
        Written { json: text.finish(), inputs }
    }

    /// If it has more inputs or outputs than a wave may, what to compute ahead of the rest.
    pub fn first_part(&self, inputs: usize) -> Option<Vec<Value>> {
        let stored = self.steps.iter().filter(|step| step.is_stored);
        if inputs.max(stored.map(|step| step.node.types.len()).sum()) <= limits::WAVE_PORTS {
            return None;
        }
        // No one step has too many, so the part has at least one, and it leaves at least one.
        let mut ports = 0;
        let end = self.steps.iter().position(|step| {
            ports += step.waiting.recipe.values().count().max(step.node.types.len());
            ports > limits::WAVE_PORTS
        })?;
        let (part, rest) = self.steps.split_at(end);
        let wanted = part.iter().filter(|step| step.is_wanted).map(|step| &step.node);
        let used = rest.iter().flat_map(|step| step.waiting.recipe.nodes());
        let used = used.filter(|node| self.place(node).is_some_and(|place| place < end));
        Some(wanted.chain(used).map(|node| Value::Output(node.clone(), 0)).collect())
    }

    /// The names of the outputs that `is_chosen` picks, by whether they were wanted and by type.
    pub fn outputs(&self, is_chosen: impl Fn(bool, &TensorType) -> bool) -> HashSet<String> {
        let stored = self.steps.iter().enumerate().filter(|(_, step)| step.is_stored);
        let outputs = stored.flat_map(|(place, step)| {
            step.node.types.iter().enumerate().map(move |(index, ty)| (place, step, index, ty))
        });
        let chosen = outputs.filter(|(_, step, _, ty)| is_chosen(step.is_wanted, ty));
        chosen.map(|(place, _, index, _)| Name::Output(place, index).to_string()).collect()
    }

    /// Once its wave has been launched, for good: the steps that it stores give up their recipes.
    pub fn run(self) -> Running {
        let mut stored = SmallVec::new();
        for Step { node, is_stored, .. } in self.steps {
            node.has_run.store(true, Relaxed);
            if is_stored {
                node.depth.store(0, Relaxed);
                *node.state.lock() = State::Running;
                stored.push(node);
            }
        }
        Running(stored)
    }
}

impl Running {
    /// The outputs of a whole wave. Each has a node of its own, so that it can be given up alone.
    pub fn of(types: &[TensorType]) -> (Self, Vec<Value>) {
        let node = |ty: &TensorType| Node::new([ty.clone()].into(), 0, State::Running, 0);
        let nodes = SmallVec::from_iter(types.iter().map(node));
        let outputs = nodes.iter().map(|node| Value::Output(Arc::clone(node), 0)).collect();
        (Self(nodes), outputs)
    }

    /// Takes the wave's outputs in their order, or the error that they keep.
    pub fn finish(self, mut outputs: Result<impl Iterator<Item = Handle>>) {
        for node in self.0 {
            *node.state.lock() = match &mut outputs {
                Ok(outputs) => State::Stored(outputs.take(node.types.len()).collect()),
                Err(error) => State::Spoilt(error.clone()),
            };
        }
    }
}

impl Step {
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.node) > self.uses + 1
    }

    /// A handle alone is no reason, since many languages give theirs up late, and storing a step
    /// keeps it from being fused. But one that is needed again is not computed a third time.
    fn is_worth_storing(&self) -> bool {
        self.is_wanted
            || self.node.consumers.load(Relaxed) > self.uses
            || (self.is_held() || self.feeds_new_work) && self.node.has_run.load(Relaxed)
    }
}
