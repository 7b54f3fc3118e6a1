//! The children of the gateway and its sidecars. Each has a socket to its parent for standard input.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use wavegate_protocol::{DeviceId, DeviceKind, socket};

#[derive(clap::Subcommand)]
pub enum Role {
    /// The device is named for the sake of `ps`; the socket says it again.
    #[command(hide = true)]
    Sidecar { device: DeviceId },
    #[command(hide = true)]
    Describe { kind: DeviceKind },
    #[command(hide = true)]
    Compile,
    #[command(hide = true)]
    Translate,
    #[command(hide = true)]
    Nvrtc,
    #[command(hide = true)]
    Opencl,
    #[command(hide = true)]
    Cranelift,
}

impl Role {
    pub fn play(self) -> anyhow::Result<()> {
        // Started through /proc, the process would be called `exe`.
        rustix::thread::set_name(c"wavegate")?;
        let parent = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        match self {
            Self::Sidecar { .. } => wavegate_sidecar::serve(parent),
            Self::Describe { kind } => {
                Ok(socket::send(&parent, &wavegate_sidecar::describe(kind), &[])?)
            }
            Self::Nvrtc => Ok(wavegate_sidecar::serve_nvrtc(&parent)?),
            Self::Opencl => Ok(wavegate_sidecar::serve_opencl(&parent)?),
            Self::Cranelift => Ok(wavegate_sidecar::serve_cranelift(&parent)?),
            Self::Compile => wavegate_gateway::serve_compiler(parent),
            Self::Translate => {
                wavegate_gateway::serve_translator(&parent, wavegate_wgsl::translate)
            }
        }
    }
}
