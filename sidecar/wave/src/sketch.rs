//! What a trace shows of a wave: how its nodes are joined, and which kernels compute them.

use foldhash::HashMap;
use serde::Serialize;

use crate::graph::{Node, Setting, Slot};
use crate::program::{Prim, Value};
use crate::{Contract, LinkedWave, operators};

/// A wave without its attributes and values. Names other than its inputs' and outputs' are numbers.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Sketch {
    inputs: Vec<String>,
    constants: Vec<String>,
    /// In the order in which they were written.
    nodes: Vec<SketchedNode>,
    outputs: Vec<String>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct SketchedNode {
    op: &'static str,
    /// With what its branches or body take from around them.
    r#in: Vec<String>,
    out: Vec<String>,
}

impl LinkedWave {
    /// Those of its top level.
    pub fn node_count(&self) -> usize {
        self.graph().nodes.len()
    }

    pub fn sketch(&self) -> Sketch {
        let graph = self.graph();
        let (inputs, constants) =
            (graph.inputs.iter().map(|it| it.slot), graph.constants.iter().map(|it| it.0));
        let made = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten().copied());
        let numbered = constants.clone().chain(made).map(|slot| (slot, format!("%{slot}")));
        let outputs = graph.outputs.iter().copied().zip(self.output_names().iter().cloned());
        let named = outputs.chain(inputs.zip(self.input_names().iter().cloned()));
        let names: HashMap<Slot, String> = numbered.chain(named).collect();
        let name_all =
            |slots: Vec<Slot>| slots.iter().filter_map(|it| names.get(it)).cloned().collect();
        let mut nodes = Vec::from_iter(&graph.nodes);
        nodes.sort_unstable_by_key(|node| node.position);
        let sketched = |node: &Node| SketchedNode {
            op: operators::get(node.operator).name,
            r#in: name_all(mentions(node)),
            out: name_all(node.outputs.iter().flatten().copied().collect()),
        };
        Sketch {
            inputs: self.input_names().to_vec(),
            constants: name_all(constants.collect()),
            nodes: nodes.into_iter().map(sketched).collect(),
            outputs: name_all(graph.outputs.clone()),
        }
    }
}

fn mentions(node: &Node) -> Vec<Slot> {
    let mut slots = Vec::from_iter(node.inputs.iter().flatten().copied());
    for setting in node.settings.iter().flatten() {
        if let Setting::Graph(graph) = setting {
            slots.extend(graph.nodes.iter().flat_map(mentions).chain(graph.outputs.clone()));
        }
    }
    slots
}

impl Contract {
    /// The positions of the nodes that each kernel computes, given the values that it stores. A
    /// node that has no stored value was fused into the first kernel that needs it.
    pub fn nodes_of(&self, kernels: &[&[Value]]) -> Vec<Vec<usize>> {
        let (mut nodes, mut stored_by) = (vec![Vec::new(); kernels.len()], HashMap::default());
        let mut is_stored = foldhash::HashSet::default();
        for (kernel, values) in kernels.iter().enumerate().rev() {
            stored_by.extend(values.iter().map(|value| (value.index(), kernel)));
            nodes[kernel].extend(values.iter().filter_map(|&value| self.origin(value)));
            is_stored.extend(nodes[kernel].iter().copied());
        }
        let program = self.program();
        let mut needed_by = vec![usize::MAX; program.nodes.len()];
        for (index, node) in program.nodes.iter().enumerate().rev() {
            let kernel = stored_by.get(&index).copied().unwrap_or(needed_by[index]);
            for source in node.prim.sources() {
                needed_by[source.index()] = needed_by[source.index()].min(kernel);
            }
            let is_given = matches!(node.prim, Prim::Operand(_) | Prim::Literal(_) | Prim::Fill(_));
            if let Some(nodes) = nodes.get_mut(kernel).filter(|_| !is_given) {
                nodes.extend(self.origin(Value(index as u32)).filter(|it| !is_stored.contains(it)));
            }
        }
        for nodes in &mut nodes {
            nodes.sort_unstable();
            nodes.dedup();
        }
        nodes
    }
}
