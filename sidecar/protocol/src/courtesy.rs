use std::time::{Duration, Instant};

/// No exchange with a client or a sidecar keeps a core for this long. Computing does.
const DISPLACED: Duration = Duration::from_micros(700);
/// So many times as long as it was displaced, a thread does not poll. And at most so long.
const CROWDED_FACTOR: u32 = 16;
const CROWDED_TIME: Duration = Duration::from_millis(100);

/// Keeps a thread's polling to a core that nothing else wants. On one that is wanted, a thread that
/// sleeps takes nothing from others, and is back sooner than one that has given way.
#[derive(Default)]
pub struct Courtesy {
    crowded_until: Option<Instant>,
}

impl Courtesy {
    pub fn may_poll(&self, now: Instant) -> bool {
        self.crowded_until.is_none_or(|until| until <= now)
    }

    /// Comes between two polls.
    pub fn give_way(&mut self) {
        let since = Instant::now();
        std::thread::yield_now();
        self.note(since, Instant::now());
    }

    fn note(&mut self, left: Instant, back: Instant) {
        if back - left > DISPLACED {
            self.crowded_until = Some(back + CROWDED_TIME.min(CROWDED_FACTOR * (back - left)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_stops_for_a_while_after_a_long_absence() {
        let (mut courtesy, left) = (Courtesy::default(), Instant::now());
        courtesy.note(left, left + DISPLACED);
        assert!(courtesy.may_poll(left + DISPLACED));
        let back = left + Duration::from_secs(9);
        courtesy.note(left, back);
        assert!(!courtesy.may_poll(back) && courtesy.may_poll(back + CROWDED_TIME));
    }
}
