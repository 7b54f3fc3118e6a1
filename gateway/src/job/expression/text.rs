//! Writes nodes as a wave's JSON. Names follow from the graph's form alone, so the same expression
//! is the same text each time, and finds its wave in a cache.

use std::fmt;

use wavegate_wave::json::write_tensor;

use super::{Operand, Recipe, Value};

/// A wave's JSON, and what each [`Name::Input`] in it stands for.
pub struct Written<T> {
    pub json: String,
    pub inputs: Vec<T>,
}

/// The pairs are a node's place, and an index among its outputs or operands.
#[derive(Clone, Copy)]
pub enum Name {
    Input(usize),
    Output(usize, usize),
    Constant(usize, usize),
}

impl Name {
    fn write(self, out: &mut impl fmt::Write) -> fmt::Result {
        let (letter, first, second) = match self {
            Self::Input(number) => ('x', number, None),
            Self::Output(place, index) => ('y', place, Some(index)),
            Self::Constant(place, index) => ('c', place, Some(index)),
        };
        let mut digits = itoa::Buffer::new();
        out.write_char(letter)?;
        out.write_str(digits.format(first))?;
        second
            .map_or(Ok(()), |second| out.write_char('.').and(out.write_str(digits.format(second))))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.write(out)
    }
}

impl Recipe {
    /// A wave of this node alone, whose contract is the node's.
    pub fn write(&self) -> Written<Value> {
        let (mut text, mut inputs) = (Text::new(), Vec::new());
        text.add(0, self, true, |value| {
            inputs.push(value.clone());
            Name::Input(inputs.len() - 1)
        });
        Written { json: text.finish(), inputs }
    }
}

/// The parts of a wave's JSON, none of them closed yet.
pub struct Text {
    nodes: String,
    outputs: String,
    constants: String,
}

impl Text {
    pub fn new() -> Self {
        let mut nodes = String::with_capacity(256);
        nodes.push_str(r#"{"nodes":["#);
        Self { nodes, outputs: String::new(), constants: String::new() }
    }

    pub fn add(
        &mut self,
        place: usize,
        recipe: &Recipe,
        is_output: bool,
        mut name: impl FnMut(&Value) -> Name,
    ) {
        separate(&mut self.nodes).extend(["{", &recipe.head, r#","in":["#]);
        for (index, operand) in recipe.operands.iter().enumerate() {
            let name = match operand {
                Operand::Absent => None,
                Operand::Value(value) => Some(name(value)),
                Operand::Constant(tensor) => {
                    let (name, mut json) = (Name::Constant(place, index), Vec::new());
                    write_tensor(tensor.ty(), tensor.bytes(), &mut json);
                    list(&mut self.constants, Some(name));
                    self.constants.extend([":", &String::from_utf8_lossy(&json)]);
                    Some(name)
                }
            };
            list(&mut self.nodes, name);
        }
        self.nodes.push_str(r#"],"out":["#);
        for index in 0..recipe.outputs {
            list(&mut self.nodes, Some(Name::Output(place, index)));
            if is_output {
                list(&mut self.outputs, Some(Name::Output(place, index)));
            }
        }
        self.nodes.push_str("]}");
    }

    pub fn finish(self) -> String {
        let Self { mut nodes, outputs, constants } = self;
        nodes.extend([r#"],"outputs":["#, &outputs, r#"],"constants":{"#, &constants, "}}"]);
        nodes
    }
}

/// Puts a comma before any item but the first.
fn separate(items: &mut String) -> &mut String {
    if !items.is_empty() && !items.ends_with('[') {
        items.push(',');
    }
    items
}

fn list(items: &mut String, name: Option<Name>) {
    separate(items).push('"');
    name.into_iter().for_each(|name| _ = name.write(items));
    items.push('"');
}
