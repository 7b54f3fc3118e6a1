//! Gives each stored value its buffer. A value that is an output is written straight there.

use wavegate_wave::program::{Prim, Value};

use super::graph::Graph;
use super::storage::Storage;
use crate::plan::{Buffer, BufferId, Role};

pub struct Buffers<'a> {
    pub graph: &'a Graph<'a>,
    pub storage: Storage,
    pub list: Vec<Buffer>,
    by_owner: Vec<Option<BufferId>>,
    /// The outputs whose elements are written elsewhere: operands, literals and repeats.
    pub copies: Vec<(Value, BufferId)>,
}

impl<'a> Buffers<'a> {
    pub fn new(graph: &'a Graph, storage: Storage) -> Self {
        let by_owner = vec![None; graph.program.nodes.len()];
        let mut buffers = Self { graph, storage, list: vec![], by_owner, copies: vec![] };
        for &value in &graph.live {
            let role = match graph.prim(value) {
                Prim::Operand(position) => Role::Operand(*position),
                Prim::Literal(tensor) => Role::Literal(tensor.clone()),
                _ => continue,
            };
            buffers.by_owner[value.index()] = Some(buffers.add(role, value));
        }
        for (position, &output) in graph.program.outputs.iter().enumerate() {
            let buffer = buffers.add(Role::Output(position), output);
            let owner = buffers.storage.owner(graph.original(output)).expect("outputs are stored");
            if *buffers.by_owner[owner.index()].get_or_insert(buffer) != buffer {
                buffers.copies.push((output, buffer));
            }
        }
        for &value in &graph.live {
            if buffers.storage.owner(value) == Some(value) && buffers.of(value).is_none() {
                buffers.by_owner[value.index()] = Some(buffers.add(Role::Temporary, value));
            }
        }
        buffers
    }

    /// Adds a buffer that can hold `like`.
    pub fn add(&mut self, role: Role, like: Value) -> BufferId {
        let ty = self.graph.ty(like);
        self.list.push(Buffer { role, dtype: ty.dtype(), elements: ty.elements() });
        BufferId(self.list.len() - 1)
    }

    /// The buffer that a value lies dense in, if there is one.
    pub fn of(&self, value: Value) -> Option<BufferId> {
        self.by_owner[self.storage.owner(self.graph.original(value))?.index()]
    }

    pub fn dense(&self, value: Value) -> BufferId {
        self.of(value).expect("what a step reads whole or writes is stored")
    }
}
