//! Write Wavegate guests in Rust. `wavegate new rust DIR` starts a project.
//!
//! ```no_run
//! use wavegate_guest::{Result, Tensor, ops};
//!
//! wavegate_guest::entry!(roots);
//!
//! fn roots(numbers: Vec<f32>) -> Result<Vec<f32>> {
//!     let x = Tensor::new(&[numbers.len()], &numbers)?;
//!     ops::sqrt(&x * &x + 1.0).to_vec()
//! }
//! ```
#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

mod arithmetic;
pub mod checkpoint;
#[cfg(feature = "std")]
#[doc(hidden)]
pub mod entry;
mod error;
pub mod job;
mod operand;
mod tensor;
mod wave;

pub use bindings::wavegate::host::errors::Error;
pub use bindings::wavegate::host::tensors::Dtype;
pub use error::Result;
pub use operand::{Operand, apply, evaluate};
pub use tensor::{Element, Tensor, Tensors};
pub use wave::{Completion, Wave};

/// The standard library's own would grow the memory in every job, which is two system calls.
#[cfg(all(feature = "heap", target_os = "unknown"))]
#[global_allocator]
static HEAP: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// A function for each operator. One that has optional inputs or attributes also has a struct that
/// sets them: `ops::Softmax::default().axis(0).apply(&x)`.
#[cfg(feature = "ops")]
#[allow(clippy::too_many_arguments, reason = "ONNX decides what an operator takes")]
pub mod ops {
    include!("ops.rs");
}

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        ownership: Borrowing { duplicate_if_necessary: false },
        pub_export_macro: true,
        export_macro_name: "export_guest",
    });
}

/// Makes a function the guest's entry point.
///
/// The function has the form `fn(A) -> Result<R>`. The job's `args` are deserialized into `A`,
/// and `R` is serialized into the job's `result`. Use `()` for either to go without.
#[cfg(feature = "std")]
#[macro_export]
macro_rules! entry {
    ($function:path) => {
        $crate::raw_entry!(|| $crate::entry::call($function));
    };
}

/// Like `entry!`, without serde: the function has the form `fn() -> Result<Option<String>>`, where
/// the string is JSON.
#[macro_export]
macro_rules! raw_entry {
    ($function:expr) => {
        const _: () = {
            extern crate alloc;

            struct Entry;

            impl $crate::bindings::Guest for Entry {
                fn run() -> $crate::Result<Option<alloc::string::String>> {
                    $function()
                }
            }

    $crate::bindings::export_guest!(Entry with_types_in $crate::bindings);
        };
    };
}
