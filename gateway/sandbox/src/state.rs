//! What a store holds for its one job.

use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::failure::IssuedErrors;
use crate::log::Log;
use crate::memory::MemoryBudget;
use crate::numbered::Numbered;
use crate::{Host, bounds};

#[derive(Default)]
pub struct State {
    /// There from [`Self::begin`] to [`Self::end`], which is whenever the guest can call it.
    host: Option<Box<dyn Host>>,
    pub memory: MemoryBudget,
    pub errors: IssuedErrors,
    /// Whether the guest has called any import.
    pub has_called: bool,
    // Made at first use, so that a guest pays only for what it calls.
    log: Option<Log>,
    numbered: Option<Box<Numbered>>,
    wasi: Option<Box<Wasi>>,
}

impl State {
    pub fn begin(&mut self, host: Box<dyn Host>, memory_bytes: usize) {
        self.host = Some(host);
        self.memory.limit_bytes = memory_bytes;
    }

    /// Gives back the host, with the log's text.
    pub fn end(&mut self) -> (Box<dyn Host>, String) {
        // The memory is reset just after the reply, by when the client may have sent its next job.
        self.memory.account = None;
        let log = self.log.as_ref().map(Log::text).unwrap_or_default();
        (self.host.take().expect("the job has begun"), log)
    }

    pub fn host(&mut self) -> &mut dyn Host {
        self.has_called = true;
        self.host.as_deref_mut().expect("the job has begun")
    }

    pub fn numbered_and_host(&mut self) -> (&mut Numbered, &mut dyn Host) {
        self.has_called = true;
        let host = self.host.as_deref_mut().expect("the job has begun");
        (self.numbered.get_or_insert_default(), host)
    }

    pub fn log(&mut self) -> &Log {
        self.has_called = true;
        self.log.get_or_insert_with(|| Log::new(self.host.as_ref().and_then(|it| it.log_sink())))
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let log = self.log().clone();
        let wasi = self.wasi.get_or_insert_with(|| Wasi::new(&log));
        WasiCtxView { ctx: &mut wasi.context, table: &mut wasi.resources }
    }
}

/// Clocks, random numbers and output to the log. No files, network or environment.
struct Wasi {
    context: WasiCtx,
    resources: ResourceTable,
}

impl Wasi {
    fn new(log: &Log) -> Box<Self> {
        let context = WasiCtx::builder()
            .stdout(log.clone())
            .stderr(log.clone())
            .max_random_size(bounds::RANDOM_BYTES)
            // By default a guest could open sockets, though not use them.
            .allow_tcp(false)
            .allow_udp(false)
            .build();
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(bounds::WASI_RESOURCES);
        Box::new(Self { context, resources })
    }
}
