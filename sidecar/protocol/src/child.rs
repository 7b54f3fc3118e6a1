//! Child processes, and the caps on those that read a tenant's code.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wavegate_wave::limits;

use crate::nursery::{self, Lifeline};
use crate::{Jail, socket};

/// Variables that not even a child with no jail inherits. A cluster's URL can hold a password.
const SECRETS: [&str; 5] = [
    "WAVEGATE_ADMIN_TOKEN",
    "WAVEGATE_TOKEN",
    "WAVEGATE_CLUSTER",
    "WAVEGATE_NATS_PASSWORD",
    "WAVEGATE_NATS_TOKEN",
];

/// This binary in another role, with a socket for its standard input. Dropping it ends it.
pub struct Child {
    process: Process,
    pub socket: UnixStream,
    /// What its jail lacks, since the kernel cannot give it.
    pub gaps: Vec<String>,
}

enum Process {
    Own {
        process: process::Child,
        /// The process group that it leads, until that has been killed.
        group: Option<Pid>,
        /// Gives the end of what it has printed, if it may not write to the log.
        last_words: Option<JoinHandle<String>>,
    },
    Nursed(Lifeline),
}

impl Child {
    /// With no jail of its own it gets one like this process's, if that has one.
    pub fn spawn(arguments: &[&str], jail: Option<&Jail>) -> io::Result<Self> {
        match nursery::ask(arguments) {
            Some(started) => started.map(|(socket, lifeline)| Self {
                process: Process::Nursed(lifeline),
                socket,
                gaps: Vec::new(),
            }),
            None => Self::start(arguments, jail, jail.is_some()),
        }
    }

    /// One that does not lead a process group stays in this process's, and ends with that.
    pub(crate) fn start(arguments: &[&str], jail: Option<&Jail>, leads: bool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // Through /proc it is the same build even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("wavegate").args(arguments).stdin(OwnedFd::from(theirs)).stdout(io::stderr());
        SECRETS.into_iter().fold(&mut command, Command::env_remove);
        if let Some(jail) = jail.filter(|jail| !jail.is_off()) {
            command.env_clear().envs(jail.environment());
        }
        let mut last_words = None;
        if leads {
            // A terminal's Ctrl-C reaches only the gateway, which still needs its sidecars to drain.
            command.process_group(0);
            if jail.is_some_and(Jail::is_strict) {
                let (reader, writer) = io::pipe()?;
                command.stdout(writer.try_clone()?).stderr(writer);
                last_words =
                    Some(thread::Builder::new().name("last-words".into()).spawn(|| tail(reader))?);
            }
        }
        let process = command.spawn()?;
        drop(command);
        let group = leads.then(|| Pid::from_child(&process));
        let mut child =
            Self { process: Process::Own { process, group, last_words }, socket, gaps: Vec::new() };
        child.socket.set_read_timeout(Some(limits::DEVICE_START_TIME))?;
        socket::send(&child.socket, &jail, &[])?;
        let entered: Result<_, String> = socket::receive(&child.socket)?.0;
        child.gaps = entered.map_err(|cause| io::Error::new(io::ErrorKind::Unsupported, cause))?;
        Ok(child)
    }

    /// Kills it and all that it has started, and says how it ended.
    pub fn end(&mut self) -> String {
        let (process, group, last_words) = match &mut self.process {
            Process::Own { process, group, last_words } => (process, group, last_words),
            Process::Nursed(lifeline) => return lifeline.cut(),
        };
        if let Some(group) = group.take() {
            _ = kill_process_group(group, Signal::KILL);
        }
        _ = process.kill();
        let status =
            process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        match last_words.take().and_then(|words| words.join().ok()) {
            Some(words) if !words.is_empty() => format!("{status}\n{words}"),
            _ => status,
        }
    }
}

/// The child's side of [`Child::spawn`], and the first thing that it does. Gives its parent's socket.
pub fn enter(has_children: bool) -> io::Result<UnixStream> {
    let parent = || io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
    let jail: Option<Jail> = socket::receive(&parent()?)?.0;
    let mut entered = Ok(Vec::new());
    if let Some(jail) = jail.filter(|jail| !jail.is_off()) {
        wavegate_jail::close_inherited();
        if has_children {
            nursery::open(&jail)?;
        }
        entered = jail.enter();
    }
    let parent = parent()?;
    socket::send(&parent, &entered, &[])?;
    entered.map(|_| parent).map_err(io::Error::other)
}

/// Reads to the end, and keeps the last of it.
fn tail(mut output: impl Read) -> String {
    let (mut kept, mut piece) = (Vec::new(), [0; 4096]);
    while let Ok(bytes @ 1..) = output.read(&mut piece) {
        kept.extend(&piece[..bytes]);
        kept.drain(..kept.len().saturating_sub(limits::NATIVE_DETAIL_BYTES / 4));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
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
        jail: Option<&Jail>,
        question: &impl Serialize,
    ) -> io::Result<Result<A, String>> {
        let mut child = Child::spawn(&Vec::from_iter(role.split(' ')), jail)?;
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
        // The parent kills this process at the time limit. The timer is for an orphan.
        wavegate_jail::expire_after(self.time);
        let caps = [(Resource::Data, self.memory_bytes as u64), (Resource::Core, 0)];
        for (resource, cap) in caps {
            let cap = getrlimit(resource).maximum.map_or(cap, |most| most.min(cap));
            setrlimit(resource, Rlimit { current: Some(cap), maximum: Some(cap) })?;
        }
        rustix::process::nice(10)?;
        Ok(())
    }
}
