//! The bounds on a guest that do not change from job to job.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// What a component may be made of.
pub const MEMORIES: u32 = 4;
pub const TABLES_PER_SLOT: u32 = 4;
pub const TABLE_ELEMENTS: usize = 100_000;
pub const CORE_INSTANCES: u32 = 128;
/// Wasmtime's own records for one instance of a component.
pub const INSTANCE_BYTES: usize = 8 * MIB;

// What a running guest may use.
pub const STACK_BYTES: usize = 512 * KIB;
pub const WASI_RESOURCES: usize = 1024;
pub const RANDOM_BYTES: u64 = MIB as u64;

// What a guest may leave behind.
pub const RESULT_BYTES: usize = 16 * MIB;
pub const LOG_BYTES: usize = 64 * KIB;
/// Any one piece of a guest's text inside an error.
pub const QUOTE_BYTES: usize = KIB;
pub const BACKTRACE_FRAMES: usize = 20;
/// The latest errors from the host, any of which a guest can pass on as its job's.
pub const REMEMBERED_ERRORS: usize = 32;

// What a guest may use before it leaves the worker that serves connections.
/// The computing between two waits that is no more trouble than a short job, and how far a guest's
/// may exceed that in all.
pub const TURN_TIME: Duration = Duration::from_micros(100);
pub const WORKER_TIME: Duration = Duration::from_millis(1);
/// The guests that may stay on one worker after they have computed for `WORKER_TIME` in all.
pub const WORKER_SEATS: usize = 2;
/// One host call can copy a whole memory, with no chance to yield.
pub const WORKER_MEMORY_BYTES: usize = 16 * MIB;
/// How long a guest computes between yields.
pub const TICK: Duration = Duration::from_micros(500);
