//! When a worker polls for a completion, since being woken would be a noticeable part of the wait.

use std::time::{Duration, Instant};

use wavegate_protocol::DeviceKind;
use wavegate_wave::limits::{self, BRIEF_RUN, POLLED_RUN, SHORT_RUN, SPIN_TIME};

/// Timers are up to a millisecond late, and then the core has to wake.
const HEAD_START: Duration = Duration::from_micros(1500);

#[derive(Clone, Copy)]
pub struct Watch {
    /// `None` if it begins at once.
    pub begins: Option<Instant>,
    /// When to give up and sleep.
    pub ends: Instant,
    /// How long to go on after the completion, for the client's next request.
    pub linger: Duration,
}

impl Watch {
    /// For a wave that is being submitted now, and is expected to take `run`. `backlog` gives how
    /// long the device's other waves will take.
    pub fn for_run(
        device: DeviceKind,
        run: Duration,
        backlog: impl FnOnce() -> Duration,
    ) -> Option<Self> {
        let slack = match device {
            // A CPU wave of any length needs the core for itself.
            DeviceKind::Cpu => (run <= SPIN_TIME).then_some(SPIN_TIME)?,
            // Nothing says when it will end, and the device has work meanwhile.
            _ if run >= BRIEF_RUN && backlog() >= SHORT_RUN => return None,
            _ => limits::lateness(run),
        };
        let now = Instant::now();
        let begins = (run >= POLLED_RUN).then(|| now + run - HEAD_START);
        Some(Self { begins, ends: now + run + slack, linger: limits::linger(run) })
    }
}
