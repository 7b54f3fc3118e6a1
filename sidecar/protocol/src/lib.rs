//! Everything that the gateway and a sidecar share: their messages, and the memory, rings and
//! socket that carry them.

mod candidate;
mod device;
mod region;
mod trace;

pub use candidate::{Candidate, Candidates};
pub use device::{DeviceId, DeviceInfo, DeviceKind, Enqueue, NativeEnqueue};
pub use region::Region;
pub use trace::{DeviceTime, GraphUpdate, KernelTime};
