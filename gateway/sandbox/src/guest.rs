//! From a component's bytes to something that can be instantiated.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use wasmtime::Engine;
use wasmtime::component::{Component, HasSelf, Linker};
use wavegate_wave::{Code, Error, Result};

use crate::calls::{self, GuestPre};
use crate::failure::quote;
use crate::standby::StartTime;
use crate::state::State;
use crate::{bounds, engine};

const RUNNER: &str = include_str!("../../../guest-sdk/runner.wat");
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";
const MAGIC: &[u8] = b"\0asm";

/// A compiled and linked component. It runs only in the sandbox that it came from.
#[derive(Clone)]
pub struct Guest(pub(crate) Arc<Linked>);

pub(crate) struct Linked {
    pub instance: GuestPre<State>,
    /// How many of the pool's slots one instance fills.
    pub slots: u32,
    pub origin: Origin,
    pub start_time: StartTime,
}

impl PartialEq for Guest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    BuiltIn,
    Tenant,
}

impl Guest {
    pub(crate) fn runner(engine: &Engine) -> wasmtime::Result<Self> {
        static ARTIFACT: LazyLock<wasmtime::Result<Vec<u8>>> = LazyLock::new(|| {
            engine::runner_compiler()?.precompile_component(&wat::parse_str(RUNNER)?)
        });
        let artifact = ARTIFACT.as_ref().map_err(|cause| wasmtime::format_err!("{cause:#}"))?;
        // SAFETY: wasmtime made the artifact, in this process.
        let component = unsafe { Component::deserialize(engine, artifact) }?;
        Self::link(&component, &linker(engine, Origin::BuiltIn)?, Origin::BuiltIn)
    }

    pub(crate) fn load(linker: &Linker<State>, path: &Path) -> wasmtime::Result<Self> {
        // SAFETY: the file is the unchanging output of `compile`, as `Sandbox::load` requires.
        let component = unsafe { Component::deserialize_file(linker.engine(), path) }?;
        Self::link(&component, linker, Origin::Tenant)
    }

    fn link(
        component: &Component,
        linker: &Linker<State>,
        origin: Origin,
    ) -> wasmtime::Result<Self> {
        let instance = GuestPre::new(linker.instantiate_pre(component)?)?;
        let needs = component
            .resources_required()
            .ok_or_else(|| wasmtime::format_err!("it imports a core module"))?;
        let slots = needs.num_memories.max(needs.num_tables.div_ceil(bounds::TABLES_PER_SLOT));
        let (slots, start_time) = (slots.max(1), StartTime::default());
        Ok(Self(Arc::new(Linked { instance, slots, origin, start_time })))
    }
}

pub(crate) fn linker(engine: &Engine, origin: Origin) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    calls::Guest::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    if origin == Origin::Tenant {
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    }
    Ok(linker)
}

/// Checks a tenant's component against the world, and compiles it for [`crate::Sandbox::load`].
///
/// Nothing here bounds the compiler's time or memory, so call it in a process that is capped.
pub fn compile(component: &[u8]) -> Result<Vec<u8>> {
    let refuse = |detail: &str| Error::new(Code::InvalidModule, detail);
    if component.starts_with(CORE_MODULE_HEADER) {
        return Err(refuse(
            "this is a core WebAssembly module, not a component: build it for wasm32-wasip2, or \
             wrap it with `wasm-tools component new`",
        ));
    }
    if !component.starts_with(MAGIC) {
        return Err(refuse("this is not WebAssembly: it does not start with the bytes \\0asm"));
    }
    let because = |what: &'static str| {
        move |cause: wasmtime::Error| refuse(&format!("{what}: {}", quote(&format!("{cause:#}"))))
    };
    let linker = engine::compiler(true)
        .and_then(|engine| linker(&engine, Origin::Tenant))
        .map_err(because("the compiler cannot start"))?;
    let component = Component::from_binary(linker.engine(), component)
        .map_err(because("the component is invalid or too large"))?;
    Guest::link(&component, &linker, Origin::Tenant)
        .map_err(because("the component does not fit the world wavegate:host/guest@0.1.0"))?;
    component.serialize().map_err(because("the compiled component cannot be saved"))
}

/// A name that changes whenever [`compile`]'s artifacts stop being loadable: with wasmtime's
/// version and settings, and with the processor's features.
pub fn engine_version() -> String {
    let mut hasher = DefaultHasher::new();
    // Where there can be no engine, there are no artifacts to tell apart.
    if let Ok(engine) = engine::compiler(false) {
        engine.precompile_compatibility_hash().hash(&mut hasher);
    }
    format!("wasmtime-{:016x}", hasher.finish())
}
