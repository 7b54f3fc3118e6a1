//! Walks a wave's graphs and has each node's operator lower it.

use std::cell::RefCell;
use std::sync::Arc;

use crate::bind::bind;
use crate::builder::{Builder, Tensor};
use crate::dimension::{Dimension, Symbols};
use crate::graph::{Graph, Node, Slot};
use crate::kernel::Translation;
use crate::link::{Constant, Unit, inside_callee};
use crate::operators::{self, Site};
use crate::{Code, Error, LinkedWave, Result};

/// Parts the cause of a node's error from the types that follow it.
const CONTEXT: &str = "; its inputs are ";
/// How many of those types are shown.
const SHOWN_INPUTS: usize = 8;

/// The wave's outputs. Pointers in errors are relative to the wave.
pub fn wave<'b>(
    builder: &'b Builder,
    wave: &'b LinkedWave,
    symbols: Symbols<'b>,
) -> Result<Vec<Tensor<'b>>> {
    let inputs: Vec<_> = (0..wave.input_names().len()).map(|i| builder.operand(i)).collect();
    Frame::new(builder, wave, wave.main(), symbols).nodes(wave.graph(), &inputs)
}

/// Whether two errors of a wave differ at most in the types that they show for context.
pub fn have_one_cause(a: &Error, b: &Error) -> bool {
    let cause = |error: &Error| error.detail.split(CONTEXT).next().map(str::to_owned);
    a.code == b.code && a.pointer == b.pointer && cause(a) == cause(b)
}

/// The tensors and symbols of the wave, or of one call to another.
pub struct Frame<'b> {
    pub builder: &'b Builder,
    wave: &'b LinkedWave,
    unit: &'b Unit,
    slots: RefCell<Vec<Option<Tensor<'b>>>>,
    symbols: RefCell<Symbols<'b>>,
}

impl<'b> Frame<'b> {
    fn new(
        builder: &'b Builder,
        wave: &'b LinkedWave,
        unit: &'b Unit,
        symbols: Symbols<'b>,
    ) -> Self {
        let slots = RefCell::new(vec![None; unit.definition.slots]);
        Self { builder, wave, unit, slots, symbols: RefCell::new(symbols) }
    }

    pub fn constant(&self, index: usize) -> Result<Tensor<'b>> {
        match &self.unit.constants[index] {
            Constant::Literal(tensor) => self.builder.literal(tensor.clone()),
            Constant::Resident(at) => Ok(self.builder.operand(self.wave.input_names().len() + at)),
        }
    }

    pub fn translation(&self, kernel: usize) -> &'b Arc<Translation> {
        &self.wave.translations[self.unit.kernels[kernel]]
    }

    pub fn extent(&self, dimension: &Dimension) -> Result<usize> {
        let (symbols, text) = (self.symbols.borrow(), dimension.text());
        dimension.evaluate(&symbols).ok_or_else(|| {
            let detail = match dimension.symbols().find(|symbol| !symbols.contains_key(symbol)) {
                Some(symbol) => format!("{symbol:?} is not a symbol in the wave's `inputs`"),
                None => format!("{text:?} is not a count here; `ceil` rounds a quotient up"),
            };
            Error::new(Code::InvalidAttribute, detail)
        })
    }

    /// Lowers a graph that sees this frame's names and symbols.
    pub fn graph(&self, graph: &'b Graph, inputs: &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>> {
        if inputs.len() != graph.inputs.len() {
            let (declared, given) = (graph.inputs.len(), inputs.len());
            let detail = format!("the wave declares {declared} inputs, but is given {given}");
            return Err(Error::new(Code::WrongArity, detail).within("inputs"));
        }
        let types: Vec<_> = inputs.iter().map(|input| input.ty()).collect();
        let added = bind(&graph.inputs, &types, &mut self.symbols.borrow_mut())?;
        let outputs = self.nodes(graph, inputs);
        for symbol in added {
            self.symbols.borrow_mut().remove(symbol);
        }
        outputs
    }

    /// Lowers a called wave in a frame of its own.
    pub fn call(&self, call: usize, inputs: &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>> {
        let unit = &self.wave.units[self.unit.callees[call]];
        let frame = Self::new(self.builder, self.wave, unit, Symbols::default());
        self.builder.locating(
            || frame.graph(&unit.definition.graph, inputs),
            |error| inside_callee(&unit.name, error),
        )
    }

    fn nodes(&self, graph: &'b Graph, inputs: &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>> {
        for (parameter, &input) in graph.inputs.iter().zip(inputs) {
            self.set(parameter.slot, input);
        }
        for &(slot, constant) in &graph.constants {
            self.set(slot, self.constant(constant)?);
        }
        for node in &graph.nodes {
            if std::ptr::eq(graph, self.wave.graph()) {
                self.builder.set_origin(node.position);
            }
            self.node(node)?;
        }
        Ok(graph.outputs.iter().map(|&slot| self.get(slot)).collect())
    }

    fn node(&self, node: &'b Node) -> Result<()> {
        let operator = operators::get(node.operator);
        let inputs: Vec<_> = node.inputs.iter().map(|slot| slot.map(|s| self.get(s))).collect();
        let locate = |mut error: Error| {
            error.detail = format!("{}: {}", operator.name, error.detail);
            if !inputs.is_empty() && !error.detail.contains(CONTEXT) {
                let types = inputs.iter().flatten().take(SHOWN_INPUTS).map(|x| x.ty().to_string());
                error.detail.extend([CONTEXT, &types.collect::<Vec<_>>().join(", ")]);
            }
            error.within(node.position).within("nodes")
        };
        let site = Site::new(self, node, &inputs);
        let outputs = self.builder.locating(|| operator.lower(&site), locate)?;
        // A measure in a port on the host decides a shape, and is not being computed with.
        let is_arithmetic = site.given_inputs().any(|(_, input)| input.is_measure())
            && site.given_inputs().all(|(index, input)| {
                input.is_constant()
                    && !(input.is_measure() && operator.input_port(index).is_on_host)
            });
        for (slot, output) in node.outputs.iter().zip(outputs) {
            let output = if is_arithmetic { output.folded().map_err(locate)? } else { output };
            slot.iter().for_each(|&slot| self.set(slot, output));
        }
        Ok(())
    }

    fn get(&self, slot: Slot) -> Tensor<'b> {
        self.slots.borrow()[slot].expect("nodes are in dependency order")
    }

    fn set(&self, slot: Slot, tensor: Tensor<'b>) {
        self.slots.borrow_mut()[slot] = Some(tensor);
    }
}
