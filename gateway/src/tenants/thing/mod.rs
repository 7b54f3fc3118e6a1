//! A stored tensor, wave, module or async job.

mod record;

use std::sync::Arc;

use tokio::sync::OnceCell;
use wavegate_store::{Blob, Piece};
use wavegate_wave::Error;

pub use self::record::{code_key, is_kept, key, piece_key, prefixes};
use super::{Held, Model, Tenant};
use crate::broker::Tensor;
use crate::queue::JobState;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Tensor,
    Wave,
    Module,
    Job,
    /// A tensor of a running job's checkpoint, which only that job sees.
    Checkpoint,
}

pub struct Thing {
    /// Its ETag: random, so that it says nothing of the content and never comes back.
    pub version: u128,
    pub bytes: u64,
    pub content: Content,
    /// The version that this one adds rows to.
    grown_from: Option<u128>,
    /// The node that has a kept tensor, in a cluster.
    keeper: Option<String>,
    /// A kept tensor's part of `host_memory_bytes`, if it is in the gateway's memory.
    _held: Option<Held>,
}

pub enum Content {
    /// One that has no blob is kept, and lasts only as long as its device or this process.
    Tensor(Arc<Tensor>),
    /// Its JSON.
    Wave(Arc<Blob>),
    /// A wave that was given as ONNX.
    Model(Model),
    Module(Module),
    /// With its descriptor until it ends, and then its result or problem, if it has one.
    Job(JobState, Option<Arc<Blob>>),
}

pub struct Module {
    pub component: Arc<Blob>,
    /// Empty if it was compiled by another engine, until it is next used.
    pub code: OnceCell<Arc<Blob>>,
    /// That code's size at the upload, which can be thousands of times the component's.
    pub code_bytes: u64,
}

impl PartialEq for Thing {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

impl Thing {
    pub fn new(content: Content, bytes: usize) -> Arc<Self> {
        Arc::new(Self::fresh(content, bytes))
    }

    fn fresh(content: Content, bytes: usize) -> Self {
        Self {
            version: fastrand::u128(..),
            bytes: bytes as u64,
            content,
            grown_from: None,
            keeper: None,
            _held: None,
        }
    }

    /// The next version of a tensor, which has more rows.
    pub(super) fn grown(&self, tensor: Tensor) -> Arc<Self> {
        let bytes = tensor.ty().bytes();
        let fresh = Self::fresh(Content::Tensor(Arc::new(tensor)), bytes);
        Arc::new(Self { grown_from: Some(self.version), ..fresh })
    }

    pub fn of_tensor(tensor: Arc<Tensor>) -> Arc<Self> {
        let bytes = tensor.ty().bytes();
        Self::new(Content::Tensor(tensor), bytes)
    }

    /// One that no device has, and so none can evict, takes the gateway's memory while it lasts.
    pub fn kept(tensor: Arc<Tensor>, tenant: &Tenant) -> Result<Arc<Self>, Error> {
        let (bytes, mut held) = (tensor.ty().bytes(), None);
        if tensor.birthplace().is_none() {
            tenant.hold_lasting(&mut held, bytes, "keeping a tensor that is on no device")?;
        }
        Ok(Arc::new(Self {
            keeper: tenant.node.clone(),
            _held: held,
            ..Self::fresh(Content::Tensor(tensor), bytes)
        }))
    }

    /// What it counts for against `stored_bytes`.
    pub fn stored_bytes(&self) -> u64 {
        self.bytes + self.code_bytes().unwrap_or(0)
    }

    fn code_bytes(&self) -> Option<u64> {
        let Content::Module(module) = &self.content else { return None };
        Some(module.code_bytes)
    }

    pub fn etag(&self) -> String {
        format!("\"{:032x}\"", self.version)
    }

    /// # Panics
    /// If it is not a job.
    pub fn job(&self) -> &JobState {
        match &self.content {
            Content::Job(state, _) => state,
            _ => unreachable!("each kind has a map of its own"),
        }
    }

    pub(super) fn idempotency_key(&self) -> Option<&String> {
        let Content::Job(state, _) = &self.content else { return None };
        state.idempotency_key.as_ref()
    }

    /// False for a kept tensor.
    pub fn is_saved(&self) -> bool {
        !matches!(&self.content, Content::Tensor(tensor) if !tensor.is_saved())
    }

    /// False for a kept tensor on a node that is by itself.
    pub(super) fn is_recorded(&self) -> bool {
        self.is_saved() || self.keeper.is_some()
    }

    pub fn tensor(&self) -> Option<&Arc<Tensor>> {
        let Content::Tensor(tensor) = &self.content else { return None };
        Some(tensor)
    }

    /// The pieces of a tensor that has grown, but for the first. Each has a record of its own.
    pub(super) fn later_pieces(&self) -> impl Iterator<Item = &Piece> {
        let pieces = self.tensor().and_then(|tensor| tensor.pieces());
        pieces.into_iter().flat_map(|pieces| pieces.iter().skip(1))
    }

    /// The one that its record refers to.
    pub fn blob(&self) -> Option<&Arc<Blob>> {
        match &self.content {
            Content::Tensor(tensor) => Some(&tensor.pieces()?.first().blob),
            Content::Wave(blob)
            | Content::Model(Model { file: blob, .. })
            | Content::Module(Module { component: blob, .. }) => Some(blob),
            Content::Job(_, blob) => blob.as_ref(),
        }
    }
}
