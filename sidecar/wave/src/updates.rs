//! Finds the outputs that are updates of an operand, and so could take over its memory.

use smallvec::{SmallVec, smallvec};

use crate::program::{InPlace, Prim, Program, Value};

/// The operands that are offered to one map.
const OFFERED: usize = 4;

impl InPlace {
    /// Whether it shares neither its operand nor its output with any of the others.
    pub fn joins(&self, others: &[Self]) -> bool {
        others.iter().all(|other| other.operand != self.operand && other.output != self.output)
    }
}

#[derive(Clone, Default)]
struct Uses {
    count: usize,
    last: Option<Value>,
    /// An output has its very elements, so they are needed to the end.
    is_returned: bool,
}

pub fn find(program: &Program) -> Vec<InPlace> {
    // A tenant's kernel may be stopped and its run begun again, which must find the same operands.
    if program.nodes.iter().any(|node| matches!(node.prim, Prim::Kernel(_))) {
        return Vec::new();
    }
    let (uses, mapped) = (uses(program), mapped_operands(program));
    let mut pairs = Vec::new();
    for (output, &value) in program.outputs.iter().enumerate() {
        let operands = match program.node(value).prim {
            Prim::Scatter { base, .. } => {
                operand(program, base).into_iter().filter(|&at| uses[at].count == 1).collect()
            }
            // A device would have to copy a map that is ready before its operand's last use.
            Prim::Map { .. } => {
                let mut operands = mapped[value.index()].clone();
                operands.retain(|&mut at| {
                    program.operands[at] == *program.ty(value) && uses[at].last <= Some(value)
                });
                operands
            }
            _ => continue,
        };
        let free = operands.into_iter().filter(|&at| !uses[at].is_returned);
        pairs.extend(free.map(|operand| InPlace { operand, output }));
    }
    pairs
}

fn operand(program: &Program, value: Value) -> Option<usize> {
    match program.node(value).prim {
        Prim::Operand(position) => Some(position),
        _ => None,
    }
}

/// For each operand.
fn uses(program: &Program) -> Vec<Uses> {
    let mut all = vec![Uses::default(); program.operands.len()];
    for (node, value) in program.nodes.iter().zip((0..).map(Value)) {
        for at in node.prim.sources().into_iter().filter_map(|source| operand(program, source)) {
            (all[at].count, all[at].last) = (all[at].count + 1, Some(value));
        }
    }
    for mut value in program.outputs.iter().copied() {
        while let Prim::Reshape(source) = program.node(value).prim {
            value = source;
        }
        if let Some(at) = operand(program, value) {
            all[at].is_returned = true;
        }
    }
    all
}

/// For each node, the first few operands that reach it through maps alone.
fn mapped_operands(program: &Program) -> Vec<SmallVec<[usize; OFFERED]>> {
    let mut all: Vec<SmallVec<_>> = Vec::with_capacity(program.nodes.len());
    for node in &program.nodes {
        all.push(match &node.prim {
            Prim::Operand(position) => smallvec![*position],
            Prim::Map { args, .. } => {
                let mut operands = SmallVec::new();
                for at in args.iter().flat_map(|arg| &all[arg.index()]) {
                    if operands.len() < OFFERED && !operands.contains(at) {
                        operands.push(*at);
                    }
                }
                operands
            }
            _ => SmallVec::new(),
        });
    }
    all
}
