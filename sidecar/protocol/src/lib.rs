//! Everything that the gateway and a sidecar share: their messages, and the memory, rings and
//! socket that carry them.
//!
//! The socket carries what is rare or comes with a file: [`Request`]s and their replies. Each
//! gateway worker has an [`Arena`] for tensor bytes and, to each sidecar, a pair of rings for
//! what happens in every job: [`Order`]s and [`Completion`]s.

mod arena;
mod candidate;
pub mod child;
mod courtesy;
mod device;
mod doorbell;
mod frame;
mod machine;
mod message;
pub mod nursery;
mod ration;
mod region;
pub mod ring;
pub mod socket;
mod trace;

pub use arena::{Arena, Lease};
pub use candidate::{Candidate, Candidates};
pub use courtesy::Courtesy;
pub use device::{DeviceId, DeviceInfo, Enqueue, NativeEnqueue};
pub use doorbell::Doorbell;
pub use machine::host_memory_bytes;
pub use message::{
    Answer, Completion, Duty, Envelope, Extension, Order, Outing, PlanId, PlanSpec, Progress,
    Pulse, Quote, Report, Request, Setup, Share, Slot, Submission, TensorId,
};
pub use ration::Ration;
pub use region::{Frozen, Region};
pub use trace::{
    Considered, DeviceTime, Dispatch, GraphUpdate, HostStages, KernelTime, Trace, TracedKernel,
};
pub use wavegate_jail::{Jail, Strict};
pub use wavegate_wave::DeviceKind;
