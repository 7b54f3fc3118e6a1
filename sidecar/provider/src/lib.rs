//! What CUDA and OpenCL have in common: choosing routes, caching kernels, laying out a frame, and
//! walking a run's segments. A [`Backend`] adds the driver calls, and [`Provider`] makes a device
//! of it.
#![forbid(unsafe_code)]

mod admit;
mod backend;
mod executable;
mod frame;
mod kernels;
mod layout;
pub mod native;
mod offer;
mod resident;
mod route;
mod segment;
mod slice;
mod watchdog;

pub use backend::{
    Backend, Block, Ended, Features, FrameMemory, Graphs, Rates, Runner, Upload, indeterminate,
};
pub use executable::{Executable, Step};
pub use layout::{Layout, Location};
pub use offer::{Provider, Scheduled, schedules};
pub use route::{RESIDENT_ITEMS_PER_UNIT, STANDING_PRIVATE_BYTES};
pub use segment::Segment;
pub use slice::{Part, Slice};
pub use wavegate_cache::{ANY_TENANT, DiskCache};
