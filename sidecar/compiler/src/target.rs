//! What scheduling needs to know of a device, as data.

use wavegate_wave::Dtype;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The most work-items that a workgroup may have: a power of two.
    pub workgroup: u32,
    /// How many neighbouring work-items can exchange values by shuffles.
    pub subgroup: Option<u32>,
    /// Whether a subgroup can run a [`MatrixStep`](crate::ir::MatrixStep).
    pub matrix_units: bool,
    /// Whether those are so fast that an `f32` product is best made of six `bf16` ones.
    pub multiplies_in_pieces: bool,
    /// The memory that one workgroup may declare: 32 KiB at least, or 48 with matrix units.
    pub workgroup_bytes: usize,
    /// Multiprocessors or cores.
    pub compute_units: usize,
    /// The most bytes of parameters that a kernel may take.
    pub parameter_bytes: usize,
    pub f64: bool,
    /// Whether a `u64` can be [added to](crate::ir::Atomic::Add) atomically.
    pub wide_atomics: bool,
    /// Whether a running kernel can learn that it is [stopped](crate::ir::Expression::Stopped).
    pub stops: bool,
    pub libraries: Libraries,
}

/// The library calls that a schedule may make. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Libraries {
    /// The operand dtypes that a library matmul takes.
    pub matmul: Vec<Dtype>,
    /// Whether a library matmul can add a bias and apply ReLU.
    pub matmul_epilogue: bool,
}

impl Target {
    /// An A100 or H100, through CUDA, with no libraries.
    pub fn cuda(multiprocessors: usize) -> Self {
        Self {
            workgroup: 1024,
            subgroup: Some(32),
            matrix_units: true,
            multiplies_in_pieces: true,
            workgroup_bytes: 48 << 10,
            compute_units: multiprocessors,
            parameter_bytes: 4096,
            f64: true,
            wide_atomics: true,
            stops: true,
            libraries: Libraries::default(),
        }
    }

    /// What OpenCL 1.2 devices have in common, and `f64` and wide atomics, with no libraries.
    pub fn opencl(compute_units: usize) -> Self {
        Self {
            workgroup: 256,
            subgroup: None,
            matrix_units: false,
            multiplies_in_pieces: false,
            workgroup_bytes: 32 << 10,
            parameter_bytes: 1024,
            ..Self::cuda(compute_units)
        }
    }

    /// Native code, where a workgroup is one work-item and one task for a core.
    pub fn cpu(cores: usize) -> Self {
        let workgroup_bytes = wavegate_wave::limits::WORKGROUP_BYTES;
        Self { workgroup: 1, workgroup_bytes, parameter_bytes: usize::MAX, ..Self::opencl(cores) }
    }
}
