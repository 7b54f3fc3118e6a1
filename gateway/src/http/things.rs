//! The routes of stored tensors, waves and modules.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use wavegate_protocol::Frozen;
use wavegate_store::Blob;
use wavegate_wave::json::{text_bytes, write_tensor};
use wavegate_wave::{Code, Error, Result, limits};

use super::{Caller, Reply, json, page, typed, upload};
use crate::broker::Tensor;
use crate::job::Failure;
use crate::tenants::{Action, Change, Content, Held, Kind, Module, Precondition, Thing};
use crate::worker::Worker;
use crate::{blocking, npy};

pub const NPY: &str = "application/x-npy";

pub fn routes(kind: Kind) -> Router<Arc<Worker>> {
    let one = get(move |caller, named| read(kind, caller, named))
        .put(move |caller, named, body| write(kind, caller, named, body))
        .delete(move |caller, named| delete(kind, caller, named));
    // A name may have slashes, so the router cannot tell where `/rows` begins.
    let one = if kind == Kind::Tensor { one.post(append) } else { one };
    Router::new()
        .route(&format!("/v1/{kind}s"), get(move |caller, uri| list(kind, caller, uri)))
        .route(&format!("/v1/{kind}s/{{*name}}"), one)
}

/// What a request for one thing says in its path and headers.
pub struct Named {
    pub name: String,
    precondition: Precondition,
    /// In lower case, without its parameters.
    pub media_type: String,
    pub uri: Uri,
    wants_npy: bool,
    wants_json: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        let name = Path::from_request_parts(request, state).await;
        let Path(name) =
            name.map_err(|rejection| Error::new(Code::InvalidName, rejection.body_text()))?;
        let text = |name: HeaderName| {
            let lines = request
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
            lines.reduce(|all, line| all + "," + &line)
        };
        let content_type = text(header::CONTENT_TYPE).unwrap_or_default();
        let accepted = text(header::ACCEPT).unwrap_or_default().to_lowercase();
        Ok(Self {
            name,
            precondition: Precondition {
                matches: text(header::IF_MATCH),
                matches_none: text(header::IF_NONE_MATCH),
            },
            media_type: content_type.split(';').next().unwrap_or_default().trim().to_lowercase(),
            uri: request.uri.clone(),
            wants_npy: accepted.contains(NPY),
            wants_json: accepted.contains("application/json"),
        })
    }
}

async fn write(kind: Kind, caller: Caller, named: Named, body: Body) -> Reply {
    caller.tenant.check_writable(&caller.scope, Action::Write, &named.name)?;
    named.precondition.check(caller.view().find(kind, &named.name))?;
    let thing = upload::receive(kind, &caller, &named, body).await?;
    let reply = ([(header::ETAG, thing.etag())], json(describe(&named.name, &thing)));
    let change =
        Change { kind, name: named.name, thing: Some(thing), precondition: named.precondition };
    let replaced = caller.tenants().commit(&caller.tenant, vec![change]).await?;
    Ok((if replaced { StatusCode::OK } else { StatusCode::CREATED }, reply).into_response())
}

async fn append(caller: Caller, mut named: Named, body: Body) -> Reply {
    let Some(name) = named.name.strip_suffix("/rows") else {
        let detail =
            "a tensor is stored with PUT, and rows are added with POST to its path and /rows";
        return Err(Error::new(Code::MethodNotAllowed, detail).into());
    };
    named.name = name.to_owned();
    caller.tenant.check_writable(&caller.scope, Action::Write, &named.name)?;
    named.precondition.check(Some(caller.view().get(Kind::Tensor, &named.name)?))?;
    let rows = upload::receive_rows(&caller, &named, body).await?;
    let Named { name, precondition, .. } = named;
    let thing = caller.tenants().append(&caller.tenant, name.clone(), precondition, rows).await?;
    Ok(([(header::ETAG, thing.etag())], json(describe(&name, &thing))).into_response())
}

