use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};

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
