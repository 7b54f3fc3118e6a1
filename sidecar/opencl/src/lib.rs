//! The opencl provider.

use std::path::Path;
use std::sync::Arc;

use wavegate_device::Device;
use wavegate_protocol::DeviceInfo;

/// The devices present, or why there are none and what to install. Makes no context.
pub fn describe() -> Result<Vec<DeviceInfo>, String> {
    Err("this build has no opencl provider".into())
}

/// Opens one of the described devices. Compiled kernels are kept under `cache`.
pub fn open(_ordinal: usize, _cache: &Path) -> Result<Arc<dyn Device>, String> {
    Err("this build has no opencl provider".into())
}
