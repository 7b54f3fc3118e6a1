//! A program as a list of steps over buffers. Views have become index arithmetic, and fused
//! primitives have become the terms of one step. Nothing here depends on a device.

use smallvec::SmallVec;
use wavegate_wave::program::{Combine, Op, Window};
use wavegate_wave::{Dtype, HostTensor, Scalar, Shape};

#[derive(Clone, Debug)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    /// Together they write every element of every output. No step is empty.
    pub steps: Vec<Step>,
    pub fast_math: bool,
}

/// The position of a buffer in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Debug)]
pub struct Buffer {
    pub role: Role,
    pub dtype: Dtype,
    pub elements: usize,
}

#[derive(Clone, Debug)]
pub enum Role {
    Operand(usize),
    /// Later steps may read it too.
    Output(usize),
    Literal(HostTensor),
    /// Given a place in scratch memory by the memory plan.
    Temporary,
}

#[derive(Clone, Debug)]
pub enum Step {
    Nest(Nest),
    MatMul(MatMul),
    Conv(Conv),
    Scan(Scan),
    Sort(Sort),
    Scatter(Scatter),
    Repeat(Repeat),
}

/// A loop nest: independent rows, each of which may reduce over its columns, several times.
/// Axes are numbered through `rows` and then `columns`, and the last varies fastest.
#[derive(Clone, Debug)]
pub struct Nest {
    pub rows: Shape,
    /// Empty unless a term reduces.
    pub columns: Shape,
    /// In dependency order.
    pub terms: Vec<Term>,
    /// A store whose index has no stride on any column happens once in each row. No two
    /// stores meet, and no term loads an element that another point of the nest stores.
    pub stores: Vec<Store>,
}

/// The position of a term in [`Nest::terms`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TermId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub kind: TermKind,
    pub dtype: Dtype,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    Constant(Scalar),
    /// The index itself, as `i64`.
    Index(Index),
    Load(Access),
    Map(Op, SmallVec<[TermId; 3]>),
    /// Combines a term over all the columns of the row.
    Reduce(Combine, TermId),
    /// In a [`MatMul`]'s epilogue: the product's element at this point.
    Product,
}

/// `offset`, plus each axis's coordinate times its stride, plus each `i64` term times its factor.
/// Clamps, quotients and remainders are ordinary terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Index {
    pub offset: i64,
    /// One for each axis.
    pub strides: SmallVec<[i64; 4]>,
    pub terms: SmallVec<[(TermId, i64); 1]>,
}

/// An element of a buffer. The index counts elements, and is always inside the buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    pub index: Index,
}

#[derive(Clone, Debug)]
pub struct Store {
    /// Has no terms in its index.
    pub to: Access,
    pub value: TermId,
}

#[derive(Clone, Debug)]
pub struct MatMul {
    pub batch: Shape,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Over the axes `[batch.., m, k]`, with no terms in its index.
    pub left: Access,
    /// Over the axes `[batch.., k, n]`, with no terms in its index.
    pub right: Access,
    /// What is done with the product. Its rows are exactly `[batch.., m, n]`; it has no columns.
    pub epilogue: Nest,
}

/// Only planned for a device whose library takes it. All three buffers are dense.
#[derive(Clone, Debug)]
pub struct Conv {
    pub input: (BufferId, Shape),
    pub weights: (BufferId, Shape),
    pub output: (BufferId, Shape),
    pub window: Window,
}

/// A dense buffer seen as `[outer, length, inner]`, for work along its middle axis.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub lines: Lines,
    pub source: BufferId,
    pub sums: BufferId,
}

/// Writes the first `keep` of each sorted line, as `[outer, keep, inner]`.
#[derive(Clone, Debug)]
pub struct Sort {
    pub lines: Lines,
    pub keep: usize,
    pub descending: bool,
    pub source: BufferId,
    pub values: BufferId,
    pub origins: BufferId,
}

/// Updates `target` in place; an earlier step has filled it. The other two are dense.
#[derive(Clone, Debug)]
pub struct Scatter {
    pub target: BufferId,
    pub positions: BufferId,
    pub updates: BufferId,
    pub combine: Option<Combine>,
    pub distinct: bool,
}

/// Runs `body` while the one `bool` in `running` is true, testing it before each turn. Counting
/// turns, moving the carried tensors and setting `running` are ordinary steps, before the loop
/// and in its body.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub running: BufferId,
    pub body: Vec<Step>,
}
