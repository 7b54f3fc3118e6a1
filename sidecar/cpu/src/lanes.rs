//! The threads that run frames.

use std::sync::OnceLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use wavegate_device::{DeviceError, Result};
use wavegate_wave::limits::LANES;

/// Each lane has a thread for every core, from its first use on. In a shared pool a short run
/// would wait for a long one's step; this way the kernel shares the cores between them.
pub struct Lanes {
    pub cores: usize,
    pools: [OnceLock<ThreadPool>; LANES],
}

impl Lanes {
    pub fn new(cores: usize) -> Self {
        Self { cores, pools: Default::default() }
    }

    pub fn pool(&self, lane: usize) -> Result<&ThreadPool> {
        if let Some(pool) = self.pools[lane].get() {
            return Ok(pool);
        }
        let pool = ThreadPoolBuilder::new()
            .num_threads(self.cores)
            .thread_name(move |_| format!("lane-{lane}"))
            .build()
            .map_err(|error| DeviceError::NotSubmitted(format!("cannot start a lane: {error}")))?;
        Ok(self.pools[lane].get_or_init(|| pool))
    }
}
