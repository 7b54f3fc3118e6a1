//! Has tenants' WGSL translated, each shader in a disposable process with caps on time and memory.

use std::os::unix::net::UnixStream;

use tokio::sync::Semaphore;
use wavegate_protocol::Jail;
use wavegate_protocol::child::Caps;
use wavegate_wave::kernel::{Source, Translation};
use wavegate_wave::{Code, Error, Result, limits};

use crate::blocking;

const CAPS: Caps =
    Caps { time: limits::TRANSLATION_TIME, memory_bytes: limits::TRANSLATION_MEMORY_BYTES };

/// Apart from the compilers' turns, which last far longer.
static TURNS: Semaphore = Semaphore::const_new(limits::CONCURRENT_TRANSLATIONS);

/// This blocks. Pointers in errors are relative to the node's attributes.
pub fn translate(source: &Source) -> Result<Translation> {
    let _turn = blocking::wait(TURNS.acquire());
    CAPS.ask("translate", Some(&Jail::bare()), source).map_err(blocking::failed)?.unwrap_or_else(
        |caps| {
            let detail = format!("it is too complex to translate {caps}");
            Err(Error::new(Code::InvalidKernel, detail).within("source"))
        },
    )
}

/// The child's side of one translation.
pub fn serve_translator(
    socket: &UnixStream,
    translate: fn(&Source) -> Result<Translation>,
) -> anyhow::Result<()> {
    Ok(CAPS.answer(socket, translate)?)
}
