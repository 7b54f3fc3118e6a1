//! Runs a guest in a fresh wasmtime instance. All of wasmtime is behind this crate, which knows
//! nothing of HTTP, tenants or devices: a [`Host`] stands for them.

mod host;

pub use host::{CompletionHandle, Host, Pending, TensorHandle, WaveHandle};
