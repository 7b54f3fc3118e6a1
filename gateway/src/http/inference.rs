//! The routes of the Open Inference Protocol.

use std::ops::ControlFlow;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, Uri, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use wavegate_wave::json::NameOr;
use wavegate_wave::{Code, Error, Outline, Result};

use super::head::{Names, names};
use super::{Caller, forward, jobs, json, not_allowed, status, typed};
use crate::blocking;
use crate::job::inference::{Call, Datatype, VERSION, kind_of};
use crate::job::{Failure, Protocol};
use crate::tenants::{Content, Kind};

pub const BINARY: &str = "application/octet-stream";
pub const JSON_BYTES: &str = "inference-header-content-length";

/// A failure as this protocol's clients read it.
pub struct Refusal(Failure);

impl<E: Into<Failure>> From<E> for Refusal {
    fn from(failure: E) -> Self {
        Self(failure.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.0.respond(true)
    }
}

type Reply = Result<Response, Refusal>;
/// Taken as a result, so that its refusal is in this protocol's form too.
type Entrant = Result<Caller, Failure>;
/// A name may have slashes, so the router cannot tell where it ends.
type ModelPath = Names<String>;

#[derive(Serialize, JsonSchema)]
pub struct ServerMetadata {
    name: &'static str,
    version: &'static str,
    extensions: [&'static str; 1],
}

/// The protocol's versions differ in which of these a probe reads.
#[derive(Serialize, JsonSchema)]
pub struct ServerState {
    live: bool,
    ready: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelState<'a> {
    name: &'a str,
    ready: bool,
}

/// A module declares no inputs or outputs.
#[derive(Serialize, JsonSchema)]
pub struct ModelMetadata {
    name: String,
    versions: [&'static str; 1],
    platform: &'static str,
    inputs: Vec<TensorMetadata>,
    outputs: Vec<TensorMetadata>,
}

#[derive(Serialize, JsonSchema)]
struct TensorMetadata {
    name: String,
    /// Empty where it depends on the request.
    datatype: &'static str,
    /// -1 stands for what depends on the request.
    shape: Vec<i64>,
}

/// As much of Triton's model configuration as its clients read to shape their requests.
#[derive(Serialize, JsonSchema)]
pub struct ModelConfig {
    name: String,
    platform: &'static str,
    /// 0, which says that the shapes include any batch dimension.
    max_batch_size: u32,
    input: Vec<TensorConfig>,
    output: Vec<TensorConfig>,
}

#[derive(Serialize, JsonSchema)]
struct TensorConfig {
    name: String,
    data_type: String,
    dims: Vec<i64>,
}

pub async fn server(caller: Entrant) -> Reply {
    caller?;
    let (name, version) = ("wavegate", env!("CARGO_PKG_VERSION"));
    Ok(json(ServerMetadata { name, version, extensions: ["binary_tensor_data"] }))
}

pub async fn live(caller: Entrant) -> Reply {
    Ok(json(ServerState { live: true, ready: status::check_ready(&caller?.worker).is_ok() }))
}

pub async fn ready(caller: Entrant) -> Reply {
    status::check_ready(&caller?.worker)?;
    Ok(json(ServerState { live: true, ready: true }))
}

pub async fn read(caller: Entrant, path: ModelPath, uri: Uri) -> Reply {
    let (caller, path) = (caller?, names(path)?);
    if path.ends_with("/infer") {
        Ok(not_allowed(Ok(caller), &uri, "an inference is asked for with POST"))
    } else if let Some(model) = path.strip_suffix("/ready") {
        let (name, view) = (unversioned(model)?, caller.view());
        if kind_of(&view, name)? == Kind::Wave {
            caller.tenant.wave(&view, &NameOr::Name(name.into())).await?;
        }
        status::check_ready(&caller.worker)?;
        Ok(json(ModelState { name, ready: true }))
    } else if let Some(model) = path.strip_suffix("/config") {
        Ok(json(ModelConfig::from(metadata(&caller, unversioned(model)?).await?)))
    } else {
        Ok(json(metadata(&caller, unversioned(&path)?).await?))
    }
}

pub async fn infer(caller: Entrant, path: ModelPath, mut request: Request<Body>) -> Reply {
    let (mut caller, mut model) = (caller?, names(path)?);
    let Some(versioned) = model.strip_suffix("/infer") else {
        return Ok(not_allowed(Ok(caller), request.uri(), "only a model's /infer takes POST"));
    };
    model.truncate(unversioned(versioned)?.len());
    let call = Call { model, json_bytes: json_bytes(request.headers())? };
    if forward::is_possible(&caller) {
        let protocol = Protocol::Inference(call.clone());
        match Box::pin(forward::unless_served_here(caller, request, protocol)).await? {
            ControlFlow::Break(response) => return Ok(response),
            ControlFlow::Continue(kept) => (caller, request) = kept,
        }
    }
    let parts = jobs::answer(&caller, request.into_body(), Protocol::Inference(call)).await?;
    if parts.tensors.is_empty() {
        return Ok(typed("application/json", parts.head));
    }
    Ok(([(JSON_BYTES, parts.head.len())], jobs::in_parts(BINARY, parts)).into_response())
}

fn unversioned(path: &str) -> Result<&str> {
    let versioned = path.rsplit_once('/');
    match versioned.and_then(|(rest, version)| Some((rest.strip_suffix("/versions")?, version))) {
        None => Ok(path),
        Some((name, VERSION)) => Ok(name),
        Some((_, other)) => {
            let detail =
                format!("a model's only version is {VERSION}, not {:?}", Error::excerpt(other));
            Err(Error::new(Code::NotFound, detail))
        }
    }
}

fn json_bytes(headers: &HeaderMap) -> Result<Option<usize>> {
    if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        let detail = "a compressed body is not read: send it with no Content-Encoding";
        return Err(Error::new(Code::UnsupportedMediaType, detail));
    }
    let bad =
        || Error::new(Code::BadRequest, "Inference-Header-Content-Length is a count of bytes");
    let given = headers.get(const { HeaderName::from_static(JSON_BYTES) });
    given
        .map(|value| value.to_str().ok().and_then(|it| it.parse().ok()).ok_or_else(bad))
        .transpose()
}

async fn metadata(caller: &Caller, name: &str) -> Result<ModelMetadata> {
    let view = caller.view();
    let kind = kind_of(&view, name)?;
    let platform = match view.get(kind, name)?.content {
        Content::Model(_) => "onnx_onnxv1",
        Content::Module(_) => "wavegate_module",
        _ => "wavegate_wave",
    };
    let mut outlines = Default::default();
    if kind == Kind::Wave {
        let wave = caller.tenant.wave(&view, &NameOr::Name(name.into())).await?.linked.clone();
        let (turn, tenant) = (caller.tenant.admit_upload().await, caller.tenant.clone());
        let outline = move || Ok([wave.input_outlines(), wave.output_outlines()]);
        outlines = blocking::run(move || (tenant.compile(outline), turn)).await.0?;
    }
    let [inputs, outputs] = outlines.map(|all| all.into_iter().map(TensorMetadata::from).collect());
    Ok(ModelMetadata { name: name.to_owned(), versions: [VERSION], platform, inputs, outputs })
}

impl From<Outline> for TensorMetadata {
    fn from(Outline { name, dtype, shape }: Outline) -> Self {
        let extents = shape.unwrap_or(vec![None]).into_iter();
        let shape = extents.map(|extent| extent.map_or(-1, |extent| extent as i64)).collect();
        Self { name, datatype: dtype.map_or("", |dtype| Datatype(dtype).name()), shape }
    }
}

impl From<ModelMetadata> for ModelConfig {
    fn from(ModelMetadata { name, platform, inputs, outputs, .. }: ModelMetadata) -> Self {
        let tensor = |TensorMetadata { name, datatype, shape }| {
            let datatype = if datatype.is_empty() { "INVALID" } else { datatype };
            TensorConfig { name, data_type: format!("TYPE_{datatype}"), dims: shape }
        };
        let [input, output] = [inputs, outputs].map(|all| all.into_iter().map(tensor).collect());
        Self { name, platform, max_batch_size: 0, input, output }
    }
}
