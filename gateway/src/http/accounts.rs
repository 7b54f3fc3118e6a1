//! What the operator reads: the audit log, metered use and the metrics.

use std::num::NonZero;
use std::ops::Range;

use axum::http::Uri;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wavegate_wave::{Code, Error, Result};

use super::admin::Operator;
use super::page::{Page, query};
use super::{Reply, json, typed};
use crate::tenants::{Tenants, Used, minutes_around};
use crate::{blocking, metrics, time};

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    tenant: String,
    prefix: String,
    after: String,
    limit: Option<NonZero<usize>>,
}

pub async fn audit(operator: Operator, uri: Uri) -> Reply {
    let AuditQuery { tenant, prefix, after, limit } = query(&uri)?;
    let read = move |tenants: &Tenants| {
        let (page, tenant) = (Page { prefix, after, limit }, given(&tenant));
        let entries = tenants.audit(tenant, &page.prefix, &page.after, page.limit() + 1)?;
        Ok(page.reply("entries", entries.iter().map(|(id, entry)| (&**id, entry.clone()))))
    };
    operator.manage(read).await
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    tenant: String,
    /// RFC 3339, a date, or Unix time, as `to` is too.
    from: String,
    to: String,
    after: String,
    limit: Option<NonZero<usize>>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Statement<'a> {
    tenant: &'a str,
    #[schemars(with = "String")]
    from: Timestamp,
    #[schemars(with = "String")]
    to: Timestamp,
    #[serde(flatten)]
    used: Used,
}

pub async fn usage(operator: Operator, uri: Uri) -> Reply {
    let UsageQuery { tenant, from, to, after, limit } = query(&uri)?;
    let seconds = period(&from, &to)?;
    let read = move |tenants: &Tenants| {
        // What cannot be saved yet is read from memory.
        _ = match given(&tenant) {
            Some(name) => tenants.save_usage_of(name),
            None if after.is_empty() => tenants.save_usage(true),
            // The first page has saved everyone's.
            None => Ok(()),
        };
        if let Some(name) = given(&tenant) {
            if name.contains('/') || !tenants.is_metered(name)? {
                tenants.named(name)?;
            }
            return Ok(json(statement(tenants, name, &seconds)?));
        }
        let (page, mut rows) =
            (Page { after, limit, ..Page::default() }, Vec::<(String, _)>::new());
        while rows.len() <= page.limit()
            && let Some(name) =
                tenants.metered_after(rows.last().map_or(&page.after, |it| &it.0))?
        {
            let row = statement(tenants, &name, &seconds)?;
            rows.push((name, row));
        }
        Ok(page.reply("usage", rows.iter().map(|(name, row)| (&**name, row.clone()))))
    };
    operator.manage(read).await
}

fn period(from: &str, to: &str) -> Result<Range<i64>> {
    let bad = |detail| Error::new(Code::BadRequest, detail);
    let parse = |text| given(text).map(time::parse).transpose().map_err(bad);
    let from = parse(from)?.unwrap_or(Timestamp::UNIX_EPOCH);
    match parse(to)?.unwrap_or_else(|| Timestamp::now().max(from)) {
        to if to < from => Err(bad(format!("`to`, {to}, is before `from`, {from}"))),
        to => Ok(minutes_around(from, to)),
    }
}

fn statement(tenants: &Tenants, tenant: &str, seconds: &Range<i64>) -> Result<Value> {
    let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
    let used = tenants.used_during(tenant, seconds)?;
    Ok(json!(Statement { tenant, from: time(seconds.start), to: time(seconds.end), used }))
}

/// An empty parameter is the same as none.
fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

pub async fn metrics(Operator(caller): Operator) -> Reply {
    let text = blocking::run(move || metrics::exposition(&caller.worker.service)).await;
    Ok(typed("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
}
