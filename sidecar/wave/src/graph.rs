//! A wave with its names resolved to slots and its nodes in dependency order.

use serde::{Deserialize, Serialize};

use crate::Dtype;
use crate::dimension::Dimension;
use crate::kernel::Queue;

/// Stands for a name. A wave and the graphs nested in it share one numbering.
pub type Slot = usize;

/// One JSON document's graphs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Definition {
    pub graph: Graph,
    pub slots: usize,
}

/// A wave's top level, a branch of an `If`, or the body of a `Repeat`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Graph {
    pub inputs: Vec<Parameter>,
    /// Each slot's place in the wave's table of constants.
    pub constants: Vec<(Slot, usize)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Slot>,
}

/// An input of a graph, with as much of its type as is declared.
#[derive(Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub slot: Slot,
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<Dimension>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    /// Where the node was written, which errors point at.
    pub position: usize,
    /// A place in the table of operators.
    pub operator: usize,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    /// One for each of the operator's attributes; `None` where it was left out.
    pub settings: Vec<Option<Setting>>,
}

/// The value given to an attribute.
#[derive(Debug, Serialize, Deserialize)]
pub enum Setting {
    Int(i64),
    Float(f64),
    Ints(Vec<i64>),
    Text(String),
    Dtype(Dtype),
    /// A place in the wave's table of constants.
    Tensor(usize),
    Graph(Box<Graph>),
    /// A place in the wave's table of calls.
    Callee(usize),
    /// All the attributes of a `Kernel`, in the place of its first.
    Kernel(Box<KernelSetting>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KernelSetting {
    /// A place in the wave's table of kernels.
    pub kernel: usize,
    pub groups: Vec<Dimension>,
    pub outputs: Vec<KernelOutput>,
    pub queue: Option<Queue>,
    pub arguments: Vec<Dimension>,
}

/// It has a dtype and a shape, or is from an input, or both.
#[derive(Debug, Serialize, Deserialize)]
pub struct KernelOutput {
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<Dimension>>,
    /// A position among the node's inputs.
    pub from: Option<usize>,
}
