//! From a wave's JSON to its graphs. Everything that needs no shapes is checked here.

mod attribute;
mod kernel;
mod names;
mod native;
mod order;
mod written;

use std::fmt::Display;
use std::sync::Arc;

use self::names::Names;
pub(crate) use self::written::{Declaration, GraphJson};
use self::written::{Math, NodeJson};
use crate::graph::{Definition, Graph, Node, Parameter, Setting, Slot};
use crate::json::{self, TensorJson, TensorSource};
use crate::kernel::Written;
use crate::link::{Ports, Resident, Size};
use crate::{Code, Dtype, Error, Padding, Result, limits, operators};

/// A wave as it was written: well-formed, but with stored tensors and waves still only named.
#[derive(Debug)]
pub struct Wave {
    pub(crate) definition: Arc<Definition>,
    pub(crate) ports: Arc<Ports>,
    pub(crate) constants: Vec<Located<Resident>>,
    /// The name that each `Call` gives, and how deep in nested graphs it stands.
    pub(crate) calls: Vec<Located<(String, usize)>>,
    pub(crate) kernels: Vec<Located<Written>>,
    pub(crate) size: Size,
    pub(crate) fast_math: bool,
}

/// Something that can still turn out wrong, with the pointer to report then.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Located<T> {
    pub item: T,
    pub pointer: String,
}

impl<T> Located<T> {
    pub fn point(&self, error: Error) -> Error {
        Error { pointer: Some(self.pointer.clone()), ..error }
    }
}

impl Wave {
    /// Pointers in errors are relative to the wave.
    pub fn parse(json: &str) -> Result<Self> {
        Self::parse_granting(json, false)
    }

    /// The same, for a tenant that may have the grant for native kernels.
    pub fn parse_granting(json: &str, is_granted: bool) -> Result<Self> {
        let written: GraphJson = json::parse(json)?;
        let mut parser =
            Parser { takes_free_names: written.inputs.is_none(), is_granted, ..Parser::default() };
        let mut graph = parser.graph(&written)?;
        let ports = parser.ports(&written, &mut graph)?;
        Ok(Self {
            definition: Arc::new(Definition { graph, slots: parser.names.count() }),
            ports: Arc::new(ports),
            constants: parser.constants,
            calls: parser.calls,
            kernels: parser.kernels,
            size: parser.size,
            fast_math: written.math == Some(Math::Fast),
        })
    }
}

#[derive(Default)]
struct Parser {
    /// The pointer of what is being parsed.
    pointer: String,
    names: Names,
    /// The wave leaves `inputs` out, so the names that nothing defines are its inputs.
    takes_free_names: bool,
    /// Whether kernels may be native.
    is_granted: bool,
    free_names: Vec<Located<(String, Slot)>>,
    /// What the top level defines, kept only to catch a job's input of the same name.
    defined_names: Vec<Located<String>>,
    /// Every use of a name so far, from which each node's dependencies are cut.
    uses: Vec<Slot>,
    constants: Vec<Located<Resident>>,
    calls: Vec<Located<(String, usize)>>,
    kernels: Vec<Located<Written>>,
    size: Size,
}

impl Parser {
    /// Runs `parse` under `/field/key`.
    fn within<T>(
        &mut self,
        field: &str,
        key: impl Display,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (length, key) = (self.pointer.len(), key.to_string());
        let key = Error::excerpt(&key);
        self.pointer.extend(["/", field, "/", &key.replace('~', "~0").replace('/', "~1")]);
        let parsed = parse(self).map_err(|error| error.within(key).within(field));
        self.pointer.truncate(length);
        parsed
    }

    fn locate<T>(&self, item: T) -> Located<T> {
        Located { item, pointer: self.pointer.clone() }
    }

    fn graph(&mut self, written: &GraphJson) -> Result<Graph> {
        self.size.add(written.size(), self.names.depth())?;
        self.names.open_scope();
        let inputs = self.parameters(written)?;
        let mut constants = Vec::new();
        for (name, tensor) in &written.constants.0 {
            constants.push(self.within("constants", name, |parser| {
                Ok((parser.define(name)?, parser.constant(tensor, None)?))
            })?);
        }
        // Nodes come in any order, so all their outputs are defined before any name is used.
        let mut results = Vec::new();
        for (position, node) in written.nodes.iter().enumerate() {
            results.push(self.within("nodes", position, |parser| {
                parser.slots("out", &node.outputs, Self::define)
            })?);
        }
        let (mut nodes, mut spans) = (Vec::new(), Vec::new());
        for (position, (node, outputs)) in written.nodes.iter().zip(results).enumerate() {
            let start = self.uses.len();
            nodes.push(self.within("nodes", position, |p| p.node(position, node, outputs))?);
            spans.push(start..self.uses.len());
        }
        let uses: Vec<&[Slot]> = spans.into_iter().map(|span| &self.uses[span]).collect();
        let nodes = order::sorted(nodes, &uses)?;
        let outputs = written.outputs.iter().enumerate();
        let outputs = outputs.map(|(at, name)| self.within("outputs", at, |p| p.resolve(name)));
        let outputs = outputs.collect::<Result<_>>()?;
        self.names.close_scope();
        Ok(Graph { inputs, constants, nodes, outputs })
    }

