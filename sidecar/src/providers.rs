//! The one place in the product that names the providers' crates.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use wavegate_device::Device;
use wavegate_protocol::{DeviceId, DeviceInfo, DeviceKind, Duty, Setup, nursery};

type Compiler = fn(&UnixStream) -> io::Result<()>;

/// The children that compile tenants' kernels, by the names that [`wavegate_device::apart`] is
/// given, in lower case.
const COMPILERS: [(&str, Compiler); 3] = [
    ("cranelift", wavegate_cpu::serve_compiler),
    ("nvrtc", wavegate_cuda::serve_nvrtc),
    ("opencl", wavegate_opencl::serve_compiler),
];

/// The devices of one kind, or why there are none. This loads the kind's driver.
pub fn describe(kind: DeviceKind) -> Result<Vec<DeviceInfo>, String> {
    match kind {
        DeviceKind::Cpu => Ok(vec![wavegate_cpu::describe()]),
        DeviceKind::Cuda => wavegate_cuda::describe(),
        DeviceKind::Opencl => wavegate_opencl::describe(),
    }
}

pub(crate) fn open(setup: &Setup) -> Result<Arc<dyn Device>, String> {
    let (DeviceId { kind, ordinal }, cache) = (setup.device, &setup.cache);
    let is_lean = setup.duty == Duty::Native;
    match kind {
        DeviceKind::Cpu => Ok(wavegate_cpu::open()),
        DeviceKind::Cuda if is_lean => wavegate_cuda::open_lean(ordinal, cache),
        DeviceKind::Cuda => wavegate_cuda::open(ordinal, cache),
        DeviceKind::Opencl if is_lean => wavegate_opencl::open_lean(ordinal, cache),
        DeviceKind::Opencl => wavegate_opencl::open(ordinal, cache),
    }
}

/// Starts compilers for the sidecar at the other end of the socket, and nothing else.
pub fn serve_nursery(sidecar: &UnixStream) -> io::Result<()> {
    nursery::serve(sidecar, COMPILERS.map(|(name, _)| format!("kernel {name}")).into())
}

/// Compiles one kernel for the sidecar at the other end of the socket.
pub fn serve_compiler(name: &str, sidecar: &UnixStream) -> io::Result<()> {
    match COMPILERS.iter().find(|(known, _)| *known == name) {
        Some((_, serve)) => serve(sidecar),
        None => Err(io::Error::other(format!("there is no compiler {name:?}"))),
    }
}
