//! Metered use on disk. Each record has one writer and holds a running sum, so writing it again
//! counts nothing twice, and a reader adds up the records that it finds:
//!
//! - `usage/TENANT/MINUTE/WRITER`: one process's count for one minute. A cluster sums old ones.
//! - `used/TENANT/CREATED/local`: a single node's count since that tenant of the name was created.
//! - `used/TENANT/CREATED/DAY_END/NODE`: the same for one process of a cluster, on one day.

use std::collections::{BTreeMap, HashMap};
use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use jiff::Timestamp;
use wavegate_store::{Record, Store};
use wavegate_wave::{Result, limits};

use super::meter::Used;
use super::tenant::Surroundings;
use super::{Tenant, Tenants, record, rollup};
use crate::blocking;

pub(super) const TOTALS: &str = "used/";
const MINUTE: i64 = 60;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;
const SINGLE_NODE: &str = "local";

/// One tenant's use, as far as it has been gathered from the workers.
pub(super) struct Account {
    /// The start of the keys of its totals.
    totals_key: String,
    node: Option<String>,
    /// By their keys. This node's own may be ahead of the store.
    totals: HashMap<String, Used>,
    counts_storage: Arc<AtomicBool>,
    writer: u32,
    sampled_at: Instant,
    /// The latest minute that has a record, and its sum.
    minute: (i64, Used),
    unsaved: Used,
}

pub(super) struct Books {
    /// The minute in which use was last saved, to which the use since then belongs.
    minute: i64,
    /// What the disk has yet to accept.
    unwritten: BTreeMap<String, Option<Record>>,
}

impl Default for Books {
    fn default() -> Self {
        Self { minute: this_minute(), unwritten: BTreeMap::new() }
    }
}

fn this_minute() -> i64 {
    Timestamp::now().as_second() / MINUTE * MINUTE
}

pub(super) fn parse(record: &Record) -> Result<Used> {
    serde_json::from_str(&record.value).map_err(blocking::failed)
}

impl Account {
    pub fn new(tenant: &str, created: Option<Timestamp>, surroundings: &Surroundings) -> Self {
        let totals_key =
            format!("{TOTALS}{tenant}/{}/", created.map_or(0, Timestamp::as_microsecond));
        Self {
            totals_key,
            node: surroundings.node.clone(),
            totals: HashMap::new(),
            counts_storage: surroundings.counts_storage.clone(),
            writer: fastrand::u32(..),
            sampled_at: Instant::now(),
            minute: Default::default(),
            unsaved: Used::default(),
        }
    }

    fn total_key(&self, minute: i64) -> String {
        match &self.node {
            Some(node) => format!("{}{:012}/{node}", self.totals_key, (minute / DAY + 1) * DAY),
            None => format!("{}{SINGLE_NODE}", self.totals_key),
        }
    }

    fn learn(&mut self, key: String, record: &Record) -> serde_json::Result<()> {
        let is_own = key.rsplit('/').next() == Some(self.node.as_deref().unwrap_or(SINGLE_NODE));
        if !(is_own && self.totals.contains_key(&key)) {
            self.totals.insert(key, serde_json::from_str(&record.value)?);
        }
        Ok(())
    }
}

impl Tenant {
    /// Reads what earlier runs and other nodes have counted.
    pub(super) fn load_totals(&self, store: &Store) -> anyhow::Result<()> {
        let account = &mut *self.account.lock();
        let listed = store.list(&account.totals_key)?;
        account.totals.retain(|key, _| !rollup::is_too_late(key));
        for (rest, record) in listed {
            account.learn(format!("{}{rest}", account.totals_key), &record)?;
        }
        Ok(())
    }

    pub(super) fn reload_total(&self, store: &Store, key: &str) -> anyhow::Result<()> {
        if rollup::is_sum(key) {
            return self.load_totals(store);
        }
        let account = &mut *self.account.lock();
        if key.starts_with(&account.totals_key)
            && let Some(record) = store.get(key)?
        {
            account.learn(key.to_owned(), &record)?;
        }
        Ok(())
    }

    /// Its use since it was created: up to this moment here, and as other nodes last saved it.
    pub(super) fn used(&self) -> Used {
        let account = self.gather();
        account.totals.values().fold(account.unsaved, |sum, &used| sum + used)
    }

    fn gather(&self) -> parking_lot::MutexGuard<'_, Account> {
        self.settle_compiling();
        let mut account = self.account.lock();
        let now = Instant::now();
        let elapsed = now - replace(&mut account.sampled_at, now);
        let stored_bytes =
            if account.counts_storage.load(Relaxed) { self.stored_bytes() } else { 0 };
        let stored_byte_seconds = stored_bytes as f64 * elapsed.as_secs_f64();
        let stored = Used { stored_byte_seconds, ..Used::default() };
        let counted = self.shards().map(|shard| shard.meter.take());
        account.unsaved = counted.fold(account.unsaved + stored, |sum, used| sum + used);
        account
    }

    /// Storage alone waits until it `is_due`, so that an idle tenant costs few records.
    fn close(&self, minute: i64, is_due: bool) -> Option<[(String, Option<Record>); 2]> {
        let account = &mut *self.gather();
        let waiting = if is_due { 0.0 } else { account.unsaved.stored_byte_seconds };
        if account.unsaved == (Used { stored_byte_seconds: waiting, ..Used::default() }) {
            return None;
        } else if minute > account.minute.0 {
            account.minute = (minute, Used::default());
        }
        let (used, total_key) = (take(&mut account.unsaved), account.total_key(account.minute.0));
        let ((minute, sum), total) =
            (&mut account.minute, account.totals.entry(total_key.clone()).or_default());
        (*sum, *total) = (*sum + used, *total + used);
        let key = format!("usage/{}/{minute:012}/{:08x}", self.name, account.writer);
        Some([(key, record(sum)), (total_key, record(total))])
    }
}