    fn parameters(&mut self, written: &GraphJson) -> Result<Vec<Parameter>> {
        let declarations = written.declarations().map_err(|error| error.within("inputs"))?;
        check_port_count("inputs", declarations.len())?;
        check_port_count("outputs", written.outputs.len())?;
        let parameter = |(name, declared): (String, written::Declaration)| {
            let (slot, shape) =
                self.within("inputs", &name, |p| Ok((p.define(&name)?, declared.dimensions()?)))?;
            Ok(Parameter { name, slot, dtype: declared.dtype, shape })
        };
        declarations.into_iter().map(parameter).collect()
    }

    fn node(
        &mut self,
        position: usize,
        written: &NodeJson,
        outputs: Vec<Option<Slot>>,
    ) -> Result<Node> {
        let operator = operators::find(&written.op).map_err(|error| error.within("op"))?;
        let entry = operators::get(operator);
        let is_kernel = entry.name == operators::KERNEL;
        if is_kernel {
            self.language(written)?;
        }
        entry.check_arity(&written.inputs, &written.outputs)?;
        let mut settings = self.settings(entry, &written.attrs)?;
        if is_kernel {
            settings[0] = Some(Setting::Kernel(Box::new(self.kernel(written)?)));
        }
        let inputs = self.slots("in", &written.inputs, Self::resolve)?;
        Ok(Node { position, operator, inputs, outputs, settings })
    }

    fn slots(
        &mut self,
        field: &str,
        names: &[String],
        slot: fn(&mut Self, &str) -> Result<Slot>,
    ) -> Result<Vec<Option<Slot>>> {
        let each = |(index, name): (usize, &String)| match name.is_empty() {
            true => Ok(None),
            false => self.within(field, index, |parser| slot(parser, name)).map(Some),
        };
        names.iter().enumerate().map(each).collect()
    }

    fn define(&mut self, name: &str) -> Result<Slot> {
        let slot = self.names.define(name)?;
        if self.takes_free_names && self.names.depth() == 1 {
            self.defined_names.push(self.locate(name.to_owned()));
        }
        Ok(slot)
    }

    fn resolve(&mut self, name: &str) -> Result<Slot> {
        let slot = match self.names.find(name) {
            Some(slot) => slot,
            None if self.takes_free_names => {
                let slot = self.names.define_outermost(name)?;
                self.free_names.push(self.locate((name.to_owned(), slot)));
                slot
            }
            None => return Err(self.names.undefined(name)),
        };
        self.uses.push(slot);
        Ok(slot)
    }

    /// Enters a tensor in the table of constants.
    fn constant(&mut self, tensor: &TensorJson, dtype: Option<Dtype>) -> Result<usize> {
        let mut constant = self.locate(match tensor.source(dtype)? {
            TensorSource::Stored(name) => Resident::Stored(name.to_owned()),
            TensorSource::Given(elements) => Resident::Inline(elements.to_host()?),
        });
        if matches!(constant.item, Resident::Stored(_)) {
            constant.pointer.push_str("/ref");
        }
        self.constants.push(constant);
        Ok(self.constants.len() - 1)
    }

    /// The top level's names, with the free ones made inputs of `graph`.
    fn ports(&mut self, written: &GraphJson, graph: &mut Graph) -> Result<Ports> {
        if written.outputs.is_empty() {
            let detail = "a wave needs at least one output";
            return Err(Error::new(Code::InvalidField, detail).within("outputs"));
        }
        for (index, name) in written.outputs.iter().enumerate() {
            if written.outputs[..index].contains(name) {
                let error = Error::new(Code::DuplicateName, format!("{name:?} is listed twice"));
                return Err(error.within(index).within("outputs"));
            }
        }
        check_port_count("inputs", self.free_names.len())?;
        let mut first_uses = Vec::new();
        for Located { item: (name, slot), pointer } in self.free_names.drain(..) {
            graph.inputs.push(Parameter { name, slot, dtype: None, shape: None });
            first_uses.push(Located { item: (), pointer });
        }
        self.defined_names.sort_unstable_by(|a, b| a.item.cmp(&b.item));
        Ok(Ports {
            inputs: graph.inputs.iter().map(|input| input.name.clone()).collect(),
            outputs: written.outputs.clone(),
            first_uses: self.takes_free_names.then_some(first_uses),
            paddings: paddings(written, &graph.inputs).map_err(|error| error.within("pad"))?,
            defined: std::mem::take(&mut self.defined_names),
        })
    }
}

fn paddings(written: &GraphJson, inputs: &[Parameter]) -> Result<Vec<Padding>> {
    if written.pad.0.len() > limits::PADDED_SYMBOLS {
        let detail = format!("at most {} symbols can be padded", limits::PADDED_SYMBOLS);
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    let each = written.pad.0.iter().map(|(symbol, crate::json::Whole(multiple))| {
        Padding::new(symbol, *multiple, inputs).map_err(|e| e.within(Error::excerpt(symbol)))
    });
    each.collect()
}

pub fn check_port_count(field: &str, count: usize) -> Result<()> {
    if count > limits::WAVE_PORTS {
        let detail = format!("there are {count} {field}, and the limit is {}", limits::WAVE_PORTS);
        return Err(Error::new(Code::LimitExceeded, detail).within(field));
    }
    Ok(())
}
