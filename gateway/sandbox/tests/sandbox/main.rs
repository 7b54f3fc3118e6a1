//! The sandbox, through its public interface, with a mock host.

mod components;
mod mock;
mod probe;
mod runner;

use std::time::{Duration, Instant};

use wavegate_sandbox::{Guest, Limits, Sandbox};

const MEMORY_BYTES: usize = 64 << 20;

fn within(time: Duration) -> Limits {
    Limits { deadline: Instant::now() + time, memory_bytes: MEMORY_BYTES }
}

fn ample() -> Limits {
    within(Duration::from_secs(60))
}

fn brief() -> Limits {
    within(Duration::from_millis(100))
}

fn load(sandbox: &Sandbox, artifact: &[u8]) -> Guest {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, artifact).unwrap();
    sandbox.load(file.path()).unwrap()
}
