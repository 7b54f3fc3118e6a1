//! Who pays for what a sidecar compiles with no job waiting.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::PlanAllowance;

/// By number, the tenants that have had a plan in one sidecar.
#[derive(Default)]
pub struct Payers(Mutex<HashMap<u64, Weak<PlanAllowance>>>);

impl Payers {
    pub fn add(&self, tenant: u64, allowance: &Arc<PlanAllowance>) {
        let mut payers = self.0.lock();
        if payers.insert(tenant, Arc::downgrade(allowance)).is_none()
            && payers.len().is_power_of_two()
        {
            payers.retain(|_, allowance| allowance.strong_count() > 0);
        }
    }

    pub fn bill(&self, tenant: u64, time: Duration) {
        let allowance = self.0.lock().get(&tenant).and_then(Weak::upgrade);
        allowance.iter().for_each(|allowance| allowance.spend_in_background(time));
    }
}
