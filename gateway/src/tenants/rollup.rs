//! Every node of a cluster has all of its records, and each adds one for each busy tenant and minute.
//! So one node sums those of past days into `usage/TENANT/HOUR/sum`, and notes in `rolled/TENANT`
//! where it is to go on. It sums past days' totals into `used/TENANT/CREATED/sum`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use wavegate_store::{Commit, Record, Store};
use wavegate_wave::{Result, limits};

use super::books::{DAY, HOUR, TOTALS, parse};
use super::{Tenants, Used, record};
use crate::blocking;

const AGE: i64 = DAY;
const INTERVAL: Duration = Duration::from_secs(600);
const SUM: &str = "sum";

fn cursor_key(name: &str) -> String {
    format!("rolled/{name}")
}

/// The minute of a record of use, or the end of a total's day.
fn time_of(key: &str) -> Option<i64> {
    key.split('/').nth(if key.starts_with(TOTALS) { 3 } else { 2 })?.parse().ok()
}

pub(super) fn is_sum(key: &str) -> bool {
    key.rsplit('/').next() == Some(SUM)
}

/// Records from before this are summed.
fn horizon() -> i64 {
    (Timestamp::now().as_second() - AGE) / HOUR * HOUR
}

/// Whether an earlier value of this record could be in a sum by the time that it is written.
pub(super) fn is_too_late(key: &str) -> bool {
    time_of(key).is_some_and(|time| time < Timestamp::now().as_second() - AGE + HOUR)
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
                Some(name) => {
                    let has_more =
                        tenants.roll_up_minutes(&name)? || tenants.roll_up_days(&name)?;
                    Ok(Some(if has_more { done } else { name }))
                }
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
    fn roll_up_minutes(&self, name: &str) -> Result<bool> {
        let (since, keys, end) = (self.store.position(), format!("usage/{name}/"), horizon());
        let page = self.store.page(&keys, &self.rolled_up_to(name)?, limits::PAGE_ITEMS as u32);
        let (mut folding, mut last) = (Folding::default(), None);
        for (rest, record) in page.map_err(blocking::failed)? {
            let key = format!("{keys}{rest}");
            let Some(minute) = time_of(&key).filter(|&minute| minute < end) else { break };
            if !is_sum(&key) {
                folding.add(format!("{keys}{:012}/{SUM}", minute / HOUR * HOUR), key, &record)?;
            }
            last = Some(rest);
        }
        let Some(last) = last else { return Ok(false) };
        let cursor = Record { value: format!("{last}\u{1}"), blob: None };
        folding.changes.push((cursor_key(name), Some(cursor)));
        folding.commit(&self.store, since).map(|()| true)
    }

    /// Says whether there may be more.
    fn roll_up_days(&self, name: &str) -> Result<bool> {
        let (since, keys, end) = (self.store.position(), format!("{TOTALS}{name}/"), horizon());
        let mut folding = Folding::default();
        for (rest, record) in self.store.list(&keys).map_err(blocking::failed)? {
            let key = format!("{keys}{rest}");
            if let Some((created, _)) = rest.split_once('/')
                && time_of(&key).is_some_and(|day_end| day_end < end)
                && folding.changes.len() < limits::PAGE_ITEMS
            {
                folding.add(format!("{keys}{created}/{SUM}"), key, &record)?;
            }
        }
        if folding.changes.is_empty() {
            return Ok(false);
        }
        folding.commit(&self.store, since).map(|()| true)
    }
}

/// Records that are to be deleted, and added to sums, in one commit.
#[derive(Default)]
struct Folding {
    sums: BTreeMap<String, Used>,
    changes: Vec<(String, Option<Record>)>,
}

impl Folding {
    fn add(&mut self, sum_key: String, key: String, record: &Record) -> Result<()> {
        let sum = self.sums.entry(sum_key).or_default();
        *sum = *sum + parse(record)?;
        self.changes.push((key, None));
        Ok(())
    }

    /// A conflict leaves all as it was, for the next try.
    fn commit(self, store: &Store, since: u64) -> Result<()> {
        let Self { sums, mut changes } = self;
        for (key, sum) in sums {
            let earlier = store.get(&key).map_err(blocking::failed)?;
            let earlier = earlier.as_ref().map(parse).transpose()?.unwrap_or_default();
            changes.push((key, record(&(earlier + sum))));
        }
        match store.commit(Commit { since, changes, is_urgent: true, ..Commit::default() }) {
            Ok(()) | Err(wavegate_store::Error::Conflict) => Ok(()),
            Err(error) => Err(blocking::failed(error)),
        }
    }
}
