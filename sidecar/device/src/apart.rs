//! A tenant's kernel meets a compiler first in a child process, under caps on time and memory.

use std::io;
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wavegate_protocol::child::Caps;
use wavegate_wave::limits;

use crate::{DeviceError, Result};

const CAPS: Caps =
    Caps { time: limits::KERNEL_COMPILE_TIME, memory_bytes: limits::KERNEL_COMPILE_MEMORY_BYTES };

/// Has a child that runs `compiler` [serve] a request.
pub fn compile<A: DeserializeOwned>(compiler: &str, request: &impl Serialize) -> Result<A> {
    let role = format!("kernel {}", compiler.to_lowercase());
    match CAPS.ask::<Result<A, String>>(&role, None, request) {
        Ok(Ok(answer)) => answer.map_err(DeviceError::NotSubmitted),
        Ok(Err(caps)) => {
            Err(DeviceError::TooComplex(format!("{compiler} cannot compile a kernel {caps}")))
        }
        Err(error) => Err(DeviceError::NotSubmitted(format!("cannot start {compiler}: {error}"))),
    }
}

/// The child's side of [`compile`].
pub fn serve<Q: DeserializeOwned, A: Serialize>(
    sidecar: &UnixStream,
    compile: impl FnOnce(&Q) -> Result<A, String>,
) -> io::Result<()> {
    CAPS.answer(sidecar, compile)
}
