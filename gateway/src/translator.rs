//! Has tenants' WGSL translated, each shader in a disposable process with caps on time and memory.

use std::os::unix::net::UnixStream;

use tokio::sync::Semaphore;
use wavegate_protocol::socket;
use wavegate_wave::kernel::{Source, Translation};
use wavegate_wave::{Code, Error, Result, limits};

use crate::blocking;
use crate::child::{Child, cap_this_process};

/// Apart from the compilers' turns, which last far longer.
static TURNS: Semaphore = Semaphore::const_new(limits::CONCURRENT_TRANSLATIONS);

/// This blocks. Pointers in errors are relative to the node's attributes.
pub fn translate(source: &Source) -> Result<Translation> {
    let _turn = blocking::wait(TURNS.acquire());
    let mut child = Child::spawn(&["translate"]).map_err(blocking::failed)?;
    let (time, memory) = (limits::TRANSLATION_TIME, limits::TRANSLATION_MEMORY_BYTES);
    let answer = (child.socket.set_read_timeout(Some(time)))
        .and_then(|()| socket::send(&child.socket, source, &[]))
        .and_then(|()| socket::receive(&child.socket));
    answer.map(|(translation, _)| translation).unwrap_or_else(|_| {
        let detail = format!(
            "it is too complex to translate within {time:?} and {memory} bytes ({})",
            child.end()
        );
        Err(Error::new(Code::InvalidKernel, detail).within("source"))
    })
}

/// The child's side of one translation.
pub fn serve_translator(
    socket: &UnixStream,
    translate: fn(&Source) -> Result<Translation>,
) -> anyhow::Result<()> {
    cap_this_process(limits::TRANSLATION_TIME, limits::TRANSLATION_MEMORY_BYTES)?;
    let (source, _) = socket::receive(socket)?;
    Ok(socket::send(socket, &translate(&source), &[])?)
}
