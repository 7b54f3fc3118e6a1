use alloc::string::String;

use crate::Error;

pub type Result<T, E = Error> = core::result::Result<T, E>;

impl Error {
    /// A failure of the guest's own.
    pub fn new(detail: impl Into<String>) -> Self {
        Self { code: "guest-failed".into(), detail: detail.into(), pointer: None }
    }

    /// Points at the offending place in the job's descriptor, such as `/args/k`.
    #[must_use]
    pub fn at(self, pointer: impl Into<String>) -> Self {
        Self { pointer: Some(pointer.into()), ..self }
    }
}

#[cfg(feature = "std")]
impl From<serde_json::Error> for Error {
    fn from(cause: serde_json::Error) -> Self {
        Self::new(cause.to_string())
    }
}
