//! Writes waiting nodes as a wave. Names follow from the graph's form alone, so the same
//! expression is the same text each time, and finds its wave in the tenant's cache.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use wavegate_wave::json::write_tensor;
use wavegate_wave::{Error, Result, TensorType};

use super::{Node, Operand, Recipe, Value, Waiting};
use crate::broker::Tensor;
use crate::job::host::Handle;

/// A wave that computes some values.
pub struct Draft {
    /// Each comes after those that it uses.
    steps: Vec<Step>,
    places: HashMap<usize, usize>,
}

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

/// A wave's JSON, and its inputs in the order in which it first names them.
pub struct Written<T> {
    pub json: String,
    pub inputs: Vec<(String, T)>,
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

    /// The inputs that only one step refers to, which will have no more need of them.
    pub fn given_up(&self) -> Vec<Arc<Tensor>> {
        let stored = self.steps.iter().filter(|step| step.is_stored);
        let operands = stored.flat_map(|step| &step.waiting.recipe.operands);
        let last_reference = |operand: &Operand| {
            let Operand::Value(value) = operand else { return None };
            let is_shared = matches!(value, Value::Output(node, _) if Arc::strong_count(node) > 1);
            // One reference is the value's, and the other is this one.
            Some(value.handle()?.tensor).filter(|it| !is_shared && Arc::strong_count(it) == 2)
        };
        operands.filter_map(last_reference).collect()
    }

    pub fn write(&self) -> Written<Arc<Tensor>> {
        let (mut text, mut inputs, mut numbers) = (Text::default(), Vec::new(), HashMap::default());
        let mut name = |value: &Value| {
            if let Value::Output(node, index) = value
                && let Some(place) = self.place(node)
            {
                return output_name(place, *index);
            }
            let tensor = value.handle().expect("all that waits is a step").tensor;
            let number = *numbers.entry(Arc::as_ptr(&tensor).addr()).or_insert_with(|| {
                inputs.push((input_name(inputs.len()), tensor));
                inputs.len() - 1
            });
            input_name(number)
        };
        for (place, step) in self.steps.iter().enumerate() {
            text.add(place, &step.waiting.recipe, step.is_stored, &mut name);
        }
        Written { json: text.finish(), inputs }
    }

    /// The names of the outputs that `is_chosen` picks, by whether they were wanted and by type.
    pub fn outputs(&self, is_chosen: impl Fn(bool, &TensorType) -> bool) -> HashSet<String> {
        let stored = self.steps.iter().enumerate().filter(|(_, step)| step.is_stored);
        let outputs = stored.flat_map(|(place, step)| {
            step.node.types.iter().enumerate().map(move |(index, ty)| (place, step, index, ty))
        });
        let chosen = outputs.filter(|(_, step, _, ty)| is_chosen(step.is_wanted, ty));
        chosen.map(|(place, _, index, _)| output_name(place, index)).collect()
    }

    /// Takes the wave's outputs, in their order.
    pub fn finish(self, mut outputs: impl Iterator<Item = Handle>) {
        for Step { node, is_stored, .. } in self.steps {
            match is_stored {
                true => node.store(outputs.by_ref().take(node.types.len()).collect()),
                false => node.has_run.store(true, Relaxed),
            }
        }
    }

    /// After a failure that may have overwritten an input, the steps cannot be tried again.
    pub fn spoil(self, error: Error) -> Error {
        self.steps.iter().filter(|step| step.is_stored).for_each(|step| step.node.spoil(&error));
        error
    }
}

impl Step {
    /// A handle alone is no reason, since many languages give theirs up late, and storing a step
    /// keeps it from being fused. But one that is needed again is not computed a third time.
    fn is_worth_storing(&self) -> bool {
        let is_held = Arc::strong_count(&self.node) > self.uses + 1;
        self.is_wanted
            || self.node.consumers.load(Relaxed) > self.uses
            || (is_held || self.feeds_new_work) && self.node.has_run.load(Relaxed)
    }
}

impl Recipe {
    /// A wave of this node alone, whose contract is the node's.
    pub fn write(&self) -> Written<Value> {
        let (mut text, mut inputs) = (Text::default(), Vec::new());
        text.add(0, self, true, |value| {
            inputs.push((input_name(inputs.len()), value.clone()));
            input_name(inputs.len() - 1)
        });
        Written { json: text.finish(), inputs }
    }
}

fn input_name(number: usize) -> String {
    format!("x{number}")
}

fn output_name(place: usize, index: usize) -> String {
    format!("y{place}.{index}")
}

/// The lists of a wave's JSON. Each item has a comma before it.
#[derive(Default)]
struct Text {
    constants: Vec<u8>,
    nodes: Vec<u8>,
    outputs: Vec<u8>,
}

impl Text {
    fn add(
        &mut self,
        place: usize,
        recipe: &Recipe,
        is_output: bool,
        mut name: impl FnMut(&Value) -> String,
    ) {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (index, operand) in recipe.operands.iter().enumerate() {
            let name = match operand {
                Operand::Absent => String::new(),
                Operand::Value(value) => name(value),
                Operand::Constant(tensor) => {
                    let name = format!("c{place}.{index}");
                    _ = write!(self.constants, r#","{name}":"#);
                    write_tensor(tensor.ty(), tensor.bytes(), &mut self.constants);
                    name
                }
            };
            quote(&mut inputs, &name);
        }
        (0..recipe.outputs).for_each(|index| quote(&mut outputs, &output_name(place, index)));
        let head = recipe.head.as_bytes();
        let parts = [b",{", head, br#","in":["#, items(&inputs), br#"],"out":["#, items(&outputs)];
        parts.into_iter().chain([&b"]}"[..]]).for_each(|part| self.nodes.extend_from_slice(part));
        if is_output {
            self.outputs.extend(outputs);
        }
    }

    fn finish(&self) -> String {
        let (constants, nodes) = (items(&self.constants), items(&self.nodes));
        let start = [br#"{"constants":{"#, constants, br#"},"nodes":["#, nodes];
        let json = [start, [b"]", br#","outputs":["#, items(&self.outputs), b"]}"]];
        String::from_utf8(json.as_flattened().concat()).expect("each part is text")
    }
}

fn quote(list: &mut Vec<u8>, name: &str) {
    [",\"", name, "\""].iter().for_each(|part| list.extend_from_slice(part.as_bytes()));
}

fn items(list: &[u8]) -> &[u8] {
    list.get(1..).unwrap_or_default()
}
