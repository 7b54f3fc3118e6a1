//! The children of the gateway and its sidecars. Each has a socket to its parent for standard input.

use wavegate_protocol::{DeviceId, DeviceKind, Duty, child, socket};

#[derive(clap::Subcommand)]
pub enum Role {
    /// The device and duty are named for the sake of `ps`; the socket says them again.
    #[command(hide = true)]
    Sidecar { device: DeviceId, duty: String },
    #[command(hide = true)]
    Describe { kind: DeviceKind },
    #[command(hide = true)]
    Compile,
    #[command(hide = true)]
    Translate,
    #[command(hide = true)]
    Nursery,
    #[command(hide = true)]
    Kernel { compiler: String },
}

impl Role {
    /// Whether it runs a tenant's native code, and so may not write to the log.
    pub fn is_tenants(&self) -> bool {
        matches!(self, Self::Sidecar { duty, .. } if *duty == Duty::Native.to_string())
    }

    pub fn play(self) -> anyhow::Result<()> {
        // Started through /proc, the process would be called `exe`.
        rustix::thread::set_name(c"wavegate")?;
        let parent = child::enter(matches!(self, Self::Sidecar { .. }))?;
        match self {
            Self::Sidecar { .. } => wavegate_sidecar::serve(parent),
            Self::Describe { kind } => {
                Ok(socket::send(&parent, &wavegate_sidecar::describe(kind), &[])?)
            }
            Self::Nursery => Ok(wavegate_sidecar::serve_nursery(&parent)?),
            Self::Kernel { compiler } => Ok(wavegate_sidecar::serve_compiler(&compiler, &parent)?),
            Self::Compile => wavegate_gateway::serve_compiler(parent),
            Self::Translate => {
                wavegate_gateway::serve_translator(&parent, wavegate_wgsl::translate)
            }
        }
    }
}
