//! Drops the nodes that no output needs, and numbers the rest anew.

use super::{Builder, Tensor};
use crate::Error;
use crate::program::{Coordinate, Prim, Program, Value};

#[derive(Debug)]
pub struct Built {
    pub program: Program,
    /// For each node, the position of the wave's node that it was lowered from.
    pub origins: Vec<Option<usize>>,
    checks: Vec<Error>,
}

impl Built {
    pub fn fault(&self, word: u32) -> Option<&Error> {
        self.checks.get((u32::MAX - word) as usize)
    }
}

impl Builder {
    /// Takes the program out of the builder.
    pub fn finish(&self, outputs: &[Tensor], fast_math: bool) -> Built {
        let mut outputs: Vec<_> = outputs.iter().map(|x| x.value).chain(self.fault.get()).collect();
        let all = self.nodes.take();
        let mut live = vec![false; all.len()];
        outputs.iter().for_each(|output| live[output.index()] = true);
        for (index, node) in all.iter().enumerate().rev() {
            if live[index] {
                node.prim.sources().iter().for_each(|source| live[source.index()] = true);
            }
        }
        let (mut nodes, mut origins, mut renamed) = (Vec::new(), Vec::new(), Vec::new());
        for ((mut node, origin), live) in all.into_iter().zip(self.origins.take()).zip(live) {
            renamed.push(Value(nodes.len() as u32));
            if live {
                rename(&mut node.prim, |value| *value = renamed[value.index()]);
                nodes.push(node);
                origins.push(origin);
            }
        }
        outputs.iter_mut().for_each(|value| *value = renamed[value.index()]);
        let program = Program {
            operands: self.operands.clone(),
            nodes,
            outputs,
            fast_math,
            in_place: Vec::new(),
        };
        Built { program, origins, checks: self.checks.take() }
    }
}

fn rename(prim: &mut Prim, change: impl Fn(&mut Value)) {
    match prim {
        Prim::Operand(_) | Prim::Fill(_) | Prim::Literal(_) | Prim::Iota { .. } | Prim::Turn => {}
        Prim::Map { args, .. } => args.iter_mut().for_each(change),
        Prim::Reshape(source)
        | Prim::SortOrigins(source)
        | Prim::View { source, .. }
        | Prim::Reduce { source, .. }
        | Prim::Scan { source, .. }
        | Prim::Sort { source, .. }
        | Prim::Written { kernel: source, .. }
        | Prim::Final { repeat: source, .. } => change(source),
        Prim::Kernel(dispatch) => dispatch.buffers.iter_mut().for_each(change),
        Prim::Gather { source, coordinates } => {
            change(source);
            for coordinate in coordinates {
                if let Coordinate::Data(value) = coordinate {
                    change(value);
                }
            }
        }
        Prim::Scatter { base: a, positions: b, updates: c, .. }
        | Prim::Conv { input: a, weights: b, expanded: c, .. } => {
            [a, b, c].into_iter().for_each(change)
        }
        Prim::MatMul { left: a, right: b }
        | Prim::Fourier { source: a, expanded: b, .. }
        | Prim::Carried { turn: a, initial: b } => {
            [a, b].into_iter().for_each(change);
        }
        Prim::Repeat { turn, max_turns, go_on, carries } => {
            let carried =
                carries.iter_mut().flat_map(|carry| [&mut carry.current, &mut carry.next]);
            [turn, max_turns, go_on].into_iter().chain(carried).for_each(change);
        }
    }
}
