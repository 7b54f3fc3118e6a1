//! Keeps a tenant's long kernel from wedging the process.
//!
//! Some driver calls wait for every running kernel, and meanwhile block the dispatch thread, which
//! could then never stop the kernel at its deadline. So a run that is not polled for a while is
//! stopped from here. Its frame starts it again, and is twice as patient each time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const FIRST_PATIENCE: Duration = Duration::from_millis(100);
const PATROL_INTERVAL: Duration = Duration::from_millis(25);

static WATCHED: Mutex<Vec<Weak<Mutex<State>>>> = Mutex::new(Vec::new());
static ARRIVAL: Condvar = Condvar::new();

/// Watches one run, until it is dropped.
pub struct Watch(Arc<Mutex<State>>);

struct State {
    /// `None` once the flag may be another frame's.
    flag: Option<&'static AtomicU64>,
    /// `None` while the run is between slices.
    polled: Option<Instant>,
    patience: Duration,
    has_fired: bool,
}

impl Watch {
    pub fn new(flag: &'static AtomicU64) -> Self {
        static PATROL: Once = Once::new();
        PATROL.call_once(|| drop(thread::spawn(patrol)));
        let (flag, polled, patience) = (Some(flag), Some(Instant::now()), FIRST_PATIENCE);
        let state = Arc::new(Mutex::new(State { flag, polled, patience, has_fired: false }));
        let mut watched = WATCHED.lock();
        watched.push(Arc::downgrade(&state));
        ARRIVAL.notify_one();
        Self(state)
    }

    pub fn note_poll(&self) {
        self.0.lock().polled = Some(Instant::now());
    }

    /// Whether the slice that has ended was stopped from here. If so, the flag is lowered for the
    /// next attempt. Nothing is stopped until the next poll is noted.
    pub fn take_interruption(&self) -> bool {
        let mut state = self.0.lock();
        let has_fired = std::mem::take(&mut state.has_fired);
        state.polled = None;
        if has_fired {
            state.flag.iter().for_each(|flag| flag.store(0, Ordering::Release));
            state.patience *= 2;
        }
        has_fired
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.lock().flag = None;
    }
}

fn patrol() {
    loop {
        thread::sleep(PATROL_INTERVAL);
        let mut watched = WATCHED.lock();
        watched.retain(|state| state.strong_count() > 0);
        for state in watched.iter().filter_map(Weak::upgrade) {
            let mut state = state.lock();
            let is_neglected = state.polled.is_some_and(|at| at.elapsed() > state.patience);
            if let Some(flag) = state.flag.filter(|_| is_neglected) {
                state.has_fired = true;
                flag.store(1, Ordering::Release);
            }
        }
        if watched.is_empty() {
            ARRIVAL.wait(&mut watched);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_is_not_polled_is_stopped_once() {
        static FLAG: AtomicU64 = AtomicU64::new(0);
        let watch = Watch::new(&FLAG);
        let start = Instant::now();
        while FLAG.load(Ordering::Acquire) == 0 {
            assert!(start.elapsed() < Duration::from_secs(60), "the flag was never raised");
            thread::sleep(PATROL_INTERVAL);
        }
        assert!(watch.take_interruption());
        assert_eq!(watch.0.lock().patience, 2 * FIRST_PATIENCE);
    }
}
