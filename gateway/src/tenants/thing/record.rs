//! The records that a thing is saved as, and their keys. Data folders and clusters hold these, so
//! a change here is a change of format.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tokio::sync::OnceCell;
use wavegate_store::{Blob, Pieces, Record, Store};
use wavegate_wave::{Dtype, Shape, TensorType};

use super::{Content, Kind, Module, Thing};
use crate::broker::Tensor;
use crate::queue::JobState;
use crate::tenants::Model;
use crate::tenants::kept::{Afar, Which};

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

impl Thing {
    pub(in crate::tenants) fn has_version(&self, text: &str) -> bool {
        version_text(self.version) == text
    }

    pub(in crate::tenants) fn record(&self) -> Option<Record> {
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
    pub(in crate::tenants) fn code_record(&self) -> Option<Record> {
        let Content::Module(module) = &self.content else { return None };
        Some(Record {
            value: wavegate_sandbox::engine_version(),
            blob: Some(module.code.get()?.clone()),
        })
    }

    /// What the store has under a name. If that is `old` with more rows, devices need only those.
    pub(in crate::tenants) fn load(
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
    pub(in crate::tenants) fn complete(
        store: &Store,
        tenant: &str,
        kind: Kind,
        name: &str,
        record: Record,
        old: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let place = Place { store, tenant, kind, name };
        let damaged = || format!("the record of {tenant}'s {kind} {name} is damaged");
        place.thing(record, old).with_context(damaged)
    }
}

/// Where a thing's records are.
struct Place<'a> {
    store: &'a Store,
    tenant: &'a str,
    kind: Kind,
    name: &'a str,
}

impl Place<'_> {
    fn thing(&self, record: Record, old: Option<&Thing>) -> anyhow::Result<Thing> {
        let Saved { keeper, version, bytes, tensor, job, onnx, code_bytes, grown_from } =
            serde_json::from_str(&record.value)?;
        let grown_from = grown_from.map(|text| u128::from_str_radix(&text, 16)).transpose()?;
        let blob = record.blob.context("it has no blob");
        let content = match self.kind {
            Kind::Tensor | Kind::Checkpoint => {
                let ty = TensorType::try_from(tensor.context("it has no type")?)?;
                let shorter = old.filter(|old| grown_from == Some(old.version));
                let tensor = match keeper.as_ref().and_then(|node| self.afar(node, &version)) {
                    Some(afar) => Tensor::afar(ty, afar),
                    None => self.tensor(ty, blob?, shorter)?,
                };
                Content::Tensor(Arc::new(tensor))
            }
            Kind::Wave if onnx => Content::Model(Model::new(blob?)),
            Kind::Wave => Content::Wave(blob?),
            Kind::Job => Content::Job(job.context("it has no state")?, blob.ok()),
            Kind::Module => Content::Module(Module {
                component: blob?,
                code: OnceCell::new_with(self.code()?),
                code_bytes: code_bytes.unwrap_or(0),
            }),
        };
        let version = u128::from_str_radix(&version, 16)?;
        Ok(Thing { version, bytes, content, grown_from, keeper, _held: None })
    }

    fn afar(&self, node: &str, version: &str) -> Option<Afar> {
        let (tenant, name) = (self.tenant.to_owned(), self.name.to_owned());
        let which = Which { tenant, name, version: version.to_owned() };
        Some(Afar { client: self.store.cluster()?.client().clone(), node: node.to_owned(), which })
    }

    fn tensor(
        &self,
        ty: TensorType,
        first: Arc<Blob>,
        shorter: Option<&Thing>,
    ) -> anyhow::Result<Tensor> {
        let mut starts = vec![(0, first)];
        for (start, piece) in self.store.list(&pieces_key(self.tenant, self.kind, self.name))? {
            let blob = piece.blob.context("a piece has no blob")?;
            starts.push((usize::from_str_radix(&start, 16)?, blob));
        }
        let pieces = Pieces::from_starts(starts, ty.bytes()).context("it has stray rows")?;
        Ok(match shorter.and_then(Thing::tensor) {
            Some(shorter) => shorter.grown_to(ty, pieces),
            None => Tensor::of_pieces(ty, pieces),
        })
    }

    /// A module's, unless it is for another engine.
    fn code(&self) -> anyhow::Result<Option<Arc<Blob>>> {
        let code = self.store.get(&code_key(self.tenant, self.name))?;
        let code = code.filter(|code| code.value == wavegate_sandbox::engine_version());
        Ok(code.and_then(|code| code.blob))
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
