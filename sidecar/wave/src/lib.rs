//! What a wave is and what it means: tensor types, their JSON, the operators, and the contract
//! that validation derives. This crate does no I/O and knows no device.
#![forbid(unsafe_code)]

pub mod arithmetic;
mod dtype;
mod error;
pub mod json;
pub mod limits;
pub mod program;
mod scalar;
mod tensor;

pub use dtype::Dtype;
pub use error::{Code, Error, Result};
pub use scalar::Scalar;
pub use tensor::{HostTensor, Shape, TensorType};
