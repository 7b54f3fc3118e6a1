//! A program as a list of steps over buffers. Views have become index arithmetic, and fused
//! primitives have become the terms of one step. Nothing here depends on a device.

use smallvec::SmallVec;
use wavegate_wave::kernel::Dispatch;
use wavegate_wave::program::{Combine, Op, Value, Window};
use wavegate_wave::{Dtype, HostTensor, Scalar, Shape, TensorType};

#[derive(Clone, Debug)]
pub struct Plan {
    /// One that fusion has made needless is a temporary with no elements.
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
    /// The program's value that it holds, if it holds one.
    pub value: Option<Value>,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.elements * self.dtype.bytes()
    }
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
    Fourier(Fourier),
    Scan(Scan),
    Sort(Sort),
    Scatter(Scatter),
    Repeat(Repeat),
    Kernel(TenantKernel),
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
    /// stores meet. A buffer that is stored is loaded at the same index or not at all, and a load
    /// sees it as it was before the step.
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

/// Only planned for a device with workgroups. Both buffers are dense, and hold pairs of `f32`.
#[derive(Clone, Debug)]
pub struct Fourier {
    pub signals: usize,
    pub length: usize,
    pub sign: f64,
    pub source: BufferId,
    pub result: BufferId,
}

/// A dense buffer seen as `[outer, length, inner]`, for work along its middle axis.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Lines {
    pub fn along(ty: &TensorType, axis: usize) -> Self {
        let (shape, inner) = (ty.shape(), ty.strides()[axis]);
        Self { outer: shape[..axis].iter().product(), length: shape[axis], inner }
    }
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
/// and in its body, where only the last step sets `running`.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub running: BufferId,
    pub body: Vec<Step>,
}

/// Works in place: earlier steps have filled all its buffers but the blank ones.
#[derive(Clone, Debug)]
pub struct TenantKernel {
    pub dispatch: Dispatch,
    /// One for each binding, dense.
    pub buffers: Vec<BufferId>,
    /// The bindings that must seem to start as zeros, which is left to this step.
    pub blank: Vec<usize>,
    /// Zeros, if the kernel has a queue.
    pub status: BufferId,
}

impl Plan {
    /// For each buffer, how often steps read it.
    pub fn reads(&self) -> Vec<usize> {
        let mut reads = vec![0; self.buffers.len()];
        self.steps.iter().flat_map(Step::reads).for_each(|buffer| reads[buffer.0] += 1);
        reads
    }
}

impl Step {
    /// The buffers whose earlier contents it needs, some perhaps twice.
    pub fn reads(&self) -> Vec<BufferId> {
        match self {
            Self::Nest(nest) => nest.loads().map(|load| load.buffer).collect(),
            Self::MatMul(MatMul { left, right, epilogue, .. }) => {
                epilogue.loads().chain([left, right]).map(|load| load.buffer).collect()
            }
            Self::Conv(conv) => vec![conv.input.0, conv.weights.0],
            Self::Fourier(Fourier { source, .. })
            | Self::Scan(Scan { source, .. })
            | Self::Sort(Sort { source, .. }) => vec![*source],
            Self::Scatter(scatter) => vec![scatter.target, scatter.positions, scatter.updates],
            Self::Kernel(kernel) => kernel.buffers.iter().copied().chain([kernel.status]).collect(),
            Self::Repeat(Repeat { running, body }) => {
                body.iter().flat_map(Self::reads).chain([*running]).collect()
            }
        }
    }

    /// The buffers that it may change, some perhaps twice.
    pub fn writes(&self) -> Vec<BufferId> {
        match self {
            Self::Nest(nest) | Self::MatMul(MatMul { epilogue: nest, .. }) => {
                nest.stores.iter().map(|store| store.to.buffer).collect()
            }
            Self::Conv(conv) => vec![conv.output.0],
            Self::Fourier(transform) => vec![transform.result],
            Self::Scan(scan) => vec![scan.sums],
            Self::Sort(sort) => vec![sort.values, sort.origins],
            Self::Scatter(scatter) => vec![scatter.target],
            Self::Kernel(TenantKernel { dispatch, buffers, status, .. }) => {
                let bound = buffers.iter().zip(&dispatch.translation.bindings);
                let written = bound.filter(|(_, binding)| binding.is_written);
                written.map(|(&buffer, _)| buffer).chain([*status]).collect()
            }
            Self::Repeat(repeat) => repeat.body.iter().flat_map(Self::writes).collect(),
        }
    }
}

