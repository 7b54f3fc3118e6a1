//! The table of limits: every bound on an input, a queue or a cache. `docs/limits.md` explains
//! those that users can meet.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// Tensors and waves.
pub const RANK: usize = 8;
/// Keeps every byte count, and any sum of them in one wave, far inside 64 bits.
pub const TENSOR_ELEMENTS: usize = 1 << 40;
pub const NAME_BYTES: usize = 256;
/// Nodes in a wave, counting nested and called waves each time they appear.
pub const WAVE_NODES: usize = 100_000;
/// Primitives that a wave may lower to.
pub const PROGRAM_NODES: usize = 1_000_000;
/// Inputs, and outputs, of one wave.
pub const WAVE_PORTS: usize = 1024;
/// Depth of `If`, `Repeat` and `Call` inside each other.
pub const WAVE_NESTING: usize = 8;
/// The largest constant or input whose value can decide a shape. Larger constants are resident.
pub const HOST_VALUE_BYTES: usize = 4 * KIB;

// Guests.
pub const GUEST_MEMORY_BYTES: usize = 256 * MIB;

// Devices.
pub const LANES: usize = 4;
