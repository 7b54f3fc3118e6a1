//! The gateway's children. Each has a socket to it for standard input.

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
}

impl Role {
    pub fn play(self) -> anyhow::Result<()> {
        // Started through /proc, the process would be called `exe`.
        rustix::thread::set_name(c"wavegate")?;
        let gateway = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        match self {
            Self::Sidecar { .. } => wavegate_sidecar::serve(gateway),
            Self::Describe { kind } => {
                Ok(socket::send(&gateway, &wavegate_sidecar::describe(kind), &[])?)
            }
            Self::Compile => wavegate_gateway::serve_compiler(gateway),
            Self::Translate => {
                wavegate_gateway::serve_translator(&gateway, wavegate_wgsl::translate)
            }
        }
    }
}
