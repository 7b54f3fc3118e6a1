//! The time that a tenant has the gateway spend on its components, shaders and waves.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wavegate_wave::{Code, Error, Result};

use super::Tenant;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// What has been spent and not yet earned back, and when that was so.
#[derive(Default)]
pub(super) struct Debt(Mutex<Option<(Duration, Instant)>>);

impl Debt {
    /// Gives what is owed, where `allowance` is earned back each hour.
    fn add(&self, spent: Duration, allowance: Duration) -> Duration {
        let mut debt = self.0.lock();
        let earned = |since: Instant| allowance.mul_f64(since.elapsed().div_duration_f64(HOUR));
        let owed = debt.map_or(spent, |(owed, at)| owed.saturating_sub(earned(at)) + spent);
        debt.insert((owed, Instant::now())).0
    }
}

impl Tenant {
    /// Does blocking work against `compile_ms_per_hour`. Its length is not known beforehand, so
    /// the last piece may overdraw the quota, and the next then waits longer.
    pub fn compile<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let quota = self.terms().quota.compile_ms_per_hour;
        let (allowance, started) = (Duration::from_millis(quota), Instant::now());
        if let Some(over) = self.compile_debt.add(Duration::ZERO, allowance).checked_sub(allowance)
        {
            let wait_s = (over.div_duration_f64(allowance) * HOUR.as_secs_f64()).ceil();
            let detail = format!(
                "the `compile_ms_per_hour` quota of {quota} is used up for {wait_s} s more"
            );
            return Err(Error::new(Code::QuotaExceeded, detail));
        }
        let outcome = work();
        self.compile_debt.add(started.elapsed(), allowance);
        self.meter(0).count_compiling(started.elapsed());
        outcome
    }
}
