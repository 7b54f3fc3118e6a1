//! The routes of stored tensors, waves and modules.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use wavegate_wave::json::{text_bytes, write_tensor};
use wavegate_wave::{Code, Dtype, Error, Result, limits};

use super::head::{mentions, names};
use super::{Caller, Reply, download, folders, json, page, typed, upload};
use crate::broker::Tensor;
use crate::job::Failure;
use crate::tenants::{Action, Change, Content, Held, Kind, Module, Precondition, Thing};
use crate::{blocking, npy, safetensors};

/// What a request for one thing says in its path and headers.
pub struct Named {
    pub name: String,
    pub precondition: Precondition,
    /// In lower case, without its parameters.
    pub media_type: String,
    pub uri: Uri,
    wants_npy: bool,
    wants_safetensors: bool,
    wants_json: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        let name = names(Path::from_request_parts(request, state).await)?;
        let text = |name: HeaderName| {
            let lines = request
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
            lines.reduce(|all, line| all + "," + &line)
        };
        let content_type = text(header::CONTENT_TYPE).unwrap_or_default();
        let accepts = |media_type| mentions(&request.headers, header::ACCEPT, media_type);
        Ok(Self {
            name,
            precondition: Precondition {
                matches: text(header::IF_MATCH),
                matches_none: text(header::IF_NONE_MATCH),
            },
            media_type: content_type.split(';').next().unwrap_or_default().trim().to_lowercase(),
            uri: request.uri.clone(),
            wants_npy: accepts(npy::MEDIA_TYPE),
            wants_safetensors: accepts(safetensors::MEDIA_TYPE),
            wants_json: accepts("application/json"),
        })
    }
}

pub async fn write(kind: Kind, caller: Caller, named: Named, body: Body) -> Reply {
    if kind == Kind::Tensor && named.media_type == safetensors::MEDIA_TYPE {
        return folders::write(caller, named, body).await;
    }
    caller.tenant.check_writable(&caller.scope, Action::Write, &named.name)?;
    named.precondition.check(caller.view().find(kind, &named.name))?;
    let thing = upload::receive(kind, &caller, &named, body).await?;
    let reply = ([(header::ETAG, thing.etag())], json(Described::new(&named.name, &thing)));
    let change =
        Change { kind, name: named.name, thing: Some(thing), precondition: named.precondition };
    let replaced = caller.tenants().commit(&caller.tenant, vec![change]).await?;
    Ok((if replaced { StatusCode::OK } else { StatusCode::CREATED }, reply).into_response())
}

pub async fn append(caller: Caller, mut named: Named, body: Body) -> Reply {
    let Some(name) = named.name.strip_suffix("/rows") else {
        let detail =
            "a tensor is stored with PUT, and rows are added with POST to its path and /rows";
        return Ok(super::not_allowed(Ok(caller), &named.uri, detail));
    };
    named.name = name.to_owned();
    caller.tenant.check_writable(&caller.scope, Action::Write, &named.name)?;
    named.precondition.check(Some(caller.view().get(Kind::Tensor, &named.name)?))?;
    let rows = upload::receive_rows(&caller, &named, body).await?;
    let Named { name, precondition, .. } = named;
    let thing = caller.tenants().append(&caller.tenant, name.clone(), precondition, rows).await?;
    Ok(([(header::ETAG, thing.etag())], json(Described::new(&name, &thing))).into_response())
}

