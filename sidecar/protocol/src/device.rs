use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wavegate_wave::{DeviceKind, limits};

use crate::Candidates;

/// A device's name, such as `cuda:1`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct DeviceId {
    pub kind: DeviceKind,
    pub ordinal: usize,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.ordinal)
    }
}

impl FromStr for DeviceId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once(':').and_then(|(kind, ordinal)| {
            Some(Self { kind: kind.parse().ok()?, ordinal: ordinal.parse().ok()? })
        });
        parsed.ok_or("a device id is like cpu:0, cuda:1 or opencl:0")
    }
}

impl TryFrom<String> for DeviceId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<DeviceId> for String {
    fn from(id: DeviceId) -> Self {
        id.to_string()
    }
}

/// What a device is and can do, as its driver reports it.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct DeviceInfo {
    pub id: DeviceId,
    pub name: String,
    /// Names the physical memory: `host`, or a GPU's PCI address as `0000:3b:00`. Devices that
    /// give the same name share one budget.
    pub memory: String,
    pub memory_bytes: u64,
    pub candidates: Candidates,
    pub enqueue: Enqueue,
    /// Those that it runs besides WGSL, for tenants with the grant.
    pub native_languages: Vec<String>,
}

impl DeviceInfo {
    /// How long a slice that cannot be cut may take before its wave counts as long work. A device
    /// that shares the host's cores may lose them for a while to any other program.
    pub fn long_workgroups(&self) -> Duration {
        limits::LONG_WORKGROUPS * if self.memory == "host" { 10 } else { 1 }
    }
}

/// How kernels on a device can launch others.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Enqueue {
    pub native: Vec<NativeEnqueue>,
    /// Whether WGSL kernels can.
    pub emulated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NativeEnqueue {
    Supported,
    ReplaceableDefault,
}
