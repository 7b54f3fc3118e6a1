use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};

/// This binary in another role, with a socket for its standard input. Dropping it ends it.
pub struct Child {
    process: process::Child,
    pub socket: UnixStream,
}

impl Child {
    pub fn spawn(arguments: &[&str]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // Through /proc it is the same build even after an upgrade has replaced the file.
        let process = Command::new("/proc/self/exe")
            .arg0("wavegate")
            .args(arguments)
            .env_remove("WAVEGATE_ADMIN_TOKEN")
            .env_remove("WAVEGATE_TOKEN")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::from(io::stderr()))
            // A terminal's Ctrl-C reaches only the gateway, which still needs its sidecars to drain.
            .process_group(0)
            .spawn()?;
        Ok(Self { process, socket })
    }

    /// Kills it if it is still running, and says how it ended.
    pub fn end(&mut self) -> String {
        _ = self.process.kill();
        self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}

/// For a child that is about to read a tenant's code.
pub fn cap_this_process(time: Duration, memory_bytes: usize) -> io::Result<()> {
    let cores = std::thread::available_parallelism()?.get() as u64;
    // The gateway kills this process at the time limit. The cap on CPU time is for an orphan.
    let caps = [
        (Resource::Data, memory_bytes as u64),
        (Resource::Cpu, time.as_secs() * cores),
        (Resource::Core, 0),
    ];
    for (resource, cap) in caps {
        setrlimit(resource, Rlimit { current: Some(cap), maximum: Some(cap) })?;
    }
    rustix::process::nice(10)?;
    Ok(())
}
