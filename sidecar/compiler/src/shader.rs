//! A tenant's kernel after translation: what the opaque bytes in a wave stand for.

use serde::{Deserialize, Serialize};

use crate::ir::{Kernel, Value};

/// The `u32`s that the queue has for each launch of each entry point.
pub const RECORD_WORDS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shader {
    /// What the node itself launches.
    pub first: Entry,
    pub grid: Grid,
    pub family: Option<Family>,
    /// The contents of [`Storage::Table`].
    pub table: Vec<u8>,
    /// Whether it needs subgroups of 32.
    pub uses_subgroups: bool,
}

/// How the first kernel sees its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grid {
    /// The variables that hold the workgroup's coordinates.
    pub group: [Value; 3],
    /// The workgroup's extents.
    pub size: [u32; 3],
}

/// Launches from the device are listed in a queue, which is drained a generation at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Family {
    /// For each entry point, the kernel that runs all its launches of the current generation,
    /// with any number of workgroups.
    pub children: Vec<Entry>,
    /// Makes the launches that are waiting the current generation. It has one workgroup.
    pub advance: Entry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub kernel: Kernel,
    /// What each of the kernel's buffers and arguments must be.
    pub buffers: Vec<Storage>,
    pub arguments: Vec<Parameter>,
    /// At most how many statements a work-item runs before it ends or asks whether to stop.
    pub cost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Storage {
    /// A position in the translation's bindings.
    Binding(usize),
    /// The shader's constant arrays.
    Table,
    Status,
    /// `capacity` records for each entry point. It starts with any contents.
    Queue,
    /// A `bool` that says whether the current generation has launches.
    Running,
}

/// Each is a `u32`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Parameter {
    /// The node's count of workgroups on an axis, and its [reciprocal](crate::ir::reciprocal).
    Groups(usize),
    Multiplier(usize),
    Shift(usize),
    /// How many of the node's workgroups earlier launches have run.
    Earlier,
    /// The workgroups in this launch.
    Launched,
    /// How many of those each of the device's workgroups plays.
    Rounds,
    /// So many workgroups take too little time to be worth stopping before they start.
    Unchecked,
    /// Of a binding's runtime-sized array.
    Length(usize),
    Capacity,
    Depth,
}

impl Shader {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a shader is plain data")
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).expect("this same build wrote the bytes")
    }
}
