//! What a tenant has had of the device: against other tenants, and against its own quota.

use std::time::{Duration, Instant};

use wavegate_protocol::{Ration, Share};
use wavegate_wave::limits;

const EXILE_FACTOR: u32 = 500;

/// Device time divided by a weight, in 2⁻³² ns.
pub type Service = u128;

pub struct Account {
    pub share: Share,
    served: Service,
    ration: Ration,
    /// Until then its kernels are long work.
    kernels_exiled_until: Option<Instant>,
    /// The same for all its waves.
    exiled_until: Option<Instant>,
}

impl Account {
    pub fn new(share: Share) -> Self {
        Self {
            share,
            served: 0,
            ration: Ration::default(),
            kernels_exiled_until: None,
            exiled_until: None,
        }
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
        self.serve(time);
        self.ration.charge(self.share, time, now);
    }

    /// Counts time against its share, but not against its quota.
    pub fn serve(&mut self, time: Duration) {
        self.served += self.weigh(time);
    }

    pub fn exile_kernels(&mut self, now: Instant) {
        self.kernels_exiled_until = Some(now + limits::KERNEL_EXILE_TIME);
    }

    /// For long enough that a hold of this length, which could not be stopped, stays a rare event.
    pub fn exile(&mut self, held: Duration, now: Instant) {
        let time = (held * EXILE_FACTOR).min(limits::QUARANTINE_TIME);
        self.exiled_until = self.exiled_until.max(Some(now + time));
    }

    pub fn is_exiled(&self, has_kernel: bool, now: Instant) -> bool {
        Some(now) < self.exiled_until || has_kernel && Some(now) < self.kernels_exiled_until
    }

    pub fn is_over_quota(&self, now: Instant) -> bool {
        self.would_pass_quota(Duration::ZERO, now)
    }

    pub fn would_pass_quota(&self, time: Duration, now: Instant) -> bool {
        !self.ration.wait(self.share, time, now).is_zero()
    }

    /// Whether a new account would be no kinder to the tenant.
    pub fn is_settled(&self, clock: Service, now: Instant) -> bool {
        self.served <= clock && self.ration.is_repaid(now) && !self.is_exiled(true, now)
    }
}
