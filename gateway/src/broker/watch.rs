//! When a worker polls for a completion, since being woken would be a noticeable part of the wait.

use std::time::{Duration, Instant};

use wavegate_protocol::DeviceKind;
use wavegate_wave::limits::{self, LONG_RUN, SHORT_RUN, SPIN_TIME};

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
    /// For a wave that is being submitted now, and is expected to take `run`.
    pub fn for_run(device: DeviceKind, run: Duration) -> Option<Self> {
        // A CPU wave of any length needs the core for itself.
        let (longest, slack) = match device {
            DeviceKind::Cpu => (SPIN_TIME, SPIN_TIME),
            DeviceKind::Cuda | DeviceKind::Opencl => (LONG_RUN, SHORT_RUN / 2),
        };
        (run <= longest).then(|| {
            let now = Instant::now();
            // Timers are up to a millisecond late.
            let begins = run.checked_sub(SHORT_RUN * 3 / 2).map(|wait| now + wait);
            Self { begins, ends: now + run + slack, linger: limits::linger(run) }
        })
    }
}
