//! The job that this guest is running.

use alloc::string::String;
use alloc::vec::Vec;

use crate::bindings::wavegate::host::job;
pub use crate::bindings::wavegate::host::job::Device;
use crate::{Result, Tensor, Tensors, Wave};

/// The descriptor's `args`, as JSON.
pub fn args_json() -> String {
    job::args()
}

/// The descriptor's `inputs`.
pub fn inputs() -> Result<Tensors> {
    job::inputs().map(Tensors::new)
}

/// The descriptor's `wave`. It is an error in a job that names a module.
pub fn wave() -> Result<Wave> {
    job::given_wave().map(Wave)
}

/// Adds a tensor to the result's `outputs`, where `store` and `keep` can name it too.
pub fn output(name: &str, tensor: &Tensor) -> Result<()> {
    job::output(name, tensor.handle()?)
}

/// Adds a line to the job's log.
pub fn log(line: &str) {
    job::log(line);
}

/// The devices that the job's waves may run on.
pub fn devices() -> Vec<Device> {
    job::devices()
}

/// Tells a caller who follows the job how far it has come.
pub fn progress(done: u64, total: u64) {
    job::progress(done, total);
}

/// Sends a value to a caller who follows the job, and waits if that caller has fallen behind.
#[cfg(feature = "std")]
pub fn emit(value: &impl serde::Serialize) -> Result<()> {
    emit_json(&serde_json::to_string(value)?)
}

pub fn emit_json(json: &str) -> Result<()> {
    job::emit(json)
}
