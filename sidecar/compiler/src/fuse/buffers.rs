//! Gives each stored value its buffer. A value that is an output is written straight there.

use foldhash::HashMap;
use wavegate_wave::program::{Prim, Value};

use super::graph::Graph;
use super::overwrites::Overwrite;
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
    pub fn new(graph: &'a Graph, storage: Storage, overwrites: &[Overwrite]) -> Self {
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
        buffers.add_outputs(overwrites);
        for &value in &graph.live {
            if buffers.storage.owner(value) == Some(value) && buffers.of(value).is_none() {
                buffers.by_owner[value.index()] = Some(buffers.add(Role::Temporary, value));
            }
        }
        buffers
    }

    fn add_outputs(&mut self, overwrites: &[Overwrite]) {
        let (graph, mut last_copies, mut shared) = (self.graph, Vec::new(), HashMap::default());
        for (position, &output) in graph.program.outputs.iter().enumerate() {
            let buffer = self.add(Role::Output(position), output);
            let owner = self.storage.owner(graph.original(output)).expect("outputs are stored");
            let overwrite = overwrites.iter().find(|overwrite| overwrite.pair.output == position);
            shared.extend(overwrite.map(|overwrite| (overwrite.pair.operand, buffer)));
            if overwrite.is_some_and(|overwrite| !overwrite.is_direct) {
                let waiting = self.of(owner).unwrap_or_else(|| self.add(Role::Temporary, owner));
                self.by_owner[owner.index()] = Some(waiting);
                last_copies.push((output, buffer));
            } else if *self.by_owner[owner.index()].get_or_insert(buffer) != buffer {
                self.copies.push((output, buffer));
            }
        }
        self.copies.append(&mut last_copies);
        for &value in &graph.live {
            if let Prim::Operand(position) = graph.prim(value)
                && let Some(&buffer) = shared.get(position)
            {
                self.by_owner[value.index()] = Some(buffer);
            }
        }
    }

    /// Adds a buffer that can hold `like`.
    pub fn add(&mut self, role: Role, like: Value) -> BufferId {
        let ty = self.graph.ty(like);
        self.list.push(Buffer {
            role,
            dtype: ty.dtype(),
            elements: ty.elements(),
            value: Some(like),
        });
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
