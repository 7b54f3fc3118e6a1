//! A job makes about a hundred small allocations. jemalloc gives a thread the block that it freed
//! last, which is still in its core's cache. glibc and mimalloc cost a worker about 7% more.
#![expect(unsafe_code, reason = "jemalloc finds its settings by their symbol")]

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

/// Freed blocks of up to 32 MiB are reused, which spares a large body its page faults. What is given
/// back is also unmapped, or it would count against a capped child.
// SAFETY: jemalloc declares this as a pointer to a C string, and only reads it.
#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS: &u8 = &c"oversize_threshold:33554432,retain:false".to_bytes_with_nul()[0];

/// Otherwise only a busy process gives freed memory back. It starts threads, so it is not for a
/// process that has yet to enter a jail.
pub fn release_when_idle() -> anyhow::Result<()> {
    tikv_jemalloc_ctl::background_thread::write(true)
        .map_err(|error| anyhow::anyhow!("cannot start the allocator's threads: {error}"))
}
