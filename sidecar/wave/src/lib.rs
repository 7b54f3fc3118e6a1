//! What a wave is and what it means: tensor types, their JSON, the operators, and the contract
//! that validation derives. This crate does no I/O and knows devices only by name.
//!
//! A wave goes from [`Wave::parse`] through [`Wave::link`] to [`Contract::validate`], which
//! lowers it to a [`program::Program`].
#![forbid(unsafe_code)]

pub mod arithmetic;
mod bind;
mod builder;
mod contract;
mod device_kind;
mod dimension;
mod dtype;
mod error;
mod graph;
pub mod json;
pub mod kernel;
pub mod limits;
mod link;
mod lower;
pub mod operators;
mod outline;
mod padding;
mod parse;
pub mod program;
mod rows;
mod scalar;
mod sketch;
mod tensor;
mod updates;

pub use contract::{Contract, Input, Refusal};
pub use device_kind::DeviceKind;
pub use dtype::Dtype;
pub use error::{Code, Error, Result};
pub use link::{Library, LinkedWave, Resident};
pub use operators::operator_reference;
pub use outline::Outline;
pub use padding::Padding;
pub use parse::Wave;
pub use rows::Rows;
pub use scalar::Scalar;
pub use sketch::Sketch;
pub use tensor::{HostTensor, Shape, TensorType};

#[cfg(test)]
mod tests;
