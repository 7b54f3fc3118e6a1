//! What a tenant has had of the device: against other tenants, and against its own quota.

use std::time::{Duration, Instant};

use wavegate_protocol::{Ration, Share};
use wavegate_wave::limits;

/// Device time divided by a weight, in 2⁻³² ns.
pub type Service = u128;

pub struct Account {
    pub share: Share,
    served: Service,
    ration: Ration,
}

impl Account {
    pub fn new(share: Share) -> Self {
        Self { share, served: 0, ration: Ration::default() }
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
        self.ration.charge(self.share, time, now);
    }

    pub fn is_over_quota(&self, now: Instant) -> bool {
        self.would_pass_quota(Duration::ZERO, now)
    }

    pub fn would_pass_quota(&self, time: Duration, now: Instant) -> bool {
        !self.ration.wait(self.share, time, now).is_zero()
    }

    /// Whether a new account would be no kinder to the tenant.
    pub fn is_settled(&self, clock: Service, now: Instant) -> bool {
        self.served <= clock && self.ration.is_repaid(now)
    }
}
