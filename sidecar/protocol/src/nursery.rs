//! Starts a jailed sidecar's compilers, each in a new jail like the sidecar's. In an inherited one
//! a process cannot read its own folder in /proc, without which NVIDIA's driver does not start.
//!
//! The nursery is a process that the sidecar starts before it enters its jail. It stays outside,
//! so it takes nothing from the sidecar but the choice of a role from a list.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::{io, thread};

use parking_lot::Mutex;
use wavegate_wave::limits;

use crate::child::Child;
use crate::{Jail, socket};

static NURSERY: OnceLock<Mutex<Child>> = OnceLock::new();

/// A nursed child is killed when this closes.
pub(crate) struct Lifeline(UnixStream);

impl Lifeline {
    /// Says how the child ended.
    pub fn cut(&self) -> String {
        _ = self.0.shutdown(Shutdown::Write);
        socket::receive(&self.0).map_or_else(|error| error.to_string(), |(status, _)| status)
    }
}

pub(crate) fn open(jail: &Jail) -> io::Result<()> {
    let nursery = Child::start(&["nursery"], None, false)?;
    socket::send(&nursery.socket, jail, &[])?;
    NURSERY.get_or_init(|| Mutex::new(nursery));
    Ok(())
}

/// A new child's socket, unless this process has no nursery.
pub(crate) fn ask(arguments: &[&str]) -> Option<io::Result<(UnixStream, Lifeline)>> {
    let nursery = NURSERY.get()?;
    let ask = || {
        let (lifeline, theirs) = UnixStream::pair()?;
        socket::send(&nursery.lock().socket, &arguments.join(" "), &[theirs.into()])?;
        let (started, mut files) = socket::receive::<Result<(), String>>(&lifeline)?;
        started.map_err(io::Error::other)?;
        let socket = files.pop().ok_or_else(|| io::Error::other("a child has no socket"))?;
        Ok((socket.into(), Lifeline(lifeline)))
    };
    Some(ask())
}

/// The nursery's side. It ends with its sidecar.
pub fn serve(sidecar: &UnixStream, roles: Vec<String>) -> io::Result<()> {
    let jail: &Jail = Box::leak(Box::new(socket::receive(sidecar)?.0));
    while let Ok((role, mut files)) = socket::receive_within::<String>(sidecar, limits::NAME_BYTES)
    {
        if let Some(lifeline) = files.pop().filter(|_| roles.contains(&role)) {
            thread::Builder::new().spawn(move || nurse(&role, jail, &lifeline.into()))?;
        }
    }
    Ok(())
}

fn nurse(role: &str, jail: &Jail, lifeline: &UnixStream) -> io::Result<()> {
    let mut child = match Child::start(&Vec::from_iter(role.split(' ')), Some(jail), false) {
        Ok(child) => child,
        Err(error) => return socket::send(lifeline, &Err::<(), _>(error.to_string()), &[]),
    };
    socket::send(lifeline, &Ok::<_, String>(()), &[child.socket.try_clone()?.into()])?;
    _ = socket::receive_within::<()>(lifeline, 0);
    socket::send(lifeline, &child.end(), &[])
}
