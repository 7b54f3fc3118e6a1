//! A schedule: what a device back end is given to run.

use std::sync::Arc;

use wavegate_wave::kernel::{Native, Translation};
use wavegate_wave::program::{Value, Window};
use wavegate_wave::{Dtype, Scalar, Shape};

use crate::ir::Kernel;

#[derive(Clone, Debug)]
pub struct Schedule {
    /// All different.
    pub kernels: Vec<Arc<Kernel>>,
    /// Each starts when the one before has ended.
    pub commands: Vec<Command>,
    /// The size of [`Base::Scratch`], which may start with any contents.
    pub scratch_bytes: usize,
    /// The contents of [`Base::Literals`], which no command writes.
    pub literals: Vec<u8>,
    pub work: Work,
    /// About the most work in one launch or call, tenants' kernels aside.
    pub heaviest: Work,
    /// The values that each launch and call stores, with loops opened up.
    pub products: Vec<Vec<Value>>,
}

/// What a cost estimate is made from. A loop's body counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub bytes: u64,
    pub operations: u64,
    /// Kernel launches and library calls.
    pub launches: u64,
}

#[derive(Clone, Debug)]
pub enum Command {
    Launch(Launch),
    MatMul(LibraryMatMul),
    Conv(LibraryConv),
    Native(NativeLaunch),
    Repeat(Repeat),
}

/// Some bytes into a block of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub base: Base,
    pub offset: usize,
}

/// A block of device memory, which starts at a multiple of 256 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Operand(usize),
    Output(usize),
    Literals,
    Scratch,
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// A position in [`Schedule::kernels`].
    pub kernel: usize,
    /// How many workgroups run: at least one, and fewer than 2³¹.
    pub groups: u32,
    pub buffers: Vec<Place>,
    /// Each is `u32`, `i32`, `f32`, `u64`, `i64` or `f64`.
    pub arguments: Vec<Scalar>,
    /// Names the launch in a profile.
    pub label: &'static str,
}

/// A tenant's native kernel, which only the device's own compiler reads.
#[derive(Clone, Debug)]
pub struct NativeLaunch {
    pub kernel: Arc<Translation>,
    pub groups: [u32; 3],
    /// Each with its size in bytes.
    pub buffers: Vec<(Place, usize)>,
    pub arguments: Vec<u32>,
}

impl NativeLaunch {
    pub fn native(&self) -> &Native {
        self.kernel.native.as_ref().expect("WGSL is launched as generated kernels")
    }
}

/// `output = relu(left × right + bias)` for each of a batch, summed in `f32` or `f64`. All
/// extents and strides are below 2³¹.
#[derive(Clone, Debug)]
pub struct LibraryMatMul {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub left: Matrix,
    /// Has the dtype of `left`.
    pub right: Matrix,
    /// Never transposed. Has the dtype of `left`, or that dtype widened.
    pub output: Matrix,
    /// `n` dense elements of the output's dtype, added to each row.
    pub bias: Option<Place>,
    pub relu: bool,
    pub fast_math: bool,
}

/// Element `[batch, row, column]` is `batch * batch_stride + row * leading + column` elements
/// from `place`, with row and column exchanged if `transposed`.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub place: Place,
    pub dtype: Dtype,
    pub transposed: bool,
    /// At least the extent of the dense axis.
    pub leading: usize,
    /// May be 0 in an operand.
    pub batch_stride: usize,
}

#[derive(Clone, Debug)]
pub struct LibraryConv {
    pub input: Dense,
    pub weights: Dense,
    pub output: Dense,
    pub window: Window,
    pub fast_math: bool,
}

/// A tensor in row-major order.
#[derive(Clone, Debug)]
pub struct Dense {
    pub place: Place,
    pub dtype: Dtype,
    pub shape: Shape,
}

/// Runs `body` while the byte at `running` is not 0, testing it before each turn.
#[derive(Clone, Debug)]
pub struct Repeat {
    /// In scratch memory.
    pub running: Place,
    pub body: Vec<Command>,
    /// Whether the body changes nothing that outlasts a turn while `running` is 0, so that a
    /// device may run several turns between tests.
    pub predicated: bool,
}
