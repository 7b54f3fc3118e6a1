//! The kernel IR: structured statements over typed scalars, run by a line of equal workgroups.
//!
//! Equal kernels compile to the same code, so a kernel is its own cache key.

mod builder;
mod pointer;
mod value;
mod walk;

pub use builder::{Binding, Builder, Built};
pub use pointer::Pointer;
pub use value::{Val, reciprocal};
pub use walk::{Lifetimes, walk};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    /// Work-items in each workgroup.
    pub workgroup: u32,
    /// Untyped, and each aligned to 16 bytes. Two may be the same memory.
    pub buffers: Vec<Permission>,
    pub arguments: Vec<Dtype>,
    /// The size of [`Memory::Workgroup`].
    pub workgroup_bytes: usize,
    /// The size of each [`Memory::Private`].
    pub private: Vec<usize>,
    /// The dtype of each [`Variable`].
    pub variables: Vec<Dtype>,
    pub body: Vec<Statement>,
    /// Whether approximate functions are allowed.
    pub fast_math: bool,
    /// Whether it may run for any time, and so asks whether it is [`Expression::Stopped`].
    pub polls: bool,
    /// How many of its workgroups should share a multiprocessor's registers, if that is known.
    pub resident: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Permission {
    Read,
    ReadWrite,
}

/// A position in [`Kernel::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Constant(Scalar),
    Variable(Variable),
    /// A position in [`Kernel::arguments`].
    Argument(u32),
    /// The work-item's index in its workgroup, as `u32`.
    Item,
    /// The workgroup's index in the launch, as `u32`.
    Group,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Statement {
    /// Declares a variable, which is seen until the end of the enclosing block.
    Let(Variable, Expression),
    Assign(Variable, Value),
    /// Declares variables of one dtype from consecutive elements. Several make a vector: a power
    /// of two of them, 16 bytes at most, at an index that is a multiple of their number.
    Load(SmallVec<[Variable; 4]>, Address),
    /// Writes consecutive elements, under the rules of [`Statement::Load`].
    Store(Address, SmallVec<[Value; 4]>),
    If {
        condition: Value,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Repeats until a [`Statement::Break`].
    Loop(Vec<Statement>),
    Break,
    /// A block that a [`Statement::Exit`] inside it can leave. No two have the same label.
    Scope(u32, Vec<Statement>),
    Exit(u32),
    /// Waits for the whole workgroup, and makes its writes to any memory visible within it.
    /// Absent from a kernel whose workgroup is one work-item.
    Barrier,
    Matrix(Box<MatrixStep>),
}

/// A subgroup of 32 adds the product of a 16×16 and a 16×8 matrix of 16-bit floats to `f32` sums.
/// The elements are spread over its work-items as for PTX's `mma.m16n8k16`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatrixStep {
    pub dtype: Dtype,
    /// Each operand is a `u32` that holds two elements.
    pub left: [Value; 4],
    pub right: [Value; 2],
    /// Declared earlier, and updated in place.
    pub sums: [Variable; 4],
}

/// The dtype of an expression is that of the variable it declares.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expression {
    Copy(Value),
    /// With exactly the meaning that [`Op`] documents.
    Map(Op, SmallVec<[Value; 3]>),
    /// The same bits as another dtype of the same width.
    Bitcast(Value),
    /// The upper half of the product of two `u32`.
    MultiplyHigh(Value, Value),
    /// `a * b + c` on floats, rounded once or twice, whichever is faster.
    MultiplyAdd(Value, Value, Value),
    /// The value held by the work-item whose index differs from this one's in the bits of the
    /// mask, which is less than the subgroup size. The whole subgroup takes part.
    ShuffleXor(Value, u32),
    Intrinsic(Intrinsic, SmallVec<[Value; 3]>),
    /// What a 32-bit integer held before it met the operand, with no ordering of other accesses.
    /// Some targets also add to a `u64`.
    Atomic(Atomic, Address, Value),
    Subgroup(Subgroup),
    /// Whether the run has been asked to stop. Work-items may learn of it at different times.
    Stopped,
}

/// A function that is no [`Op`], since no operator needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Intrinsic {
    // On `u32`.
    CountOnes,
    LeadingZeros,
    // On `f32` and `f64`.
    Trunc,
    InverseSqrt,
    Exp2,
    Log2,
    Asinh,
    Acosh,
    Atanh,
    Atan2,
    /// Where one argument is NaN, the other.
    MinNumber,
    MaxNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Atomic {
    /// The operand only gives the dtype.
    Load,
    Add,
    And,
    Or,
    Xor,
    Min,
    Max,
    Exchange,
    /// Exchanges if the element equals this.
    CompareExchange(Value),
}

/// An operation of a subgroup of 32. `lanes` is a `u32` with a bit for each that takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subgroup {
    /// The lanes that are here together.
    ActiveLanes,
    /// The lanes whose condition is true.
    Ballot { lanes: Value, condition: Value },
    /// The value of another lane, which is unspecified unless that lane takes part.
    Shuffle { lanes: Value, value: Value, from: Value },
}

/// An element. The index is `u32` or `u64`, and counts elements of the dtype that is moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    pub memory: Memory,
    pub index: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    /// A position in [`Kernel::buffers`].
    Buffer(u32),
    /// Untyped and aligned to 16 bytes. It starts with unspecified contents.
    Workgroup,
    /// One of the work-item's own arrays. It is untyped, starts with unspecified contents, and
    /// takes no vectors.
    Private(u32),
}

/// The work-items that a [`Subgroup`] operation or a [`MatrixStep`] takes.
pub const SUBGROUP: usize = 32;
/// The most bytes that one load or store moves.
pub const VECTOR_BYTES: usize = 16;

impl Kernel {
    pub fn uses(&self, dtype: Dtype) -> bool {
        self.variables.contains(&dtype) || self.arguments.contains(&dtype)
    }

    pub fn dtype(&self, value: Value) -> Dtype {
        match value {
            Value::Constant(scalar) => scalar.dtype(),
            Value::Variable(Variable(index)) => self.variables[index as usize],
            Value::Argument(index) => self.arguments[index as usize],
            Value::Item | Value::Group => Dtype::U32,
        }
    }
}

/// The unsigned integer of a width.
pub fn unsigned(bytes: usize) -> Dtype {
    [Dtype::U8, Dtype::U16, Dtype::U32, Dtype::U64][bytes.ilog2() as usize]
}
