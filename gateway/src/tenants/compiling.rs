//! Compiling a tenant's components, shaders, waves and plans, and the quota on the time for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wavegate_store::Blob;
use wavegate_wave::{Code, Error, Result};

use super::{Change, Content, Kind, Precondition, SHARED, Tenant, Tenants, View};

const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct Debt {
    /// What has been spent and not yet earned back, and when that was so.
    owed: Mutex<Option<(Duration, Instant)>>,
    /// What has been spent on this node, since the others were last told.
    own_ns: AtomicU64,
}

impl Debt {
    pub fn take_own(&self) -> Duration {
        Duration::from_nanos(self.own_ns.swap(0, Relaxed))
    }

    /// Gives what is owed, where `allowance` is earned back each hour.
    fn add(&self, spent: Duration, allowance: Duration) -> Duration {
        let mut debt = self.owed.lock();
        let earned = |since: Instant| allowance.mul_f64(since.elapsed().div_duration_f64(HOUR));
        let owed = debt.map_or(spent, |(owed, at)| owed.saturating_sub(earned(at)) + spent);
        debt.insert((owed, Instant::now())).0
    }
}

impl Tenant {
    /// Does blocking work against `compile_ms_per_hour`. Its length is not known beforehand, so
    /// the last piece may overdraw the quota, and the next then waits longer.
    pub fn compile<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_compiling()?;
        let (started, outcome) = (Instant::now(), work());
        self.spend_compiling(started.elapsed());
        outcome
    }

    /// Gives how far the quota is then overdrawn.
    fn spend_compiling(&self, time: Duration) -> Option<Duration> {
        self.meter(0).count_compiling(time);
        self.compile_debt.own_ns.fetch_add(time.as_nanos() as u64, Relaxed);
        self.owe_compiling(time)
    }

    /// The same for time that is metered elsewhere.
    pub(super) fn owe_compiling(&self, time: Duration) -> Option<Duration> {
        let allowance = Duration::from_millis(self.terms().quota.compile_ms_per_hour);
        self.compile_debt.add(time, allowance).checked_sub(allowance)
    }

    /// Charges it for what sidecars have spent on its plans. What they chose to do in the background
    /// is billed, but is no reason to refuse a job.
    pub(super) fn settle_compiling(&self) {
        let (spent, background) = (self.plans.take_spent(), self.plans.take_background());
        if !(spent + background).is_zero() {
            self.spend_compiling(spent);
            self.meter(0).count_compiling(background);
        }
    }

    /// Refuses new work while the quota is overdrawn, counting what sidecars have spent on plans.
    pub fn check_compiling(&self) -> Result<()> {
        if let Some(over) = self.spend_compiling(self.plans.take_spent()) {
            let quota = self.terms().quota.compile_ms_per_hour;
            let allowance = Duration::from_millis(quota);
            let wait_s = (over.div_duration_f64(allowance) * HOUR.as_secs_f64()).ceil();
            let detail = format!(
                "the `compile_ms_per_hour` quota of {quota} is used up for {wait_s} s more"
            );
            return Err(Error::new(Code::QuotaExceeded, detail));
        }
        Ok(())
    }
}

impl Tenants {
    /// A module's native code. After an upgrade of the engine it is compiled and saved again.
    /// So it is on a node whose engine or processor differs, but for that node alone.
    pub async fn code(&self, tenant: &Arc<Tenant>, view: &View, name: &str) -> Result<Arc<Blob>> {
        let thing = view.get(Kind::Module, name)?;
        let Content::Module(module) = &thing.content else {
            unreachable!("each kind has a map of its own")
        };
        if let Some(code) = module.code.get() {
            return Ok(code.clone());
        }
        let owner = if name.starts_with(SHARED) { &self.operator } else { tenant };
        let compile = || self.compiler.clone().compile(owner.clone(), module.component.clone());
        let code = module.code.get_or_try_init(compile).await?;
        if self.store.cluster().is_some() {
            return Ok(code.clone());
        }
        let change = Change::new(Kind::Module, name.to_owned(), Some(thing.clone()));
        let change = Change { precondition: Precondition::still(thing), ..change };
        // If it has been replaced meanwhile, or cannot be saved, this job can run all the same.
        _ = self.commit(owner, vec![change]).await;
        Ok(code.clone())
    }
}
