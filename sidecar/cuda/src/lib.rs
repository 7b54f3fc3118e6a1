//! The CUDA provider. The driver, NVRTC, cuBLASLt and cuDNN are all found at run time.

mod backend;
mod control;
mod driver;
mod encode;
mod graph;
mod kernel;
mod library;
mod mapped;
mod memory;
mod native;
mod nvrtc;
mod recording;
mod runner;

use std::path::Path;
use std::sync::Arc;

use wavegate_device::Device;
use wavegate_protocol::DeviceInfo;
use wavegate_provider::Provider;

pub use backend::features;
pub use control::SOURCE as CONTROL_SOURCE;
use driver::Card;
pub use nvrtc::{Nvrtc, serve_nvrtc};

/// The devices present, or why there are none and what to install. Makes no context.
pub fn describe() -> Result<Vec<DeviceInfo>, String> {
    let cards = Card::all(library::load_meanwhile)?;
    Nvrtc::find()?;
    let described = cards.into_iter().enumerate().map(|(at, card)| backend::describe(at, card));
    described.map(|card| card.map(|(info, _)| info).map_err(|error| error.to_string())).collect()
}

/// Opens one of the described devices. Compiled kernels are kept under `cache`.
pub fn open(ordinal: usize, cache: &Path) -> Result<Arc<dyn Device>, String> {
    let cuda = backend::Cuda::open(ordinal, card(ordinal)?, &cache.join("cuda"));
    let provider = Provider::new(cuda.map_err(|error| error.to_string())?);
    provider.load_ready_built().map_err(|error| error.to_string())?;
    Ok(provider)
}

/// The same for a tenant's own sidecar, which starts with no libraries or ready-built kernels.
pub fn open_lean(ordinal: usize, cache: &Path) -> Result<Arc<dyn Device>, String> {
    library::leave_out();
    let cuda = backend::Cuda::open(ordinal, card(ordinal)?, &cache.join("cuda"));
    Ok(Provider::new(cuda.map_err(|error| error.to_string())?))
}

/// The memory that an open device's tensors and frames hold now, by the driver's count.
pub fn allocated_bytes(ordinal: usize) -> Result<u64, String> {
    memory::allocated_bytes(card(ordinal)?).map_err(|error| error.to_string())
}

fn card(ordinal: usize) -> Result<Card, String> {
    Card::all(library::load_meanwhile)?
        .get(ordinal)
        .copied()
        .ok_or_else(|| format!("there is no cuda:{ordinal}"))
}
