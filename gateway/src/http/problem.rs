//! The one way from an error to a response: RFC 9457's problem details.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use wavegate_wave::{Code, Error};

use crate::job::Failure;

pub const MEDIA_TYPE: &str = "application/problem+json";

/// With no `type`, the RFC has `title` be the status's own phrase.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Problem {
    title: Option<&'static str>,
    status: u16,
    code: Code,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pointer: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    log: String,
    /// Under `/v2`, the rest in one line, where the Open Inference Protocol's clients look for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// What a failure's response carries for the log.
#[derive(Clone)]
pub struct Cause {
    pub code: Code,
    /// Only the service's own faults are described, since other details quote the request.
    pub own_fault: Option<String>,
}

fn status(code: Code) -> StatusCode {
    match code {
        Code::BadJson | Code::BadRequest => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::Conflict => StatusCode::CONFLICT,
        Code::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        Code::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Code::QuotaExceeded | Code::Overloaded => StatusCode::TOO_MANY_REQUESTS,
        Code::ShuttingDown | Code::DeviceFailed | Code::StorageFailed | Code::StorageFull => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

impl Failure {
    /// Its status, and the JSON of its problem document.
    pub fn into_problem(self) -> (StatusCode, Vec<u8>) {
        self.problem(false)
    }

    fn problem(self, is_inference: bool) -> (StatusCode, Vec<u8>) {
        let error = is_inference.then(|| self.error.to_string());
        let Failure { error: Error { code, detail, pointer }, log } = self;
        let status = status(code);
        let title = status.canonical_reason();
        let problem = Problem { title, status: status.as_u16(), code, detail, pointer, log, error };
        (status, serde_json::to_vec(&problem).expect("it is plain data"))
    }

    pub(super) fn respond(self, is_inference: bool) -> Response {
        let code = self.error.code;
        let own_fault = status(code).is_server_error().then(|| self.error.detail.clone());
        let (status, problem) = self.problem(is_inference);
        let mut response = Response::new(problem.into());
        *response.status_mut() = status;
        response.extensions_mut().insert(Cause { code, own_fault });
        let mut set =
            |name, value| _ = response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, MEDIA_TYPE);
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                set(header::RETRY_AFTER, "1")
            }
            _ => {}
        }
        response
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.respond(false)
    }
}
