//! Tells a sidecar that hangs from one that is idle, by the pulse of its dispatch thread.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wavegate_protocol::Pulse;
use wavegate_wave::limits;

pub struct Vitals {
    /// Intervals are counted, and not timed, since this process may have been stopped too.
    missed: AtomicU32,
    counted_at: Mutex<Instant>,
    last: Mutex<Pulse>,
}

impl Vitals {
    pub fn new() -> Self {
        Self { missed: 0.into(), counted_at: Mutex::new(Instant::now()), last: Mutex::default() }
    }

    pub fn is_responsive(&self) -> bool {
        self.missed.load(Relaxed) < limits::UNREADY_PULSES
    }

    pub fn last(&self) -> Pulse {
        *self.last.lock()
    }

    pub fn feel(&self, pulse: Pulse) {
        self.missed.store(0, Relaxed);
        *self.last.lock() = pulse;
    }

    /// Waits until the socket has something to read. False if the sidecar has hung first.
    pub fn await_message(&self, socket: &UnixStream) -> bool {
        let interval = Timespec::try_from(limits::PULSE_INTERVAL).ok();
        loop {
            let is_readable =
                poll(&mut [PollFd::new(socket, PollFlags::IN)], interval.as_ref()) == Ok(1);
            let mut counted_at = self.counted_at.lock();
            if counted_at.elapsed() >= limits::PULSE_INTERVAL {
                *counted_at = Instant::now();
                if self.missed.fetch_add(1, Relaxed) >= limits::HUNG_PULSES {
                    return false;
                }
            }
            if is_readable {
                return true;
            }
        }
    }
}