async fn delete(kind: Kind, caller: Caller, Named { name, precondition, .. }: Named) -> Reply {
    caller.tenant.check_writable(&caller.scope, Action::Delete, &name)?;
    caller
        .tenants()
        .commit(&caller.tenant, vec![Change { kind, name, thing: None, precondition }])
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn read(kind: Kind, caller: Caller, named: Named) -> Reply {
    let thing = caller.view().get(kind, &named.name)?.clone();
    let etag = [(header::ETAG, thing.etag())];
    Precondition { matches_none: None, ..named.precondition.clone() }.check(Some(&thing))?;
    if named.precondition.check(Some(&thing)).is_err() {
        return Ok((StatusCode::NOT_MODIFIED, etag).into_response());
    }
    let (blob, media_type) = match &thing.content {
        Content::Tensor(tensor) if named.wants_npy => {
            return Ok((etag, tensor_as_npy(&caller, tensor).await?).into_response());
        }
        Content::Tensor(tensor) => {
            return Ok((etag, tensor_as_json(&caller, tensor).await?).into_response());
        }
        Content::Model(_) if named.wants_json => {
            return Ok((etag, model_as_json(&caller, thing).await?).into_response());
        }
        Content::Model(model) => {
            let pages = map(model.file.clone()).await?;
            return Ok((etag, typed(wavegate_onnx::MEDIA_TYPE, pages)).into_response());
        }
        Content::Wave(json) => (json.clone(), "application/json"),
        Content::Module(Module { component, .. }) => (component.clone(), "application/wasm"),
        Content::Job(..) => unreachable!("jobs have routes of their own"),
    };
    let bytes = caller.read(blob, thing.bytes).await?;
    Ok((etag, typed(media_type, bytes)).into_response())
}

async fn tensor_as_npy(caller: &Caller, tensor: &Tensor) -> Result<Response> {
    let header = Bytes::from(npy::header(tensor.ty())?);
    let length = [(header::CONTENT_LENGTH, header.len() + tensor.ty().bytes())];
    // A stored tensor is sent from its files' pages, and a kept one from a copy.
    let elements = match tensor.pieces() {
        Some(pieces) => {
            let blobs = Vec::from_iter(pieces.iter().map(|piece| piece.blob.clone()));
            stream::iter(blobs).then(map).left_stream()
        }
        None => {
            let held = caller.tenant.hold_reply(tensor.ty().bytes())?;
            stream::iter([Ok(Held::attach(held, tensor.bytes().await?))]).right_stream()
        }
    };
    let body = Body::from_stream(stream::once(future::ok(header)).chain(elements));
    Ok((length, typed(NPY, body)).into_response())
}

async fn map(blob: Arc<Blob>) -> Result<Bytes> {
    let mapped = blocking::run(move || Frozen::open(blob.open()?)).await;
    mapped.map(Bytes::from_owner).map_err(blocking::failed)
}

async fn tensor_as_json(caller: &Caller, tensor: &Tensor) -> Result<Response> {
    let ty = tensor.ty().clone();
    if ty.bytes() > limits::REPLY_TENSOR_BYTES {
        let detail = format!(
            "{ty} is more than the {} bytes that JSON carries: send `Accept: {NPY}`",
            limits::REPLY_TENSOR_BYTES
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

async fn list(kind: Kind, caller: Caller, uri: Uri) -> Reply {
    page::of_things(kind, &caller, &uri, describe)
}

fn describe(name: &str, thing: &Thing) -> Value {
    let mut described = json!({"name": name, "etag": thing.etag(), "bytes": thing.bytes});
    if let Content::Tensor(tensor) = &thing.content {
        described["dtype"] = json!(tensor.ty().dtype());
        described["shape"] = json!(tensor.ty().shape());
        described["kept"] = json!(!tensor.is_saved());
    } else if let Content::Model(_) = &thing.content {
        described["onnx"] = json!(true);
    }
    described
}
