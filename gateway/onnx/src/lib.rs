//! Turns an ONNX model into a wave. Its weights stay where they are in the file's bytes, and no
//! path is ever opened.
#![forbid(unsafe_code)]

mod budget;
mod graph;
mod node;
mod ports;
mod proto;
mod rewrite;
mod tensor;
#[cfg(test)]
mod tests;
mod trailer;

use bytes::Bytes;
use wavegate_wave::{Code, Error, Result, TensorType};

pub use self::trailer::{Settings, attachment_head, external_files};

pub const MEDIA_TYPE: &str = "application/onnx";

pub struct Imported {
    /// The wave's JSON. A large constant is a `ref` to a prefix followed by its place in `weights`.
    pub wave: String,
    pub weights: Vec<(TensorType, Bytes)>,
    /// For each of the wave's nodes, what the model calls the node that it came from.
    origins: Vec<String>,
}

/// The error names everything in the model that is unsupported.
pub fn import(file: Bytes, weight_prefix: &str) -> Result<Imported> {
    let mut budget = budget::Budget::default();
    let model = budget.decode(file.clone())?;
    graph::Importer::new(&model, file.len(), weight_prefix, budget).wave()
}

impl Imported {
    /// Restates an error that points into the wave, which its sender has not seen.
    pub fn locate(&self, error: Error) -> Error {
        let origin = |pointer: &str| {
            let position = pointer.strip_prefix("/nodes/")?.split('/').next()?;
            self.origins.get(position.parse::<usize>().ok()?)
        };
        let detail = match error.pointer.as_deref().and_then(origin) {
            Some(node) => format!("in node {node:?}: {}", error.detail),
            None => error.detail,
        };
        Error::new(error.code, detail)
    }
}

fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidModel, detail)
}
