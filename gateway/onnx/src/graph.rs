//! Walks a model's graphs, and inlines its functions.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value, json};
use wavegate_wave::{Code, Error, Result, limits};

use crate::budget::Budget;
use crate::node::WaveNode;
use crate::ports::Symbols;
use crate::tensor::{self, Weights};
use crate::{Imported, invalid, proto, trailer};

/// About what a node or a name takes as JSON values, before its text.
pub const NODE_BYTES: usize = 512;
const NAME_BYTES: usize = 128;
/// Functions and graphs inside each other.
const SCOPE_DEPTH: usize = 4 * limits::WAVE_NESTING;

pub struct Importer<'a> {
    model: &'a proto::Model,
    functions: HashMap<[&'a str; 3], &'a proto::Function>,
    weights: Weights<'a>,
    pub budget: Budget,
    /// Operators, and other things, that the model has and Wavegate lacks.
    lacking: BTreeSet<String>,
    fresh_names: usize,
    depth: usize,
}

/// The model's top level, or one call of a function.
#[derive(Default)]
pub struct Scope<'a, 'outer> {
    pub opset: i64,
    /// Sets a call's own names apart.
    prefix: String,
    arguments: HashMap<&'a str, String>,
    defaults: HashMap<&'a str, &'a proto::Attribute>,
    passed: HashMap<&'a str, Written<'a, 'outer>>,
}

/// An attribute, and the scope whose names a graph in it uses.
pub type Written<'a, 's> = (&'a proto::Attribute, &'s Scope<'a, 's>);

/// The graph that is being written.
#[derive(Default)]
pub struct Body {
    pub constants: Map<String, Value>,
    pub nodes: Vec<WaveNode>,
    origins: Vec<String>,
}

impl<'a> Scope<'a, '_> {
    /// A node's attributes by name, with those that a function takes from its caller filled in.
    pub fn attributes(
        &self,
        node: &'a proto::Node,
    ) -> impl Iterator<Item = (&'a str, Written<'a, '_>)> {
        node.attributes.iter().filter_map(move |attribute| {
            let written = match &*attribute.reference {
                "" => (attribute, self),
                reference if let Some(&passed) = self.passed.get(reference) => passed,
                reference => (*self.defaults.get(reference)?, self),
            };
            Some((&*attribute.name, written))
        })
    }

    fn name(&self, name: &str) -> String {
        match self.arguments.get(name) {
            Some(argument) => argument.clone(),
            None if name.is_empty() => String::new(),
            None if self.prefix.len() + name.len() <= limits::NAME_BYTES => {
                [&self.prefix, name].concat()
            }
            None => format!("{}{}", self.prefix, blake3::hash(name.as_bytes())),
        }
    }
}

impl<'a> Importer<'a> {
    pub fn new(
        model: &'a proto::Model,
        file_bytes: usize,
        prefix: &'a str,
        budget: Budget,
    ) -> Self {
        let keyed = |it: &'a proto::Function| ([&*it.domain, &it.name, &it.overload], it);
        Self {
            model,
            functions: model.functions.iter().map(keyed).collect(),
            weights: Weights::new(model, file_bytes, prefix),
            budget,
            lacking: BTreeSet::new(),
            fresh_names: 0,
            depth: 0,
        }
    }

    pub fn wave(mut self) -> Result<Imported> {
        let graph = self.model.graph.as_ref();
        let graph = graph.ok_or_else(|| invalid("this is not an ONNX model: it has no graph"))?;
        let opset = standard_opset(&self.model.opsets).unwrap_or(i64::MAX);
        let (mut wave, origins) = self.graph(graph, &Scope { opset, ..Scope::default() })?;
        let (mut symbols, mut inputs) = (Symbols::default(), Map::new());
        for port in fed_inputs(graph) {
            let declared = self.supported(symbols.declaration(port));
            inputs.insert(port.name.clone(), declared.unwrap_or_default());
        }
        wave["inputs"] = inputs.into();
        trailer::apply_settings(self.model, &mut wave)?;
        if !self.lacking.is_empty() {
            let names = Vec::from_iter(self.lacking).join(", ");
            let detail = format!("the model uses what Wavegate does not support: {names}");
            return Err(Error::new(Code::UnknownOperator, detail));
        }
        Ok(Imported { wave: wave.to_string(), weights: self.weights.list, origins })
    }

    /// Notes what is lacking, so that the walk can go on and find the rest.
    pub fn supported<T>(&mut self, found: Result<T, String>) -> Option<T> {
        let has_room = self.lacking.len() < limits::WAVE_PORTS;
        found.map_err(|what| has_room && self.lacking.insert(Error::excerpt(&what).into())).ok()
    }

    pub fn fresh_name(&mut self) -> String {
        self.fresh_names += 1;
        format!("~{}~", self.fresh_names)
    }