impl Nest {
    /// A map that only stores one term, which names no other.
    pub fn storing(kind: TermKind, dtype: Dtype, rows: &[usize], to: Access) -> Self {
        Self {
            rows: rows.into(),
            columns: Shape::new(),
            terms: vec![Term { kind, dtype }],
            stores: vec![Store { to, value: TermId(0) }],
        }
    }

    /// The extents of the rows' axes, then of the columns'.
    pub fn axes(&self) -> Shape {
        self.rows.iter().chain(&self.columns).copied().collect()
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().product()
    }

    pub fn column_count(&self) -> usize {
        self.columns.iter().product()
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.terms.iter().filter_map(|term| match &term.kind {
            TermKind::Load(access) => Some(access),
            _ => None,
        })
    }

    /// A term's arguments, if it is this operation.
    pub fn arguments(&self, term: TermId, wanted: Op) -> Option<&[TermId]> {
        match &self.terms[term.0].kind {
            TermKind::Map(op, args) if *op == wanted => Some(args),
            _ => None,
        }
    }

    /// When each term can be computed.
    pub fn stages(&self) -> Vec<Stage> {
        let mut stages: Vec<Stage> = Vec::with_capacity(self.terms.len());
        for Term { kind, .. } in &self.terms {
            let sources = kind.sources();
            let sources = || sources.iter().map(|source| stages[source.0]);
            let reductions = sources().map(|stage| stage.reductions).max().unwrap_or(0);
            let varies = kind.index().is_some_and(|index| self.follows_columns(index))
                || sources().any(|stage| stage.varies);
            stages.push(match kind {
                TermKind::Reduce(..) => Stage { reductions: reductions + 1, varies: false },
                _ => Stage { reductions, varies: varies || *kind == TermKind::Product },
            });
        }
        stages
    }

    /// Whether an index has a stride on any column.
    pub fn follows_columns(&self, index: &Index) -> bool {
        index.strides[self.rows.len()..].iter().any(|&stride| stride != 0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stage {
    /// The passes over the columns that must end first.
    pub reductions: usize,
    /// Whether it can differ between the columns of a row.
    pub varies: bool,
}

impl Access {
    /// A buffer's elements in order, over these axes.
    pub fn dense(buffer: BufferId, shape: &[usize]) -> Self {
        Self { buffer, index: Index::dense(shape, 0) }
    }
}

impl Index {
    /// The row-major index over `shape` that starts at `offset`.
    pub fn dense(shape: &[usize], offset: usize) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as i64;
        let strides = (0..shape.len()).map(|axis| if shape[axis] > 1 { stride(axis) } else { 0 });
        Self { offset: offset as i64, strides: strides.collect(), ..Self::default() }
    }

    /// The least and the greatest that it is over these axes, without its terms.
    pub fn range(&self, axes: &[usize]) -> (i64, i64) {
        let reaches = self.strides.iter().zip(axes).map(|(stride, &n)| stride * (n as i64 - 1));
        reaches.fold((self.offset, self.offset), |(least, greatest), reach| {
            (least + reach.min(0), greatest + reach.max(0))
        })
    }
}

impl TermKind {
    pub fn index(&self) -> Option<&Index> {
        match self {
            Self::Index(index) | Self::Load(Access { index, .. }) => Some(index),
            _ => None,
        }
    }

    /// The terms that it names.
    pub fn sources(&self) -> SmallVec<[TermId; 3]> {
        match self {
            Self::Constant(_) | Self::Product => SmallVec::new(),
            Self::Index(index) | Self::Load(Access { index, .. }) => {
                index.terms.iter().map(|&(term, _)| term).collect()
            }
            Self::Map(_, args) => args.clone(),
            Self::Reduce(_, source) => smallvec::smallvec![*source],
        }
    }
}
