//! The few primitives that every operator lowers to, with all shapes concrete.
//!
//! A compiler or device may rely on these, which the builder upholds:
//! - Nodes are in dependency order, and each is needed by an output.
//! - A node without elements is a [`Prim::Fill`], an [`Prim::Operand`] or belongs to a
//!   [`Prim::Repeat`], and no other primitive reads one.
//! - `f16` and `bf16` are only stored and moved. The primitives that compute on them are
//!   [`Op::Cast`], [`Op::Select`], [`Prim::Sort`], [`Prim::MatMul`] and [`Prim::Conv`].
//! - No primitive can reach outside its source, whatever the data.
//!
//! Views and reshapes that change nothing are kept, so that a wave lowers to the same nodes at
//! every batch size. The proof that rows are independent compares such lowerings.

use smallvec::SmallVec;

use crate::kernel::Dispatch;
use crate::{HostTensor, Scalar, TensorType};

/// The position of a node in [`Program::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The wave's inputs in their declared order, then its resident constants.
    pub operands: Vec<TensorType>,
    pub nodes: Vec<Node>,
    /// The wave's outputs in their declared order, then its fault word if it makes checks.
    /// A value may stand here twice, and may be an operand.
    pub outputs: Vec<Value>,
    /// Whether TF32 and approximate functions are allowed.
    pub fast_math: bool,
    pub in_place: Vec<InPlace>,
}

/// An output that is bound to the same memory as an operand. It is either a scatter into an operand
/// which nothing else reads, whose base then need not be copied, or a map of the operand's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct InPlace {
    pub operand: usize,
    pub output: usize,
}

impl Program {
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.node(value).ty
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub prim: Prim,
    pub ty: TensorType,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prim {
    /// One of [`Program::operands`].
    Operand(usize),
    /// The same element everywhere.
    Fill(Scalar),
    /// Elements known at validation.
    Literal(HostTensor),
    /// Each element's own coordinate on `axis`, as `i64`.
    Iota { axis: usize },
    /// `op` on each element. Every argument has the node's shape.
    Map { op: Op, args: SmallVec<[Value; 3]> },
    /// The source's elements in the same row-major order.
    Reshape(Value),
    /// Transposes, slices, flips, broadcasts and windows: one coordinate for each source axis.
    View { source: Value, coordinates: Vec<Affine> },
    /// Like a view, but a coordinate may be data.
    Gather { source: Value, coordinates: Vec<Coordinate> },
    /// Combines the elements along `axes` (ascending, possibly none), which stay with extent 1.
    /// The order is unspecified but the same on each run of one plan.
    Reduce { op: Combine, source: Value, axes: SmallVec<[usize; 4]> },
    /// The inclusive running sum along `axis`.
    Scan { source: Value, axis: usize },
    /// `base`, with each of `updates` written at the row-major position that `positions` (`i64`,
    /// shaped as `updates`) gives, as if one after another. A position outside `base` is skipped.
    /// Many floats that are added at one position may be summed first.
    Scatter {
        base: Value,
        positions: Value,
        updates: Value,
        /// How an update meets what is there; `None` replaces it.
        combine: Option<Combine>,
        /// The positions differ from each other whatever the data, so order cannot matter.
        distinct: bool,
    },
    /// `[batch.., m, k]` times `[batch.., k, n]`, with equal batch axes and dtypes. The node's
    /// dtype is the operands', widened.
    MatMul { left: Value, right: Value },
    /// A convolution, whose dtype is the operands', widened. It equals `expanded`, so a device
    /// with no library for it computes that instead.
    Conv { input: Value, weights: Value, window: Window, expanded: Value },
    /// The Fourier transform of `[signals, length, 2]` in `f32`, with this sign in its exponent. The
    /// length has only small factors. It too equals `expanded`.
    Fourier { source: Value, sign: f64, expanded: Value },
    /// The first elements of a stable sort along `axis`, as many as the node's extent there.
    /// NaN is greater than every number, and the two zeros are equal.
    Sort { source: Value, axis: usize, descending: bool },
    /// Where on its axis each element of a [`Prim::Sort`] came from, as `i64`.
    SortOrigins(Value),
    /// The index of a loop's current turn: `i64`, rank 0. It names its loop, whose body is every
    /// node that depends on it by a path that does not pass through the loop's `Repeat`.
    Turn,
    /// A tensor that a loop carries, as it stands at the start of a turn.
    Carried { turn: Value, initial: Value },
    /// Runs turns until `go_on` (`bool`, rank 0) comes out false or `max_turns` (`i64`, rank 0)
    /// have run. After every turn, the last too, each carried tensor takes its next value, all at
    /// once. The node is the number of turns run: `i64`, rank 0.
    Repeat { turn: Value, max_turns: Value, go_on: Value, carries: Vec<Carry> },
    /// What one of a [`Prim::Repeat`]'s `carries` holds when the loop has ended.
    Final { repeat: Value, carry: usize },
    /// Runs a tenant's kernel and all that it launches, with a copy of each buffer that it writes.
    /// The node is its [status words](crate::kernel::STATUS_WORDS).
    Kernel(Box<Dispatch>),
    /// What a [`Prim::Kernel`] leaves in one of its bindings.
    Written { kernel: Value, binding: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Carry {
    /// A [`Prim::Carried`].
    pub current: Value,
    pub next: Value,
}

/// A source coordinate: `offset`, plus `step` times the node's coordinate on each listed axis.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Affine {
    pub offset: i64,
    /// Pairs of an axis of the node and its step.
    pub steps: SmallVec<[(usize, i64); 2]>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Coordinate {
    Affine(Affine),
    /// An `i64` tensor of the node's shape, which the device clamps to the source axis.
    Data(Value),
}

/// The geometry of a convolution of `[n, channels, space..]` with `[filters, channels / groups,
/// space..]`. Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Zeros before and after.
    pub pads: Vec<(usize, usize)>,
    pub groups: usize,
}

/// An operation on single elements. Arguments share one dtype, which is also the result's unless
/// a variant says otherwise. Integers wrap, and no operation traps.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::VariantArray,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum Op {
    /// To the node's dtype, as [`Scalar::from_f64`] and [`Scalar::from_i128`] convert, except
    /// that a 16-bit float is only cast to and from `f32`.
    Cast,
    // On numbers.
    Neg,
    Abs,
    // On floats.
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    // On two numbers.
    Add,
    Sub,
    Mul,
    /// Integers round toward zero, and dividing one by 0 gives 0.
    Div,
    /// Has the dividend's sign. An integer's remainder by 0 is 0.
    Rem,
    /// Floats as C's `pow`. Integers exactly, wrapping; a negative power rounds toward zero.
    Pow,
    /// NaN if either is. Also on `bool`.
    Max,
    Min,
    // On the bits of integers, and on `bool`.
    Not,
    And,
    Or,
    Xor,
    /// On unsigned integers. A shift by the width or more gives 0.
    ShiftLeft,
    ShiftRight,
    // On numbers and `bool`, giving `bool`.
    Equal,
    Less,
    LessOrEqual,
    /// Takes a `bool`, the value if true, and the value if false.
    Select,
}

/// An associative [`Op`]. `Max` and `Min` also apply to `bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::VariantArray)]
pub enum Combine {
    Add,
    Mul,
    Max,
    Min,
}

impl Combine {
    pub fn op(self) -> Op {
        match self {
            Self::Add => Op::Add,
            Self::Mul => Op::Mul,
            Self::Max => Op::Max,
            Self::Min => Op::Min,
        }
    }

