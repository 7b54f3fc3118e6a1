//! Runs waves on every route of every device that is present, with no sidecar, and holds the
//! results against the interpreter's. It serves this crate's tests and `time-waves`.

mod case;
mod devices;
pub mod random;
mod run;
pub mod workloads;

pub use case::{Case, Tolerance, noise, whole};
pub use devices::{compiles_slowly, devices, devices_of, seeds, setting, skip};
pub use run::{Bound, name};
