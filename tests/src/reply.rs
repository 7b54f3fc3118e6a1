use std::fmt::{self, Display};

use serde_json::Value;
use ureq::Body;
use ureq::http::{HeaderMap, Response};

/// How much of a body a failed assertion shows.
const SHOWN_BYTES: usize = 2000;

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    headers: HeaderMap,
}

impl Reply {
    #[track_caller]
    pub(crate) fn read(response: Response<Body>) -> Self {
        Self::try_read(response).unwrap()
    }

    pub(crate) fn try_read(response: Response<Body>) -> Result<Self, ureq::Error> {
        let (head, mut body) = response.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec()?;
        Ok(Self { status: head.status.as_u16(), body, headers: head.headers })
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let Some(value) = self.headers.get(name) else { panic!("no {name} header in {self}") };
        value.to_str().unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(json) = serde_json::from_slice(&self.body) else { panic!("not JSON: {self}") };
        json
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert!(self.status == status, "expected {status}, got {self}");
        self
    }

    /// Expects any status of success.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!((200..300).contains(&self.status), "expected success, got {self}");
        self
    }

    /// Expects a problem document (RFC 9457) with this status and code.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        let reply = self.expect(status);
        assert_eq!(reply.header("content-type"), "application/problem+json");
        let problem = reply.json();
        assert!(problem["code"] == code, "expected {code}, got {reply}");
        assert!(problem["status"] == status, "the document has another status: {reply}");
        assert!(problem["detail"].as_str().is_some_and(|text| !text.is_empty()), "{reply}");
        reply
    }

    /// Expects the problem to point at this place.
    #[track_caller]
    pub fn at(self, pointer: &str) -> Self {
        assert!(self.json()["pointer"] == pointer, "expected a pointer to {pointer}, got {self}");
        self
    }

    /// Expects the problem's detail to hold these words.
    #[track_caller]
    pub fn naming(self, cause: &str) -> Self {
        let named = self.json()["detail"].as_str().is_some_and(|detail| detail.contains(cause));
        assert!(named, "expected a detail that names {cause:?}, got {self}");
        self
    }
}

impl Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = &self.body[..self.body.len().min(SHOWN_BYTES)];
        write!(f, "{} {}", self.status, String::from_utf8_lossy(shown))
    }
}