    /// The result of combining no elements.
    pub fn identity(self, dtype: crate::Dtype) -> Scalar {
        let value = match self {
            Self::Add => 0.0,
            Self::Mul => 1.0,
            Self::Max if dtype == crate::Dtype::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::from_f64(dtype, value)
    }
}

impl Prim {
    /// The values that this primitive names.
    pub fn sources(&self) -> SmallVec<[Value; 3]> {
        match self {
            Self::Operand(_)
            | Self::Fill(_)
            | Self::Literal(_)
            | Self::Iota { .. }
            | Self::Turn => SmallVec::new(),
            Self::Map { args, .. } => args.clone(),
            Self::Reshape(source)
            | Self::SortOrigins(source)
            | Self::View { source, .. }
            | Self::Reduce { source, .. }
            | Self::Scan { source, .. }
            | Self::Sort { source, .. }
            | Self::Written { kernel: source, .. }
            | Self::Final { repeat: source, .. } => smallvec::smallvec![*source],
            Self::Kernel(dispatch) => dispatch.buffers[..].into(),
            Self::Gather { source, coordinates } => {
                let data = coordinates.iter().filter_map(|coordinate| match coordinate {
                    Coordinate::Data(value) => Some(*value),
                    Coordinate::Affine(_) => None,
                });
                std::iter::once(*source).chain(data).collect()
            }
            Self::Scatter { base, positions, updates, .. } => [*base, *positions, *updates].into(),
            Self::MatMul { left, right } => smallvec::smallvec![*left, *right],
            Self::Fourier { source, expanded, .. } => [*source, *expanded][..].into(),
            Self::Conv { input, weights, expanded, .. } => [*input, *weights, *expanded].into(),
            Self::Carried { turn, initial } => smallvec::smallvec![*turn, *initial],
            Self::Repeat { turn, max_turns, go_on, carries } => {
                let carried = carries.iter().flat_map(|carry| [carry.current, carry.next]);
                [*turn, *max_turns, *go_on].into_iter().chain(carried).collect()
            }
        }
    }
}
