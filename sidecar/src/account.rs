//! What a tenant has had of the device: against other tenants, and against its own quota.

use std::time::{Duration, Instant};

use wavegate_protocol::Share;
use wavegate_wave::limits;

/// Device time divided by a weight, in 2⁻³² ns.
pub type Service = u128;

const MINUTE: Duration = Duration::from_secs(60);

pub struct Account {
    pub share: Share,
    served: Service,
    /// When all that it has used of `device_ms_per_minute` will have been made good.
    repaid_at: Instant,
}

impl Account {
    pub fn new(share: Share, now: Instant) -> Self {
        Self { share, served: 0, repaid_at: now }
    }

    pub fn served(&self) -> Service {
        self.served
    }

    pub fn weigh(&self, time: Duration) -> Service {
        (time.as_nanos() << 32) / Service::from(self.share.weight.max(1))
    }

    /// A tenant that has been idle cannot have saved up more than a little.
    pub fn catch_up(&mut self, clock: Service) {
        self.served = self.served.max(clock.saturating_sub(self.weigh(limits::FAIR_CREDIT)));
    }

    pub fn charge(&mut self, time: Duration, now: Instant) {
        self.served += self.weigh(time);
        self.repaid_at = self.repaid_at.max(now) + self.earning(time);
    }

    /// How long its quota takes to give so much device time.
    fn earning(&self, time: Duration) -> Duration {
        self.share.device_ms_per_minute.map_or(Duration::ZERO, |quota_ms| {
            time.mul_f64(MINUTE.as_millis() as f64 / quota_ms.get() as f64)
        })
    }

    pub fn is_over_quota(&self, now: Instant) -> bool {
        self.would_pass_quota(Duration::ZERO, now)
    }

    /// A whole minute's quota can be used at once.
    pub fn would_pass_quota(&self, time: Duration, now: Instant) -> bool {
        self.share.device_ms_per_minute.is_some()
            && self.repaid_at.max(now) + self.earning(time) > now + MINUTE
    }

    /// Whether a new account would be no kinder to the tenant.
    pub fn is_settled(&self, clock: Service, now: Instant) -> bool {
        self.served <= clock && self.repaid_at <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_quota_comes_at_once_and_then_at_its_rate() {
        let quota = 600.try_into().ok();
        let share = Share { tenant: 0, memory_bytes: 0, weight: 1, device_ms_per_minute: quota };
        let (now, ms) = (Instant::now(), Duration::from_millis);
        let mut account = Account::new(share, now);
        account.charge(ms(599), now);
        assert!(!account.is_over_quota(now));
        account.charge(ms(11), now);
        assert!(account.is_over_quota(now + ms(999)) && !account.is_over_quota(now + ms(1001)));
    }
}
