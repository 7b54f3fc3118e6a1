//! A job as the user wrote it.

use std::num::NonZero;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Entries, NameOr, TensorJson, schema, whole_if_given};

/// `C` is a candidate, of which this crate knows nothing.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a job descriptor object")]
#[schemars(rename = "Job", description = "Exactly one of `wave` and `module`, with its inputs.")]
#[schemars(extend("oneOf" = schema::one_given(&["wave", "module"])))]
pub struct Descriptor<'a, C> {
    /// A wave, or a stored wave's name.
    #[serde(borrow)]
    pub wave: Option<NameOr<'a>>,
    /// A stored module's name.
    pub module: Option<String>,
    /// Any JSON, for the module.
    #[serde(borrow)]
    #[schemars(with = "Option<serde_json::Value>")]
    pub args: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub inputs: Entries<'a, TensorJson<'a>>,
    /// `auto`, a kind of device such as `cuda`, or an id such as `cuda:1`.
    #[schemars(pattern(schema::device_pattern()))]
    pub device: Option<String>,
    pub candidate: Option<C>,
    #[serde(default, deserialize_with = "super::document::object")]
    pub limits: JobLimits,
    /// Adds a trace to the result.
    #[serde(default)]
    pub explain: bool,
    /// Outputs to save instead of returning, and the names to save them under.
    #[serde(borrow, default)]
    #[schemars(with = "Entries<schema::Name>")]
    pub store: Entries<'a, String>,
    /// Outputs to leave on the device, unsaved, and their names there.
    #[serde(borrow, default)]
    #[schemars(with = "Entries<schema::Name>")]
    pub keep: Entries<'a, String>,
    /// Where an editor finds this schema. The service ignores it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
}

impl<C> Default for Descriptor<'_, C> {
    fn default() -> Self {
        let (wave, module, args, inputs, device, candidate, limits, explain, store, keep, _schema) =
            Default::default();
        Self {
            wave,
            module,
            args,
            inputs,
            device,
            candidate,
            limits,
            explain,
            store,
            keep,
            _schema,
        }
    }
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object of limits")]
pub struct JobLimits {
    /// It includes any wait for the device.
    #[serde(default, deserialize_with = "whole_if_given")]
    pub timeout_ms: Option<NonZero<u64>>,
}
