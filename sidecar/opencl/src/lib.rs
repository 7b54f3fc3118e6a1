//! The OpenCL provider. The ICD loader and CLBlast are found at run time.

mod adapter;
mod backend;
mod clblast;
mod command_buffer;
mod device_queue;
mod encode;
mod event;
mod kernel;
mod loader;
mod memory;
mod native;
mod runner;
mod stack;
mod stop;

use std::path::Path;
use std::sync::Arc;

use ocl::core as cl;
use wavegate_device::{Device, DeviceError};
use wavegate_protocol::DeviceInfo;
use wavegate_provider::Provider;

use adapter::Adapter;
use backend::OpenCl;
pub use kernel::serve_compiler;
pub use memory::allocated_bytes;

/// The devices present, or why there are none and what to install. Makes no context.
pub fn describe() -> Result<Vec<DeviceInfo>, String> {
    let adapters = Adapter::all()?.into_iter().enumerate();
    Ok(adapters.map(|(ordinal, adapter)| adapter.info(ordinal, &adapter.features())).collect())
}

/// Opens one of the described devices. Compiled kernels are kept under `cache`.
pub fn open(ordinal: usize, cache: &Path) -> Result<Arc<dyn Device>, String> {
    // A driver starts its threads when its devices are first listed.
    stack::enlarge().map_err(|error| format!("cannot size the driver's stacks: {error}"))?;
    let adapter = Adapter::numbered(ordinal)?;
    let provider = provider(ordinal, adapter, cache)?;
    // A CPU device would compile on the cores that run waves, so it builds what it comes to need.
    if !adapter.is_cpu() {
        let provider = provider.clone();
        std::thread::spawn(move || {
            if let Err(error) = provider.load_ready_built() {
                tracing::warn!(%error, "cannot load the ready-built kernels");
            }
        });
    }
    Ok(provider)
}

/// The same for a tenant's own sidecar, which starts with no ready-built kernels.
pub fn open_lean(ordinal: usize, cache: &Path) -> Result<Arc<dyn Device>, String> {
    Ok(provider(ordinal, Adapter::numbered(ordinal)?, cache)?)
}

fn provider(
    ordinal: usize,
    adapter: Adapter,
    cache: &Path,
) -> Result<Arc<Provider<OpenCl>>, String> {
    let opencl = OpenCl::open(ordinal, adapter, &cache.join("opencl"));
    opencl.map(Provider::new).map_err(|error| error.to_string())
}

fn check(call: &str, status: i32) -> Result<(), DeviceError> {
    match status {
        0 => Ok(()),
        _ => Err(DeviceError::NotSubmitted(format!("{call} failed with OpenCL status {status}"))),
    }
}

fn failed(error: cl::Error) -> DeviceError {
    // `ocl`'s own text for a status is a page long.
    let cause =
        error.api_status().map_or_else(|| error.to_string(), |status| format!("{status:?}"));
    DeviceError::NotSubmitted(format!("OpenCL failed with {cause}"))
}
