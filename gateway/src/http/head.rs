//! What a request says in its path and headers.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderMap, HeaderName};
use wavegate_wave::{Code, Error, Result};

/// A handler takes its path's parameters as this, so that a refusal is a problem document.
pub type Names<T> = Result<Path<T>, PathRejection>;

pub fn names<T>(path: Names<T>) -> Result<T> {
    path.map(|Path(names)| names).map_err(|bad| Error::new(Code::InvalidName, bad.body_text()))
}

/// Whether a header that is a list has this item, with or without parameters.
pub fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let lines = headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split([',', ';'])).any(|item| item.trim().eq_ignore_ascii_case(word))
}
