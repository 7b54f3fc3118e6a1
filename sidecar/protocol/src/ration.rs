//! Holds a tenant to its `device_ms_per_minute`. A whole minute's worth can be used at once.

use std::time::{Duration, Instant};

use crate::Share;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Ration {
    /// When all that has been used will have been made good.
    repaid_at: Option<Instant>,
}

impl Ration {
    pub fn charge(&mut self, share: Share, time: Duration, now: Instant) {
        self.repaid_at = self.after(share, time, now);
    }

    /// How long until so much more time is within the quota.
    pub fn wait(&self, share: Share, time: Duration, now: Instant) -> Duration {
        self.after(share, time, now).map_or(Duration::ZERO, |at| (at - now).saturating_sub(MINUTE))
    }

    pub fn is_repaid(&self, now: Instant) -> bool {
        self.repaid_at.is_none_or(|at| at <= now)
    }

    fn after(&self, share: Share, time: Duration, now: Instant) -> Option<Instant> {
        let slowness = MINUTE.as_millis() as f64 / share.device_ms_per_minute?.get() as f64;
        Some(self.repaid_at.map_or(now, |at| at.max(now)) + time.mul_f64(slowness))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_quota_comes_at_once_and_then_at_its_rate() {
        let quota = 600.try_into().ok();
        let share = Share { tenant: 0, memory_bytes: 0, weight: 1, device_ms_per_minute: quota };
        let (now, ms, mut ration) = (Instant::now(), Duration::from_millis, Ration::default());
        ration.charge(share, ms(599), now);
        assert_eq!(ration.wait(share, ms(0), now), ms(0));
        ration.charge(share, ms(11), now);
        assert!(ration.wait(share, ms(0), now).abs_diff(ms(1000)) < ms(1));
        assert!(!ration.is_repaid(now + ms(60_999)) && ration.is_repaid(now + ms(61_001)));
    }
}
