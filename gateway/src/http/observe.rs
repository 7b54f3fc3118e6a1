//! What the log and the metrics learn of each request. Nothing that a client wrote is logged, since
//! any of it could be a secret.

use std::time::Instant;

use axum::http::header::{AUTHORIZATION, CONNECTION};
use axum::http::{HeaderValue, Method, Request};
use axum::response::Response;

use super::caller::bearer_token;
use super::problem::Cause;
use crate::worker::Worker;

const ROUTES: [&str; 14] = [
    "/v1/jobs",
    "/v1/tensors",
    "/v1/waves",
    "/v1/modules",
    "/v1/contracts",
    "/v1/schema",
    "/v1/devices",
    "/v1/usage",
    "/v1/admin",
    "/v2",
    "/metrics",
    "/healthz",
    "/readyz",
    "/openapi.json",
];

static METHODS: [Method; 6] =
    [Method::POST, Method::GET, Method::PUT, Method::DELETE, Method::PATCH, Method::HEAD];

/// The start of a path, without any name in it.
pub fn route(path: &str) -> &'static str {
    let leads = |route: &&str| {
        path.strip_prefix(route).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    ROUTES.into_iter().find(leads).unwrap_or("other")
}

pub struct Observation {
    pub route: &'static str,
    method: &'static str,
    authorization: Option<HeaderValue>,
    started: Instant,
}

impl Observation {
    pub fn begin<B>(request: &Request<B>) -> Self {
        let method = METHODS.iter().find(|&method| method == request.method());
        Self {
            route: route(request.uri().path()),
            method: method.map_or("other", Method::as_str),
            authorization: request.headers().get(AUTHORIZATION).cloned(),
            started: Instant::now(),
        }
    }

    pub fn end(self, worker: &Worker, response: &mut Response) {
        let cause = response.extensions_mut().remove::<Cause>();
        let (status, code) = (response.status().as_u16(), cause.as_ref().map(|cause| cause.code));
        worker.metrics().count_reply(self.route, status, code, self.started.elapsed());
        if worker.service.is_draining() {
            // A load balancer moves only new connections.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if worker.service.logs_requests || cause.is_some() && worker.may_log_failure() {
            self.log(worker, response, cause);
        }
    }

    #[cold]
    fn log(self, worker: &Worker, response: &mut Response, cause: Option<Cause>) {
        let request_id = format!("{:016x}", fastrand::u64(..));
        response.headers_mut().insert("x-request-id", request_id.parse().expect("it is ASCII"));
        let secret = self.authorization.as_ref().and_then(bearer_token);
        let (tenant, token_id) = secret.and_then(|it| worker.service.tenants.identify(it)).unzip();
        let (code, detail) = cause.map(|it| (<&str>::from(it.code), it.own_fault)).unzip();
        let (route, method, status) = (self.route, self.method, response.status().as_u16());
        let (elapsed_us, detail) = (self.started.elapsed().as_micros() as u64, detail.flatten());
        macro_rules! line {
            ($level:ident) => {
                tracing::$level!(
                    request_id, method, route, status, code, detail, tenant, token_id, elapsed_us,
                    "request"
                )
            };
        }
        if response.status().is_server_error() { line!(warn) } else { line!(info) }
    }
}
