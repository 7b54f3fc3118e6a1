//! The threads that run frames.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use wavegate_device::{DeviceError, Result};
use wavegate_wave::limits::LANES;

use crate::team::Team;

/// Each lane has a thread for every core, from its first use on. In a shared pool a short run
/// would wait for a long one's step; this way the kernel shares the cores between them.
pub struct Lanes {
    pub cores: usize,
    lanes: [OnceLock<Lane>; LANES],
    runs: Arc<AtomicUsize>,
}

pub struct Lane {
    pool: ThreadPool,
    team: Arc<Team>,
}

impl Lanes {
    pub fn new(cores: usize) -> Self {
        Self { cores, lanes: Default::default(), runs: Arc::default() }
    }

    pub fn get(&self, lane: usize) -> Result<&Lane> {
        if let Some(started) = self.lanes[lane].get() {
            return Ok(started);
        }
        let pool = ThreadPoolBuilder::new()
            .num_threads(self.cores)
            .thread_name(move |_| format!("lane-{lane}"))
            .build()
            .map_err(|error| DeviceError::NotSubmitted(format!("cannot start a lane: {error}")))?;
        let team = Arc::new(Team::new(self.cores, self.runs.clone()));
        Ok(self.lanes[lane].get_or_init(|| Lane { pool, team }))
    }
}

impl Lane {
    /// Has one of its threads lead a run.
    pub fn start(&self, run: impl FnOnce(&Arc<Team>) + Send + 'static) {
        let team = self.team.clone();
        self.pool.spawn(move || {
            run(&team);
            team.linger();
        });
    }
}
