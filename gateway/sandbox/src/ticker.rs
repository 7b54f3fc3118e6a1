//! Advances an engine's epoch, which makes its guests yield, but only while one of them computes.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};

use wasmtime::Engine;

use crate::bounds::TICK;

pub struct Ticker {
    computing: Arc<AtomicUsize>,
    // Declared last: the thread ends when it wakes to find the counter gone.
    thread: WakeOnDrop,
}

impl Ticker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let computing = Arc::new(AtomicUsize::new(0));
        let watched = Arc::downgrade(&computing);
        let spawned = thread::Builder::new()
            .name("guest-ticker".into())
            .spawn(move || tick(&engine, &watched))?;
        Ok(Self { computing, thread: WakeOnDrop(spawned.thread().clone()) })
    }

    /// Keeps the epoch advancing for as long as `compute` runs.
    pub fn during<T>(&self, compute: impl FnOnce() -> T) -> T {
        self.computing.fetch_add(1, Relaxed);
        // Publishes the count. It is a system call at most once in a tick.
        self.thread.0.unpark();
        let value = compute();
        self.computing.fetch_sub(1, Relaxed);
        value
    }
}

fn tick(engine: &Engine, computing: &Weak<AtomicUsize>) {
    while let Some(guests) = computing.upgrade().map(|count| count.load(Relaxed)) {
        if guests == 0 {
            thread::park();
        }
        thread::sleep(TICK);
        engine.increment_epoch();
    }
}

struct WakeOnDrop(Thread);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.unpark();
    }
}
