//! The process that owns one device. It knows nothing of HTTP or WebAssembly.
//!
//! The `control` threads answer the gateway's socket, and do whatever may take long: reading
//! tensors, validating waves and compiling. The one `dispatch` thread serves the rings: it checks
//! each submission, batches what is waiting, reserves memory, and takes runs through the lanes.
#![deny(unsafe_code)]

mod account;
mod background;
mod batch;
mod charge;
mod control;
mod dispatch;
mod frames;
mod growth;
mod job;
mod lanes;
mod ledger;
mod line;
#[expect(unsafe_code, reason = "slices of the gateway's shared memory")]
mod link;
mod loan;
mod long_work;
mod outings;
mod plan;
mod planner;
mod providers;
mod queue;
mod replies;
mod reservation;
mod resident;
mod run;
mod schedule;
mod spill;
mod state;
mod waves;
mod will;

use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use anyhow::{Context, anyhow};
use wavegate_device::DeviceError;
use wavegate_protocol::{Doorbell, Setup, socket};
use wavegate_wave::{Code, Error};

pub use crate::providers::{describe, serve_compiler, serve_nursery};
use crate::state::State;

/// Serves the gateway at the other end of `socket`. The process ends when the gateway does.
pub fn serve(socket: UnixStream) -> anyhow::Result<()> {
    // A thread that has panicked leaves waves that would never complete.
    std::panic::set_hook(Box::new(|panic| exit(&panic.to_string())));
    let (setup, mut files) = socket::receive::<Setup>(&socket).context("reading the set-up")?;
    let doorbell = Arc::new(Doorbell::from(files.pop().context("the set-up has no doorbell")?));
    // The jail may hide a driver that the probe saw, and then other devices have other numbers.
    let device =
        providers::open(&setup).and_then(|device| match device.info().name == setup.name {
            true => Ok(device),
            false => Err(format!("it is not {:?}", setup.name)),
        });
    let hint = "if its driver's files are in an unusual place, add that to WAVEGATE_JAIL_PATH";
    let device = device.map_err(|cause| format!("{cause} ({hint})"));
    socket::send(&socket, &device.as_ref().map(drop), &[])?;
    let (device, (notices, inbox)) = (device.map_err(|cause| anyhow!(cause))?, mpsc::channel());
    let state = Arc::new(State::new(device, &setup, doorbell, notices, &socket)?);
    control::spawn(state.clone(), socket)?;
    dispatch::run(&state, &inbox)
}

/// Ends the process, which is the only sure way to stop a device. The gateway starts another.
fn exit(cause: &str) -> ! {
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!(cause, "the sidecar cannot go on");
    } else {
        // A tenant's own sidecar has no log, and its last words go into its job's error.
        eprintln!("{cause}");
    }
    vanish()
}

/// A normal exit would run drivers' handlers, which wait for kernels, and an abort could dump
/// tenants' data into a core file.
fn vanish() -> ! {
    _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    std::process::abort()
}

fn failed(error: std::io::Error) -> Error {
    Error::new(Code::DeviceFailed, error.to_string())
}

/// What to tell the user about a device's error, if this process can outlive it.
fn survive(error: DeviceError) -> Error {
    match error {
        DeviceError::NotSubmitted(cause) => Error::new(Code::DeviceFailed, cause),
        DeviceError::TooComplex(cause) => Error::new(Code::InvalidKernel, cause).within("wave"),
        DeviceError::Refused(error) => error,
        DeviceError::Indeterminate(cause) => exit(&cause),
    }
}