    pub fn names(
        &mut self,
        names: impl IntoIterator<Item = &'a String>,
        scope: &Scope,
    ) -> Result<Vec<String>> {
        let name = |name: &String| {
            let renamed = scope.name(name);
            self.budget.spend(NAME_BYTES + name.len() + renamed.len()).map(|()| renamed)
        };
        names.into_iter().map(name).collect()
    }

    /// Even what is only read counts, since each call of a function reads it again.
    fn spend_on_texts<'t>(&mut self, texts: impl Iterator<Item = &'t String>) -> Result<()> {
        self.budget.spend(texts.map(|text| NAME_BYTES + text.len()).sum())
    }

    pub fn constant(&mut self, tensor: &proto::Tensor) -> Result<Value> {
        self.budget.spend(NODE_BYTES)?;
        self.spend_on_texts(tensor.external.iter().map(|entry| &entry.value))?;
        match self.supported(tensor::dtype(tensor.dtype.into())) {
            Some(dtype) => self.weights.constant(tensor, dtype, &mut self.budget),
            None => Ok(Value::Null),
        }
    }

    /// A wave whose inputs are only named, and where each of its nodes came from.
    pub fn graph(
        &mut self,
        graph: &'a proto::Graph,
        scope: &Scope<'a, '_>,
    ) -> Result<(Value, Vec<String>)> {
        if graph.sparse_initializer.is_some() {
            self.supported::<()>(Err("sparse tensors".into()));
        }
        self.spend_on_texts(graph.inputs.iter().map(|port| &port.name))?;
        let mut body = Body::default();
        let names = self.names(graph.initializers.iter().map(|tensor| &tensor.name), scope)?;
        for (name, tensor) in names.into_iter().zip(&graph.initializers) {
            body.constants.insert(name, self.constant(tensor)?);
        }
        self.nodes(&graph.nodes, scope, &mut body)?;
        let mut wave = json!({
            "inputs": self.names(fed_inputs(graph).map(|port| &port.name), scope)?,
            "outputs": self.names(graph.outputs.iter().map(|port| &port.name), scope)?,
        });
        wave["constants"] = body.constants.into();
        wave["nodes"] = body.nodes.into_iter().map(WaveNode::into_json).collect();
        Ok((wave, body.origins))
    }

    fn nodes(
        &mut self,
        nodes: &'a [proto::Node],
        scope: &Scope<'a, '_>,
        body: &mut Body,
    ) -> Result<()> {
        self.depth += 1;
        if self.depth > SCOPE_DEPTH {
            return Err(invalid("its functions call themselves, or nest too deeply"));
        }
        for node in nodes {
            let text_bytes = node.domain.len() + node.operator.len() + node.overload.len();
            let attributes =
                node.attributes.iter().map(|it| NAME_BYTES + it.name.len() + it.reference.len());
            self.budget.spend(NODE_BYTES + text_bytes + attributes.sum::<usize>())?;
            match self.functions.get(&[&*node.domain, &node.operator, &node.overload]) {
                Some(function) => self.call(function, node, scope, body)?,
                None => self.node(node, scope, body)?,
            }
            let label = [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty());
            let label = label.map_or("", |label| Error::excerpt(label));
            body.origins.resize(body.nodes.len(), label.to_owned());
        }
        self.depth -= 1;
        Ok(())
    }

    fn call(
        &mut self,
        function: &'a proto::Function,
        node: &'a proto::Node,
        outer: &Scope<'a, '_>,
        body: &mut Body,
    ) -> Result<()> {
        let names = function.inputs.iter().chain(function.defaults.iter().map(|it| &it.name));
        self.spend_on_texts(names)?;
        self.budget.spend(function.opsets.len())?;
        let given =
            self.names(&node.inputs, outer)?.into_iter().chain(std::iter::repeat(String::new()));
        let scope = Scope {
            opset: standard_opset(&function.opsets).unwrap_or(outer.opset),
            prefix: self.fresh_name(),
            arguments: function.inputs.iter().map(String::as_str).zip(given).collect(),
            defaults: function.defaults.iter().map(|it| (&*it.name, it)).collect(),
            passed: outer.attributes(node).collect(),
        };
        self.nodes(&function.nodes, &scope, body)?;
        let results = self.names(&function.outputs, &scope)?;
        for (result, output) in results.iter().zip(self.names(&node.outputs, outer)?) {
            self.budget.spend(NODE_BYTES)?;
            body.nodes.push(WaveNode::new("Identity", &[result], &output));
        }
        Ok(())
    }
}

fn standard_opset(opsets: &[proto::Opset]) -> Option<i64> {
    opsets.iter().find(|opset| proto::is_standard(&opset.domain)).map(|opset| opset.version)
}

/// Older models list their weights among the inputs too.
fn fed_inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::Port> {
    let weights: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.iter().filter(move |port| !weights.contains(&port.name))
}
