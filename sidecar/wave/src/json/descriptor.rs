//! A job as the user wrote it.

use std::num::NonZero;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Entries, NameOr, TensorJson};

/// `C` is a candidate, of which this crate knows nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job descriptor object")]
pub struct Descriptor<'a, C> {
    #[serde(borrow)]
    pub wave: Option<NameOr<'a>>,
    pub module: Option<String>,
    #[serde(borrow)]
    pub args: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub inputs: Entries<'a, TensorJson<'a>>,
    pub device: Option<String>,
    pub candidate: Option<C>,
    #[serde(default)]
    pub limits: JobLimits,
    #[serde(default)]
    pub explain: bool,
    #[serde(borrow, default)]
    pub store: Entries<'a, String>,
    #[serde(borrow, default)]
    pub keep: Entries<'a, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object of limits")]
pub struct JobLimits {
    pub timeout_ms: Option<NonZero<u64>>,
}
