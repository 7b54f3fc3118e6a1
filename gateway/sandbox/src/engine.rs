//! Wasmtime's settings, and the pool that instances come from.

use std::num::NonZeroUsize;

use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::bounds;

/// Dirty pages up to this size are reset by hand. Giving pages back to the kernel would interrupt
/// every other worker to flush its TLB. A short Python job dirties a little over half of it.
const KEEP_RESIDENT_BYTES: usize = 2 << 20;
/// Before Linux 6.7 nothing says which pages are dirty, so all that are kept must be cleared.
const BLIND_KEEP_RESIDENT_BYTES: usize = 64 << 10;
/// Room for the host's frames, which run on the guest's stack.
const HOST_STACK_BYTES: usize = 1536 << 10;

/// Settings for an engine that can run `slots` instances at once.
///
/// A slot reserves 4 GiB of address space, which spares guests their bounds checks.
pub fn config(slots: u32) -> Config {
    let mut config = Config::new();
    config
        .allocation_strategy(pool(slots))
        .epoch_interruption(true)
        .concurrency_support(false)
        .wasm_custom_page_sizes(true)
        .max_wasm_stack(bounds::STACK_BYTES)
        .async_stack_size(bounds::STACK_BYTES + HOST_STACK_BYTES)
        .wasm_backtrace_max_frames(NonZeroUsize::new(bounds::BACKTRACE_FRAMES))
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .native_unwind_info(false);
    config
}

/// An engine with no slots, which compiles for the others and refuses what their pools would.
pub fn compiler(parallel: bool) -> wasmtime::Result<Engine> {
    Engine::new(config(0).wasm_custom_page_sizes(false).parallel_compilation(parallel))
}

/// The same for the runner, which alone may have a memory of less than 64 KiB.
pub fn runner_compiler() -> wasmtime::Result<Engine> {
    Engine::new(config(0).parallel_compilation(false))
}

fn pool(slots: u32) -> PoolingAllocationConfig {
    let tables = bounds::MEMORIES * bounds::TABLES_PER_SLOT;
    let mut pool = PoolingAllocationConfig::new();
    let keep_resident_bytes = match PoolingAllocationConfig::is_pagemap_scan_available() {
        true => KEEP_RESIDENT_BYTES,
        false => BLIND_KEEP_RESIDENT_BYTES,
    };
    pool.total_component_instances(slots)
        .total_core_instances(slots.saturating_mul(bounds::CORE_INSTANCES))
        .total_memories(slots)
        .total_tables(slots.saturating_mul(bounds::TABLES_PER_SLOT).max(tables))
        .total_stacks(slots)
        .max_core_instances_per_component(bounds::CORE_INSTANCES)
        .max_component_instance_size(bounds::INSTANCE_BYTES)
        .max_memories_per_component(bounds::MEMORIES)
        .max_memories_per_module(bounds::MEMORIES)
        .max_tables_per_component(tables)
        .max_tables_per_module(tables)
        .table_elements(bounds::TABLE_ELEMENTS)
        .linear_memory_keep_resident(keep_resident_bytes)
        .table_keep_resident(KEEP_RESIDENT_BYTES)
        .pagemap_scan(Enabled::Auto);
    pool
}