pub async fn delete(kind: Kind, caller: Caller, Named { name, precondition, .. }: Named) -> Reply {
    caller.tenant.check_writable(&caller.scope, Action::Delete, &name)?;
    caller
        .tenants()
        .commit(&caller.tenant, vec![Change { kind, name, thing: None, precondition }])
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn read(kind: Kind, caller: Caller, named: Named) -> Reply {
    if kind == Kind::Tensor && named.wants_safetensors {
        return Ok(folders::read(caller, &named.name).await?);
    }
    let thing = caller.view().get(kind, &named.name)?.clone();
    let etag = [(header::ETAG, thing.etag())];
    Precondition { matches_none: None, ..named.precondition.clone() }.check(Some(&thing))?;
    if named.precondition.check(Some(&thing)).is_err() {
        return Ok((StatusCode::NOT_MODIFIED, etag).into_response());
    }
    let (blob, media_type) = match &thing.content {
        Content::Tensor(tensor) if named.wants_npy => {
            let (header, tensors) = (npy::header(tensor.ty())?, [tensor.clone()]);
            let file = download::tensors(caller, npy::MEDIA_TYPE, header, &tensors).await?;
            return Ok((etag, file).into_response());
        }
        Content::Tensor(tensor) => {
            return Ok((etag, tensor_as_json(&caller, tensor).await?).into_response());
        }
        Content::Model(_) if named.wants_json => {
            return Ok((etag, model_as_json(&caller, thing).await?).into_response());
        }
        Content::Model(model) => {
            let parts = vec![download::Part::File(model.file.clone(), thing.bytes)];
            let file = download::reply(caller, wavegate_onnx::MEDIA_TYPE, parts)?;
            return Ok((etag, file).into_response());
        }
        Content::Wave(json) => (json.clone(), "application/json"),
        Content::Module(Module { component, .. }) => (component.clone(), "application/wasm"),
        Content::Job(..) => unreachable!("jobs have routes of their own"),
    };
    let bytes = caller.read(blob, thing.bytes).await?;
    Ok((etag, typed(media_type, bytes)).into_response())
}

async fn tensor_as_json(caller: &Caller, tensor: &Tensor) -> Result<Response> {
    let ty = tensor.ty().clone();
    if ty.bytes() > limits::REPLY_TENSOR_BYTES {
        let detail = format!(
            "{ty} is more than the {} bytes that JSON carries: send `Accept: {}`",
            limits::REPLY_TENSOR_BYTES,
            npy::MEDIA_TYPE
        );
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    let held = caller.tenant.hold_reply(text_bytes(&ty))?;
    let (bytes, mut json) = (tensor.bytes().await?, Vec::new());
    let write = move || {
        write_tensor(&ty, &bytes, &mut json);
        typed("application/json", Held::attach(held, json))
    };
    Ok(blocking::run_sized(tensor.ty().bytes(), write).await)
}

/// The wave that a model has become, which errors and traces point into.
async fn model_as_json(caller: &Caller, thing: Arc<Thing>) -> Result<Response> {
    let turn = caller.tenant.admit_upload().await;
    let import = move || match &thing.content {
        Content::Model(model) => (model.open().map(|open| open.imported.wave.clone()), turn),
        _ => unreachable!("it was found to be a model"),
    };
    let json = blocking::run(import).await.0?.into_bytes();
    Ok(typed("application/json", Held::attach(caller.tenant.hold_reply(json.len())?, json)))
}

pub async fn list(kind: Kind, caller: Caller, uri: Uri) -> Reply {
    page::of_things(kind, &caller, &uri, |name, thing| json!(Described::new(name, thing)))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Stored")]
pub struct Described {
    name: String,
    etag: String,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dtype: Option<Dtype>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<Vec<usize>>,
    /// Whether a tensor is only on its device.
    #[serde(skip_serializing_if = "Option::is_none")]
    kept: Option<bool>,
    /// Whether a wave was given as a model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    onnx: bool,
}

impl Described {
    pub fn new(name: &str, thing: &Thing) -> Self {
        let tensor = thing.tensor();
        Self {
            name: name.to_owned(),
            etag: thing.etag(),
            bytes: thing.bytes,
            dtype: tensor.map(|tensor| tensor.ty().dtype()),
            shape: tensor.map(|tensor| tensor.ty().shape().to_vec()),
            kept: tensor.map(|tensor| !tensor.is_saved()),
            onnx: matches!(thing.content, Content::Model(_)),
        }
    }
}
