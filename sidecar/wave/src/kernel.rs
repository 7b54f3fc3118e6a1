//! What a wave knows of a tenant's kernel: its source until it is linked, and from then on only
//! its interface and translated bytes that this crate never looks into.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::program::Value;
use crate::{Code, Dtype, Error, Scalar};

/// Everything that decides a translation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    pub text: String,
    /// `None` for the shader's only compute entry point.
    pub entry: Option<String>,
    /// Each value is an `f64`.
    pub overrides: Vec<(String, Scalar)>,
    /// The entry points that can be launched from the device.
    pub children: Vec<String>,
}

/// A `Kernel`'s code, as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Written {
    Wgsl(Source),
    /// The device's own compiler reads it, so it needs no translator.
    Native(Translation),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Translation {
    /// Those that the entry points use.
    pub bindings: Vec<Binding>,
    pub code: Vec<u8>,
    /// Set if `code` is the tenant's own text or SPIR-V, which nothing has made safe.
    pub native: Option<Native>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Cuda,
    Ptx,
    Opencl,
    Spirv,
}

impl Language {
    /// What a tenant without the grant is told.
    pub fn refusal(self) -> Error {
        let detail = format!(
            "\"{self}\" is a native language, which cannot be made safe on a shared device, and this \
             tenant has no grant for it; write the kernel in \"wgsl\", or ask the operator for \
             `native_kernels`"
        );
        Error::new(Code::Forbidden, detail)
    }
}

/// How a native kernel is built and launched. Its parameters are a pointer for each binding, and
/// then [`Dispatch::arguments`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Native {
    pub language: Language,
    /// `None` for the code's only kernel.
    pub entry: Option<String>,
    /// `None` for the size that the kernel requires, or else one work-item.
    pub workgroup: Option<[u32; 3]>,
    /// CUDA's dynamic shared memory.
    pub workgroup_bytes: u32,
    /// How many launches from the device can wait at once, if it makes any.
    pub capacity: Option<u32>,
    /// Where its node is in the wave, unless that is in a called one.
    pub pointer: Option<String>,
}

impl Native {
    /// Places an error at one of the node's attributes. The pointer is relative to the descriptor.
    pub fn locate(&self, attribute: &str, error: Error) -> Error {
        let place = self.pointer.as_ref().map(|node| format!("{node}/attrs/{attribute}"));
        Error { pointer: place, ..error }.within("wave")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    /// A position among the node's inputs and then its outputs.
    pub slot: usize,
    pub name: String,
    pub is_written: bool,
    /// The code stays inside any buffer of at least this size.
    pub least_bytes: usize,
    /// The stride of the runtime-sized array that it ends with. `least_bytes` holds one element.
    pub stride: Option<usize>,
    /// The float that it is made of, if it has no other scalars.
    pub float: Option<Dtype>,
}

/// The bounds on launches from the device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub capacity: u32,
    pub depth: u32,
}

/// A kernel with its buffers and its grid.
#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub translation: Arc<Translation>,
    /// For each binding, what it holds at the start. Each has at least its `least_bytes`.
    pub buffers: Vec<Value>,
    /// For each binding, the length of its runtime-sized array, or else 1.
    pub lengths: Vec<u32>,
    /// None is 0, and their product is at most [`limits::KERNEL_GROUPS`](crate::limits).
    pub groups: [u32; 3],
    pub queue: Option<Queue>,
    /// A native kernel's integer parameters.
    pub arguments: Vec<u32>,
}

/// The `u32`s that a kernel counts its launches in. They start as zeros, and the first is its
/// [`Fault`], if it has one.
pub const STATUS_WORDS: usize = 8 + 8 * crate::limits::KERNEL_CHILDREN;

/// Why a launch from the device was refused.
#[derive(Clone, Copy, Debug, strum::VariantArray)]
pub enum Fault {
    Capacity = 1,
    Depth,
    Groups,
    Flag,
}
