//! What a sidecar reports about one dispatch.

use serde::{Deserialize, Serialize};

/// Time on a device's own clock. It is a type apart so that it cannot be added to host time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DeviceTime {
    pub ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelTime {
    /// What the kernel does, in the compiler's words: never a tenant's text.
    pub kernel: String,
    pub device_ns: DeviceTime,
}

/// The outcome of updating a recorded graph in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GraphUpdate {
    Success,
    TopologyChanged,
    /// Any other refusal, with the driver's `CUgraphExecUpdateResult`.
    Other(u32),
}
