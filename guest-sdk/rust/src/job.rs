//! The job that this guest is running.

use alloc::string::String;

use crate::bindings::wavegate::host::job;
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
    job::output(name, &tensor.0)
}

/// Adds a line to the job's log.
pub fn log(line: &str) {
    job::log(line);
}