/// Whole minutes that cover the times, in seconds from 1970.
pub fn minutes_around(from: Timestamp, to: Timestamp) -> Range<i64> {
    let end = (to.as_second() + i64::from(to.subsec_nanosecond() > 0)).max(0);
    from.as_second().max(0) / MINUTE * MINUTE..(end + MINUTE - 1) / MINUTE * MINUTE
}

/// These calls block.
impl Tenants {
    /// Saves what has been used since the last call. An idle tenant's storage is saved at the turn
    /// of each hour, or if `is_wanted`.
    pub fn save_usage(&self, is_wanted: bool) -> Result<()> {
        let books = &mut *self.books.lock();
        let minute = replace(&mut books.minute, this_minute());
        let is_due = is_wanted || minute / HOUR != books.minute / HOUR;
        self.write_up(books, &self.all(), minute, is_due)
    }

    /// The same for the tenants of one name, at a cost that does not grow with the others.
    pub fn save_usage_of(&self, name: &str) -> Result<()> {
        let tenant = self.find(name);
        let books = &mut *self.books.lock();
        self.write_up(books, tenant.as_slice(), books.minute, true)
    }

    /// Saves the use of these tenants, and of those that have been deleted.
    fn write_up(
        &self,
        books: &mut Books,
        tenants: &[Arc<Tenant>],
        minute: i64,
        is_due: bool,
    ) -> Result<()> {
        let unwritten = &mut books.unwritten;
        unwritten.extend(tenants.iter().filter_map(|it| it.close(minute, is_due)).flatten());
        self.departed.lock().retain(|tenant| {
            let is_in_use = Arc::strong_count(tenant) > 1
                || tenant.shards().any(|shard| Arc::strong_count(&shard.meter) > 1);
            unwritten.extend(tenant.close(minute, true).into_iter().flatten());
            if !is_in_use {
                // Its last jobs may have compiled more.
                self.compiler.forget(&tenant.name);
            }
            is_in_use
        });
        if self.store.cluster().is_some() {
            unwritten.retain(|key, _| !rollup::is_too_late(key));
        }
        if !unwritten.is_empty() {
            let records: Vec<_> = unwritten.clone().into_iter().collect();
            self.store.write(&records).map_err(blocking::failed)?;
            unwritten.clear();
        }
        Ok(())
    }

    /// Says whether this is the node that meters storage from now on. This does not block.
    pub(super) fn count_storage(&self, is_counted: bool) {
        let counts_storage = &self.surroundings.counts_storage;
        if counts_storage.load(Relaxed) != is_counted {
            self.all().iter().for_each(|tenant| drop(tenant.gather()));
            counts_storage.store(is_counted, Relaxed);
        }
    }

    /// The first name after this one that has ever been metered, deleted tenants' included.
    pub fn metered_after(&self, name: &str) -> Result<Option<String>> {
        // `0` follows the `/` that ends a name.
        let from = if name.is_empty() { String::new() } else { format!("{name}0") };
        let first = self.counted(TOTALS, &from, 1)?.pop();
        Ok(first.and_then(|(key, _)| Some(key.split_once('/')?.0.to_owned())))
    }

    pub fn is_metered(&self, name: &str) -> Result<bool> {
        Ok(!self.counted(&format!("{TOTALS}{name}/"), "", 1)?.is_empty())
    }

    /// A page of the records, with those that a full disk has refused.
    fn counted(&self, keys: &str, from: &str, limit: usize) -> Result<Vec<(String, Record)>> {
        let unwritten = {
            let books = self.books.lock();
            let following = books.unwritten.range(format!("{keys}{from}")..).take(limit);
            let short = |(key, record): (&String, &Option<Record>)| {
                Some((key.strip_prefix(keys)?.to_owned(), record.clone()?))
            };
            Vec::from_iter(following.map_while(short))
        };
        let saved = self.store.page(keys, from, limit as u32).map_err(blocking::failed)?;
        let mut page = BTreeMap::from_iter(saved);
        page.extend(unwritten);
        Ok(page.into_iter().take(limit).collect())
    }

    /// The use under a name, in the minutes that start within `seconds`.
    pub fn used_during(&self, name: &str, seconds: &Range<i64>) -> Result<Used> {
        loop {
            let (rolled, sum) = (self.rolled_up_to(name)?, self.add_up(name, seconds)?);
            if rolled == self.rolled_up_to(name)? {
                return Ok(sum);
            }
        }
    }

    fn add_up(&self, name: &str, seconds: &Range<i64>) -> Result<Used> {
        let (keys, end) = (format!("usage/{name}/"), format!("{:012}", seconds.end));
        let (mut from, mut sum) = (format!("{:012}", seconds.start), Used::default());
        loop {
            let page = self.counted(&keys, &from, limits::PAGE_ITEMS)?;
            for (_, record) in page.iter().take_while(|(key, _)| *key < end) {
                sum = sum + parse(record)?;
            }
            match page.last() {
                Some((last, _)) if *last < end => from = format!("{last}\u{1}"),
                _ => return Ok(sum),
            }
        }
    }
}
