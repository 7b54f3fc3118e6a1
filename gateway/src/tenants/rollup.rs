//! Every node of a cluster has all of its records, and each adds one for each busy tenant and minute.
//! So one node sums those of past days into `usage/TENANT/HOUR/sum`, and notes in `rolled/TENANT`
//! where it is to go on.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use wavegate_store::{Commit, Record};
use wavegate_wave::{Result, limits};

use super::books::{HOUR, parse};
use super::{Tenants, Used, record};
use crate::blocking;

const AGE: i64 = 24 * HOUR;
const INTERVAL: Duration = Duration::from_secs(600);
const SUM: &str = "sum";

fn cursor_key(name: &str) -> String {
    format!("rolled/{name}")
}

fn minute_of(key: &str) -> Option<i64> {
    key.rsplit('/').nth(1)?.parse().ok()
}

/// Whether an earlier value of this record could be in a sum by the time that it is written.
pub(super) fn is_too_late(key: &str) -> bool {
    let is_old = |minute| minute < Timestamp::now().as_second() - AGE + HOUR;
    key.starts_with("usage/") && minute_of(key).is_some_and(is_old)
}

impl Tenants {
    pub async fn roll_up_usage(self: &Arc<Self>) -> Infallible {
        loop {
            sleep(limits::USAGE_INTERVAL).await;
            if self.store.cluster().is_some() && self.surroundings.counts_storage.load(Relaxed) {
                // A failure has been logged, and the next round goes on from there.
                _ = self.roll_up_all().await;
                sleep(INTERVAL).await;
            }
        }
    }

    async fn roll_up_all(self: &Arc<Self>) -> Result<()> {
        let mut done = String::new();
        loop {
            let tenants = self.clone();
            let step = move || match tenants.metered_after(&done)? {
                Some(name) => Ok(Some(if tenants.roll_up_some(&name)? { done } else { name })),
                None => Result::Ok(None),
            };
            let Some(next) = blocking::run(step).await? else { return Ok(()) };
            done = next;
        }
    }

    /// It changes whenever records under the name are summed. This blocks.
    pub(super) fn rolled_up_to(&self, name: &str) -> Result<String> {
        let cursor = self.store.get(&cursor_key(name)).map_err(blocking::failed)?;
        Ok(cursor.map(|it| it.value).unwrap_or_default())
    }

    /// Says whether there may be more.
    fn roll_up_some(&self, name: &str) -> Result<bool> {
        let (since, keys) = (self.store.position(), format!("usage/{name}/"));
        let end = (Timestamp::now().as_second() - AGE) / HOUR * HOUR;
        let page = self.store.page(&keys, &self.rolled_up_to(name)?, limits::PAGE_ITEMS as u32);
        let (mut sums, mut changes, mut last) = (BTreeMap::<_, Used>::new(), Vec::new(), None);
        for (key, record) in page.map_err(blocking::failed)? {
            let Some(minute) = minute_of(&key).filter(|&minute| minute < end) else { break };
            if !key.ends_with(SUM) {
                let sum = sums.entry(minute / HOUR * HOUR).or_default();
                *sum = *sum + parse(&record)?;
                changes.push((format!("{keys}{key}"), None));
            }
            last = Some(key);
        }
        let Some(last) = last else { return Ok(false) };
        for (hour, sum) in sums {
            let key = format!("{keys}{hour:012}/{SUM}");
            let earlier = self.store.get(&key).map_err(blocking::failed)?;
            let earlier = earlier.as_ref().map(parse).transpose()?.unwrap_or_default();
            changes.push((key, record(&(earlier + sum))));
        }
        let cursor = Record { value: format!("{last}\u{1}"), blob: None };
        changes.push((cursor_key(name), Some(cursor)));
        match self.store.commit(Commit { since, changes, is_urgent: true, ..Commit::default() }) {
            Ok(()) | Err(wavegate_store::Error::Conflict) => Ok(true),
            Err(error) => Err(blocking::failed(error)),
        }
    }
}
