//! The log of the operator's actions. An entry is saved in the same commit as what it describes.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use wavegate_store::Record;
use wavegate_wave::Result;

use super::{Tenants, record};
use crate::blocking;

pub(super) struct Deed {
    action: String,
    details: Value,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct AuditEntry<'a> {
    id: &'a str,
    time: String,
    action: String,
    tenant: Option<&'a str>,
    details: Value,
}

impl Deed {
    pub fn new(action: impl Into<String>, details: impl Serialize) -> Self {
        Self { action: action.into(), details: without_nulls(json!(details)) }
    }

    /// The entry in the whole log, and its copy in the tenant's.
    pub fn records(self, tenant: Option<&str>) -> Vec<(String, Option<Record>)> {
        let Self { action, details } = self;
        let time = format!("{:.6}", distinct_now());
        // The random part tells apart entries that other processes make at the same time.
        let id = format!("{time}-{:04x}", fastrand::u16(..));
        let entry = AuditEntry { id: &id, time, action, tenant, details };
        let logs = [None].into_iter().chain(tenant.map(Some));
        logs.map(|log| (keys(log) + &id, record(&entry))).collect()
    }
}

fn keys(tenant: Option<&str>) -> String {
    tenant.map_or("audit/".to_owned(), |tenant| format!("audit-of/{tenant}/"))
}

/// Later at each call, even if the clock is set back.
fn distinct_now() -> Timestamp {
    static NEXT_US: AtomicI64 = AtomicI64::new(0);
    NEXT_US.fetch_max(Timestamp::now().as_microsecond(), Relaxed);
    Timestamp::from_microsecond(NEXT_US.fetch_add(1, Relaxed)).expect("it is about now")
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(field, value)| (field, without_nulls(value))).collect()
}

impl Tenants {
    /// Entries by their ids, the oldest first. This blocks.
    pub fn audit(
        &self,
        tenant: Option<&str>,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Value)>> {
        let from = format!("{after}\u{1}").max(prefix.to_owned());
        let found =
            self.store.page(&keys(tenant), &from, limit as u32).map_err(blocking::failed)?;
        let entry = |(id, record): (String, Record)| {
            Ok((id, serde_json::from_str(&record.value).map_err(blocking::failed)?))
        };
        found.into_iter().take_while(|(id, _)| id.starts_with(prefix)).map(entry).collect()
    }
}
