//! A stored ONNX model. Its file is the only copy on disk, and its weights are slices of that.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use wavegate_onnx::Imported;
use wavegate_protocol::Frozen;
use wavegate_store::Blob;
use wavegate_wave::Result;

use crate::blocking;
use crate::broker::Tensor;

/// Parts a model's digest from the number of a weight. No stored name has it.
const WEIGHT_MARK: char = '#';

pub struct Model {
    pub file: Arc<Blob>,
    /// Every wave that is linked against the model, by any tenant, shares one copy of its weights.
    open: Mutex<Weak<OpenModel>>,
}

pub struct OpenModel {
    pub imported: Imported,
    weight_prefix: String,
    weights: Vec<Arc<Tensor>>,
}

impl Model {
    pub fn new(file: Arc<Blob>) -> Self {
        Self { file, open: Mutex::default() }
    }

    /// This blocks.
    pub fn open(&self) -> Result<Arc<OpenModel>> {
        let mut shared = self.open.lock();
        if let Some(open) = shared.upgrade() {
            return Ok(open);
        }
        let pages = self.file.open().and_then(Frozen::open).map_err(blocking::failed)?;
        let weight_prefix = format!("{}{WEIGHT_MARK}", &self.file.digest()[..32]);
        let mut imported = wavegate_onnx::import(Bytes::from_owner(pages), &weight_prefix)?;
        let weights = imported.weights.drain(..);
        let weights = weights.map(|(ty, bytes)| Arc::new(Tensor::on_heap(ty, bytes))).collect();
        let open = Arc::new(OpenModel { imported, weight_prefix, weights });
        *shared = Arc::downgrade(&open);
        Ok(open)
    }
}

impl OpenModel {
    /// The weight that the imported wave refers to by this name.
    pub fn weight(&self, name: &str) -> Option<&Arc<Tensor>> {
        self.weights.get(name.strip_prefix(&self.weight_prefix)?.parse::<usize>().ok()?)
    }
}
