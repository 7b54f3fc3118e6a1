//! JSON as users write it: strict documents with pointed errors, and tensors both ways.

mod abridged;
mod decimal;
mod decode;
mod descriptor;
mod document;
mod encode;
pub mod schema;
mod syntax;
mod tensor;

pub use abridged::{Abridged, HasInputs};
pub use descriptor::{Descriptor, JobLimits};
pub(crate) use document::whole;
pub use document::{Entries, NameOr, Whole, object_if_given, parse, parse_object, whole_if_given};
pub use encode::{text_bytes, write_elements, write_shape, write_tensor};
pub use tensor::{Elements, TensorJson, TensorSource, raw_text};
