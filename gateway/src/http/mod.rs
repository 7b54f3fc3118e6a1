//! The HTTP API. `docs/api.md` describes it.

mod accounts;
mod admin;
mod body;
mod caller;
mod jobs;
mod observe;
mod page;
mod problem;
mod queue;
mod status;
mod stream;
mod things;
mod upload;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, Method, Uri, header};
use axum::response::Response;
use axum::routing::{delete, get, post};
use serde::Serialize;
use wavegate_wave::{Code, Error};

use self::caller::Caller;
pub use self::observe::Observation;
use self::observe::route;
pub use self::stream::is_event_stream;
use crate::job::Failure;
use crate::tenants::Kind;
use crate::worker::Worker;

type Reply = Result<Response, Failure>;

/// There are no layers, since each would cost every job a boxed future. A handler is authenticated
/// by taking a [`Caller`], which is also its only way to the service, and comes before its body.
pub fn router(worker: Arc<Worker>) -> Router {
    Router::new()
        .route("/healthz", get(status::health))
        .route("/readyz", get(status::readiness))
        .route("/v1/jobs", post(jobs::run).get(queue::list))
        .route("/v1/jobs/{id}", get(queue::read).delete(queue::cancel))
        .route("/v1/jobs/{id}/events", get(queue::follow))
        .route("/v1/devices", get(status::devices))
        .route("/v1/usage", get(status::usage))
        .route("/v1/admin/tenants", post(admin::create).get(admin::list))
        .route(
            "/v1/admin/tenants/{name}",
            get(admin::read).patch(admin::amend).delete(admin::delete),
        )
        .route("/v1/admin/tenants/{name}/token", post(admin::replace_token))
        .route("/v1/admin/tenants/{name}/tokens", post(admin::issue_token).get(admin::tokens))
        .route("/v1/admin/tenants/{name}/tokens/{id}", delete(admin::revoke_token))
        .route("/v1/admin/audit", get(accounts::audit))
        .route("/v1/admin/usage", get(accounts::usage))
        .route("/metrics", get(accounts::metrics))
        .merge(things::routes(Kind::Tensor))
        .merge(things::routes(Kind::Wave))
        .merge(things::routes(Kind::Module))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .with_state(worker)
}

async fn no_route(_: Caller, uri: Uri) -> Failure {
    Error::new(Code::NotFound, format!("there is no route {:?}", Error::excerpt(uri.path()))).into()
}

async fn wrong_method(_: Caller, method: Method) -> Failure {
    let detail = format!("this route does not take {}", Error::excerpt(method.as_str()));
    Error::new(Code::MethodNotAllowed, detail).into()
}

fn typed(media_type: &'static str, body: impl Into<axum::body::Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn json(value: impl Serialize) -> Response {
    typed("application/json", serde_json::to_vec(&value).expect("it is plain data"))
}
