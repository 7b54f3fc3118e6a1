//! Compiles tenants' components, each in a disposable process with caps on time and memory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use strum::VariantArray;
use tokio::sync::Semaphore;
use wavegate_cache::{ANY_TENANT, DiskCache};
use wavegate_protocol::child::{Caps, Child};
use wavegate_protocol::{DeviceKind, Jail, socket};
use wavegate_store::{Blob, Store};
use wavegate_wave::{Code, Error, Result, limits};

use crate::blocking;
use crate::broker::DEVICES_FOLDER;
use crate::tenants::Tenant;

const CAPS: Caps = Caps { time: limits::COMPILE_TIME, memory_bytes: limits::COMPILE_MEMORY_BYTES };

pub struct Compiler {
    store: Arc<Store>,
    folder: PathBuf,
    /// The sidecars' part of the cache.
    devices: PathBuf,
    turns: Arc<Semaphore>,
    /// Opened at first use, since naming the engine takes time.
    cache: OnceLock<DiskCache>,
}

impl Compiler {
    pub fn new(store: Arc<Store>, cache: &Path, turns: usize) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(turns));
        let (folder, devices) = (cache.join("components"), cache.join(DEVICES_FOLDER));
        Arc::new(Self { store, folder, devices, turns, cache: OnceLock::new() })
    }

    /// Removes a deleted tenant's code from the cache. Other tenants' kernels go with its own, and
    /// are compiled again by the next sidecar that needs them. This blocks.
    pub fn forget(&self, tenant: &str) {
        wavegate_cache::forget(&self.folder, tenant);
        for provider in DeviceKind::VARIANTS {
            wavegate_cache::forget(&self.devices.join(provider.to_string()), ANY_TENANT);
        }
    }

    /// The native code of a tenant's component, for `Sandbox::load`.
    pub async fn compile(
        self: Arc<Self>,
        tenant: Arc<Tenant>,
        component: Arc<Blob>,
    ) -> Result<Arc<Blob>> {
        let turn = (tenant.admit_compile().await, self.turns.clone().acquire_owned().await);
        blocking::run(move || {
            let _turn = turn;
            let cache = self.cache.get_or_init(|| {
                DiskCache::new(&self.folder, &wavegate_sandbox::engine_version())
                    .with_limit(limits::CACHED_CODE_BYTES as u64)
            });
            // With one entry for all tenants, a quick upload would show that another has the same.
            let (owner, key) = (Some(&*tenant.name), component.digest());
            let code = match cache.get(owner, key) {
                Some(code) => code,
                None => tenant
                    .compile(|| compile_in_child(&component))
                    .inspect(|code| cache.put(owner, key, code))?,
            };
            self.store.save_blob(&code).map_err(blocking::failed)
        })
        .await
    }
}

fn compile_in_child(component: &Blob) -> Result<Vec<u8>> {
    let source = component.open().map_err(blocking::failed)?;
    let mut child = Child::spawn(&["compile"], Some(&Jail::bare())).map_err(blocking::failed)?;
    let bytes = ask(&child.socket, source).map_err(|_| {
        let detail = format!("it did not compile {}", CAPS.exceeded(&mut child));
        Error::new(Code::InvalidModule, detail)
    })??;
    let mut code = Vec::new();
    if (&child.socket).read_to_end(&mut code).map_err(blocking::failed)? as u64 != bytes {
        return Err(blocking::failed("a compiler's output was cut short"));
    }
    Ok(code)
}

/// The length of the code that follows on the socket.
fn ask(socket: &UnixStream, source: File) -> io::Result<Result<u64>> {
    socket.set_read_timeout(Some(limits::COMPILE_TIME))?;
    socket::send(socket, &(), &[source.into()])?;
    Ok(socket::receive(socket)?.0)
}

/// The child's side of one compilation.
pub fn serve_compiler(mut socket: UnixStream) -> anyhow::Result<()> {
    CAPS.impose()?;
    let ((), mut files) = socket::receive(&socket)?;
    let mut component = Vec::new();
    File::from(files.pop().context("no component came")?).read_to_end(&mut component)?;
    let code = wavegate_sandbox::compile(&component);
    socket::send(&socket, &code.as_ref().map(|code| code.len() as u64), &[])?;
    Ok(socket.write_all(&code.unwrap_or_default())?)
}
