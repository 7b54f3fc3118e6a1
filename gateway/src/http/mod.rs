//! The HTTP API. `docs/api.md` describes it.

mod accounts;
mod admin;
mod api;
mod body;
mod caller;
mod console;
mod download;
mod folders;
mod forward;
mod head;
mod inference;
mod jobs;
mod nodes;
mod observe;
mod openapi;
mod page;
mod problem;
mod queue;
mod routes;
mod status;
mod stream;
mod things;
mod upload;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, Method, Uri, header};
use axum::response::Response;
use serde::Serialize;
use wavegate_wave::{Code, Error};

use self::caller::Caller;
pub use self::jobs::{is_job, unrouted};
pub use self::observe::Observation;
use self::observe::route;
pub use self::openapi::{document as openapi, job_schema};
pub use self::stream::is_event_stream;
use crate::job::Failure;
use crate::worker::Worker;

type Reply = Result<Response, Failure>;

/// There are no layers, since each would cost every job a boxed future. A handler is authenticated
/// by taking a [`Caller`], which is also its only way to the service, and comes before its body.
pub fn router(worker: Arc<Worker>) -> Router {
    routes().with_state(worker)
}

fn routes() -> Router<Arc<Worker>> {
    routes::api().router.method_not_allowed_fallback(wrong_method).fallback(no_route)
}

async fn no_route(caller: Result<Caller, Failure>, uri: Uri) -> Response {
    let detail = format!("there is no route {:?}", Error::excerpt(uri.path()));
    refuse(caller, &uri, Error::new(Code::NotFound, detail))
}

async fn wrong_method(caller: Result<Caller, Failure>, uri: Uri, method: Method) -> Response {
    let detail = format!("this route does not take {}", Error::excerpt(method.as_str()));
    not_allowed(caller, &uri, &detail)
}

/// The router sets `Allow`, unless that depends on what follows a name with slashes.
fn not_allowed(caller: Result<Caller, Failure>, uri: &Uri, detail: &str) -> Response {
    let mut response = refuse(caller, uri, Error::new(Code::MethodNotAllowed, detail));
    let allowed = match uri.path() {
        path if path.starts_with("/v2/models/") && path.ends_with("/infer") => "POST",
        path if path.starts_with("/v2/models/") => "GET,HEAD",
        path if path.starts_with("/v1/tensors/") && !path.ends_with("/rows") => {
            "GET,HEAD,PUT,DELETE"
        }
        _ => return response,
    };
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
    response
}

fn refuse(caller: Result<Caller, Failure>, uri: &Uri, error: Error) -> Response {
    caller.err().unwrap_or(error.into()).respond(route(uri.path()) == "/v2")
}

fn typed(media_type: &'static str, body: impl Into<axum::body::Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn json(value: impl Serialize) -> Response {
    typed("application/json", serde_json::to_vec(&value).expect("it is plain data"))
}
