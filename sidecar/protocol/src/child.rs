//! Child processes, and the caps on those that read a tenant's code.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::socket;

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

#[derive(Clone, Copy)]
pub struct Caps {
    pub time: Duration,
    pub memory_bytes: usize,
}

impl Caps {
    /// Has a child in this role [answer](Self::answer) one question, and waits for it. The inner
    /// error says that it did not, in words that follow a verb.
    pub fn ask<A: DeserializeOwned>(
        self,
        role: &str,
        question: &impl Serialize,
    ) -> io::Result<Result<A, String>> {
        let mut child = Child::spawn(&[role])?;
        child.socket.set_read_timeout(Some(self.time))?;
        let answer = socket::send(&child.socket, question, &[])
            .and_then(|()| socket::receive(&child.socket));
        Ok(answer.map(|(answer, _)| answer).map_err(|_| self.exceeded(&mut child)))
    }

    /// The child's side of [`Self::ask`].
    pub fn answer<Q: DeserializeOwned, A: Serialize>(
        self,
        parent: &UnixStream,
        work: impl FnOnce(&Q) -> A,
    ) -> io::Result<()> {
        self.impose()?;
        socket::send(parent, &work(&socket::receive(parent)?.0), &[])
    }

    /// Ends a child that has not answered.
    pub fn exceeded(self, child: &mut Child) -> String {
        format!("within {:?} and {} bytes ({})", self.time, self.memory_bytes, child.end())
    }

    /// Caps this process.
    pub fn impose(self) -> io::Result<()> {
        let cores = std::thread::available_parallelism()?.get() as u64;
        // The parent kills this process at the time limit. The cap on CPU time is for an orphan.
        let caps = [
            (Resource::Data, self.memory_bytes as u64),
            (Resource::Cpu, self.time.as_secs() * cores),
            (Resource::Core, 0),
        ];
        for (resource, cap) in caps {
            setrlimit(resource, Rlimit { current: Some(cap), maximum: Some(cap) })?;
        }
        rustix::process::nice(10)?;
        Ok(())
    }
}
