//! A stored tensor, wave, module or async job, and the records that it is saved as.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tokio::sync::OnceCell;
use wavegate_store::{Blob, Piece, Pieces, Record, Store};
use wavegate_wave::{Dtype, Error, Shape, TensorType};

use super::kept::{Afar, Which};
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

/// The value of a thing's record.
#[derive(Serialize, Deserialize)]
struct Saved {
    version: String,
    bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tensor: Option<(Dtype, Shape)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<JobState>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    onnx: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    code_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    grown_from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keeper: Option<String>,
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

    pub(super) fn has_version(&self, text: &str) -> bool {
        version_text(self.version) == text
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

    pub(super) fn record(&self) -> Option<Record> {
        let (tensor, job) = match &self.content {
            Content::Tensor(tensor) => (Some(tensor.ty().clone().into()), None),
            Content::Job(state, _) => (None, Some(state.clone())),
            Content::Wave(_) | Content::Model(_) | Content::Module(_) => (None, None),
        };
        let onnx = matches!(self.content, Content::Model(_));
        let saved = Saved {
            version: version_text(self.version),
            bytes: self.bytes,
            tensor,
            job,
            onnx,
            code_bytes: self.code_bytes(),
            grown_from: self.grown_from.map(version_text),
            keeper: self.keeper.clone(),
        };
        let value = serde_json::to_string(&saved).expect("it is plain data");
        self.is_recorded().then(|| Record { value, blob: self.blob().cloned() })
    }

    /// A module's second record, whose value names the engine that its code is for.
    pub(super) fn code_record(&self) -> Option<Record> {
        let Content::Module(module) = &self.content else { return None };
        Some(Record {
            value: wavegate_sandbox::engine_version(),
            blob: Some(module.code.get()?.clone()),
        })
    }

    /// What the store has under a name. If that is `old` with more rows, devices need only those.
    pub(super) fn load(
        store: &Store,
        tenant: &str,
        kind: Kind,
        name: &str,
        old: Option<&Self>,
    ) -> anyhow::Result<Option<Self>> {
        let record = store.get(&key(tenant, kind, name))?;
        record.map(|record| Self::complete(store, tenant, kind, name, record, old)).transpose()
    }

    /// From its first record, and any others that it has.
    pub(super) fn complete(
        store: &Store,
        tenant: &str,
        kind: Kind,
        name: &str,
        record: Record,
        old: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let (code, pieces) = match kind {
            Kind::Module => (store.get(&code_key(tenant, name))?, Vec::new()),
            Kind::Tensor | Kind::Checkpoint => (None, store.list(&pieces_key(tenant, kind, name))?),
            Kind::Wave | Kind::Job => (None, Vec::new()),
        };
        let afar = |node, version| {
            let which = Which { tenant: tenant.to_owned(), name: name.to_owned(), version };
            Some(Afar { client: store.cluster()?.client().clone(), node, which })
        };
        Self::from_records(kind, record, code, pieces, old, afar)
            .with_context(|| format!("the record of {tenant}'s {kind} {name} is damaged"))
    }

    fn from_records(
        kind: Kind,
        record: Record,
        code: Option<Record>,
        later_pieces: Vec<(String, Record)>,
        old: Option<&Self>,
        afar: impl FnOnce(String, String) -> Option<Afar>,
    ) -> anyhow::Result<Self> {
        let Saved { keeper, version, bytes, tensor, job, onnx, code_bytes, grown_from } =
            serde_json::from_str(&record.value)?;
        let grown_from = grown_from.map(|text| u128::from_str_radix(&text, 16)).transpose()?;
        let blob = record.blob.context("it has no blob");
        let content = match kind {
            Kind::Tensor
                if let Some(afar) = keeper.clone().and_then(|node| afar(node, version.clone())) =>
            {
                let ty = TensorType::try_from(tensor.context("it has no type")?)?;
                Content::Tensor(Arc::new(Tensor::afar(ty, afar)))
            }
            Kind::Tensor | Kind::Checkpoint => {
                let ty = TensorType::try_from(tensor.context("it has no type")?)?;
                let start = |(at, piece): (String, Record)| {
                    usize::from_str_radix(&at, 16).ok().zip(piece.blob)
                };
                let starts =
                    [Some((0, blob?))].into_iter().chain(later_pieces.into_iter().map(start));
                let pieces = starts
                    .collect::<Option<_>>()
                    .and_then(|it| Pieces::from_starts(it, ty.bytes()));
                let pieces = pieces.context("it has stray rows")?;
                let shorter =
                    old.filter(|old| grown_from == Some(old.version)).and_then(Self::tensor);
                Content::Tensor(Arc::new(match shorter {
                    Some(shorter) => shorter.grown_to(ty, pieces),
                    None => Tensor::of_pieces(ty, pieces),
                }))
            }
            Kind::Wave if onnx => Content::Model(Model::new(blob?)),
            Kind::Wave => Content::Wave(blob?),
            Kind::Job => Content::Job(job.context("it has no state")?, blob.ok()),
            Kind::Module => {
                let code = code.filter(|code| code.value == wavegate_sandbox::engine_version());
                Content::Module(Module {
                    component: blob?,
                    code: OnceCell::new_with(code.and_then(|code| code.blob)),
                    code_bytes: code_bytes.unwrap_or(0),
                })
            }
        };
        Ok(Self {
            version: u128::from_str_radix(&version, 16)?,
            bytes,
            content,
            grown_from,
            keeper,
            _held: None,
        })
    }
}

fn version_text(version: u128) -> String {
    format!("{version:032x}")
}

pub fn key(tenant: &str, kind: Kind, name: &str) -> String {
    format!("{kind}/{tenant}/{name}")
}

pub fn code_key(tenant: &str, name: &str) -> String {
    format!("code/{tenant}/{name}")
}

fn pieces_key(tenant: &str, kind: Kind, name: &str) -> String {
    format!("piece/{tenant}/{kind}/{name}#")
}

/// A thing's pieces sort by their starts.
pub fn piece_key(tenant: &str, kind: Kind, name: &str, start: usize) -> String {
    format!("{}{start:016x}", pieces_key(tenant, kind, name))
}

/// The starts of the keys of all that a tenant stores.
pub fn prefixes(tenant: &str) -> Vec<String> {
    let things = Kind::VARIANTS.iter().map(|&kind| key(tenant, kind, ""));
    things.chain([code_key(tenant, ""), format!("piece/{tenant}/")]).collect()
}

/// Whether a record is that of a kept tensor, which means nothing outside its cluster.
pub fn is_kept(key: &str, record: &Record) -> bool {
    key.starts_with(&format!("{}/", Kind::Tensor)) && record.blob.is_none()
}
