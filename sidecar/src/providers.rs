//! The one place in the product that names the providers' crates.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use strum::VariantArray;
use wavegate_device::Device;
use wavegate_protocol::{DeviceInfo, DeviceKind, Duty, Setup, nursery};

/// Takes a device's ordinal, and the folder for compiled kernels.
type Open = fn(usize, &Path) -> Result<Arc<dyn Device>, String>;

/// All that the sidecar knows of one kind of device.
pub(crate) struct Driver {
    describe: fn() -> Result<Vec<DeviceInfo>, String>,
    open: Open,
    /// For a tenant's own sidecar, which loads nothing ahead of its kernels.
    open_lean: Open,
    /// The name that it gives to [`wavegate_device::apart`], in lower case.
    compiler: &'static str,
    serve_compiler: fn(&UnixStream) -> io::Result<()>,
    /// Whether its more urgent lanes go ahead of the others.
    pub has_priorities: bool,
    /// Whether one part of a block may be written while a run reads another.
    pub writes_beside_runs: bool,
}

impl Driver {
    pub fn of(kind: DeviceKind) -> Self {
        match kind {
            DeviceKind::Cpu => Self {
                describe: || Ok(vec![wavegate_cpu::describe()]),
                open: |_, _| Ok(wavegate_cpu::open()),
                open_lean: |_, _| Ok(wavegate_cpu::open()),
                compiler: "cranelift",
                serve_compiler: wavegate_cpu::serve_compiler,
                has_priorities: false,
                writes_beside_runs: true,
            },
            DeviceKind::Cuda => Self {
                describe: wavegate_cuda::describe,
                open: wavegate_cuda::open,
                open_lean: wavegate_cuda::open_lean,
                compiler: "nvrtc",
                serve_compiler: wavegate_cuda::serve_nvrtc,
                has_priorities: true,
                writes_beside_runs: true,
            },
            DeviceKind::Opencl => Self {
                describe: wavegate_opencl::describe,
                open: wavegate_opencl::open,
                open_lean: wavegate_opencl::open_lean,
                compiler: "opencl",
                serve_compiler: wavegate_opencl::serve_compiler,
                has_priorities: false,
                writes_beside_runs: false,
            },
        }
    }

    fn all() -> impl Iterator<Item = Self> {
        DeviceKind::VARIANTS.iter().copied().map(Self::of)
    }
}

/// The devices of one kind, or why there are none. This loads the kind's driver.
pub fn describe(kind: DeviceKind) -> Result<Vec<DeviceInfo>, String> {
    (Driver::of(kind).describe)()
}

pub(crate) fn open(setup: &Setup) -> Result<Arc<dyn Device>, String> {
    let driver = Driver::of(setup.device.kind);
    let open = if setup.duty == Duty::Native { driver.open_lean } else { driver.open };
    open(setup.device.ordinal, &setup.cache)
}

/// Starts compilers for the sidecar at the other end of the socket, and nothing else.
pub fn serve_nursery(sidecar: &UnixStream) -> io::Result<()> {
    let roles = Driver::all().map(|driver| format!("kernel {}", driver.compiler));
    nursery::serve(sidecar, roles.collect())
}

/// Compiles one kernel for the sidecar at the other end of the socket.
pub fn serve_compiler(name: &str, sidecar: &UnixStream) -> io::Result<()> {
    match Driver::all().find(|driver| driver.compiler == name) {
        Some(driver) => (driver.serve_compiler)(sidecar),
        None => Err(io::Error::other(format!("there is no compiler {name:?}"))),
    }
}
