//! Where CUDA and OpenCL differ. Each prelude gives the same names to its own language's types
//! and built-in functions.

use wavegate_wave::Dtype;

use crate::ir::{Kernel, Memory, VECTOR_BYTES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Cuda,
    OpenCl,
}

impl Dialect {
    pub(super) fn prelude(self, kernel: &Kernel) -> String {
        let own = match self {
            Self::Cuda => include_str!("prelude.cu"),
            Self::OpenCl => include_str!("prelude.cl"),
        };
        let pragma = match self {
            Self::OpenCl if kernel.uses(Dtype::F64) => {
                "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
            }
            _ => "",
        };
        let stop = if kernel.polls && self == Self::Cuda { include_str!("stop.cu") } else { "" };
        [pragma, own, include_str!("prelude.h"), stop].concat()
    }

    pub(super) fn qualifiers(self, workgroup: u32, resident: Option<u32>) -> String {
        match self {
            Self::Cuda => {
                let resident = resident.map(|count| format!(", {count}")).unwrap_or_default();
                format!("extern \"C\" __global__ __launch_bounds__({workgroup}{resident}) void")
            }
            Self::OpenCl => {
                format!("kernel __attribute__((reqd_work_group_size({workgroup}, 1, 1))) void")
            }
        }
    }

    /// Never `restrict`: a CUDA compiler may move such a load above the wait for the kernel before.
    pub(super) fn buffer_parameter(self, constness: &str, position: usize) -> String {
        match self {
            Self::Cuda => format!("{constness}u8* b{position}"),
            Self::OpenCl => format!("global {constness}u8* b{position}, u64 offset{position}"),
        }
    }

    pub(super) fn stop_parameters(self) -> String {
        match self {
            Self::Cuda => "volatile u32* seen, volatile u32* asked".to_owned(),
            Self::OpenCl => "volatile global u8* flags, u64 flag".to_owned(),
        }
    }

    pub(super) fn stopped(self) -> &'static str {
        match self {
            Self::Cuda => "is_stopped(seen, asked)",
            Self::OpenCl => "flags[flag] != 0",
        }
    }

    /// The lines that a function starts with.
    pub(super) fn opening(self, kernel: &Kernel) -> Vec<String> {
        let mut lines = Vec::new();
        if kernel.workgroup_bytes > 0 {
            let space = if self == Self::Cuda { "__shared__" } else { "local" };
            let vectors = kernel.workgroup_bytes.div_ceil(VECTOR_BYTES);
            lines.push(format!("{space} u32x4 workgroup[{vectors}];"));
        }
        match self {
            Self::Cuda => {
                lines.push(
                    "const u32 item = threadIdx.x, group = first_group + blockIdx.x;".to_owned(),
                );
                lines.push("follow_previous_kernel();".to_owned());
            }
            Self::OpenCl => {
                lines.push("const u32 item = get_local_id(0);".to_owned());
                let first_group = "get_global_offset(0) / get_local_size(0)";
                lines.push(format!("const u32 group = {first_group} + get_group_id(0);"));
                lines.extend((0..kernel.buffers.len()).map(|at| format!("b{at} += offset{at};")));
            }
        }
        lines
    }

    /// The qualifier of a pointer into `memory`.
    pub(super) fn space(self, memory: Memory) -> &'static str {
        match (self, memory) {
            (Self::Cuda, _) | (_, Memory::Private(_)) => "",
            (Self::OpenCl, Memory::Buffer(_)) => "global ",
            (Self::OpenCl, Memory::Workgroup) => "local ",
        }
    }

    pub(super) fn barrier(self) -> &'static str {
        match self {
            Self::Cuda => "__syncthreads();",
            Self::OpenCl => "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
        }
    }

    /// What follows the name of a C math function for a dtype.
    pub(super) fn suffix(self, dtype: Dtype) -> &'static str {
        if self == Self::Cuda && dtype == Dtype::F32 { "f" } else { "" }
    }
}
