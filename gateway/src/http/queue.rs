//! The routes of async jobs.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{StreamExt, TryFutureExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wavegate_wave::{Code, Error, Result, limits};

use super::page::{self, query};
use super::things::Named;
use super::{Caller, Reply, json, typed};
use crate::blocking;
use crate::job::frame;
use crate::queue::{self, Status};
use crate::tenants::{Change, Kind, Thing};

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "JobStatus")]
pub struct Summary<'a> {
    id: &'a str,
    status: Status,
    submitted_ms: u64,
    ended_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::problem::Problem>")]
    error: Option<&'a RawValue>,
}

impl<'a> Summary<'a> {
    fn new(caller: &Caller, id: &'a str, thing: &Thing) -> Self {
        let state = thing.job();
        let status = queue::status(&caller.worker.service, &caller.tenant, id, state);
        Self { id, status, submitted_ms: state.submitted_ms, ended_ms: state.ended_ms, error: None }
    }
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value.to_str().ok().filter(|key| (1..=limits::NAME_BYTES).contains(&key.len()));
    let detail = || format!("an Idempotency-Key is 1 to {} bytes of ASCII", limits::NAME_BYTES);
    key.map(|key| Some(key.to_owned())).ok_or_else(|| Error::new(Code::BadRequest, detail()))
}

pub async fn submit(caller: Caller, body: Bytes, key: Option<String>) -> Reply {
    let id = detach(queue::submit(
        caller.worker.clone(),
        caller.tenant.clone(),
        (caller.scope.clone(), caller.token),
        body,
        key,
    ))
    .await?;
    let summary = json(Summary::new(&caller, &id, caller.view().get(Kind::Job, &id)?));
    let headers = [
        (header::LOCATION.as_str(), &*format!("/v1/jobs/{id}")),
        ("preference-applied", "respond-async"),
    ];
    Ok((StatusCode::ACCEPTED, headers, summary).into_response())
}

/// What is on disk and what is running must agree, so this goes on even if the caller goes.
async fn detach<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    blocking::joined(tokio::spawn(work).await)
}

pub async fn list(caller: Caller, uri: Uri) -> Reply {
    page::of_things(Kind::Job, &caller, &uri, |id, thing| {
        serde_json::json!(Summary::new(&caller, id, thing))
    })
}

pub async fn read(caller: Caller, Named { name: id, .. }: Named) -> Reply {
    let thing = caller.view().get(Kind::Job, &id)?.clone();
    let summary = Summary::new(&caller, &id, &thing);
    Ok(match (summary.status, outcome(&caller, &thing).await?.1) {
        (Status::Succeeded, Some(result)) => typed("application/json", result),
        (_, Some(problem)) => json(Summary {
            error: Some(serde_json::from_slice(&problem).map_err(blocking::failed)?),
            ..summary
        }),
        (_, None) => json(summary),
    })
}

/// The events that a job has left, and its result or problem if it has one.
async fn outcome(caller: &Caller, thing: &Thing) -> Result<(Bytes, Option<Bytes>)> {
    let state = thing.job();
    let mut text = match thing.blob() {
        _ if state.status == Status::Queued => None,
        Some(blob) => Some(caller.read(blob.clone(), thing.bytes).await?),
        None => state.text(),
    };
    let events = text.as_mut().zip(state.event_bytes).map(|(text, at)| text.split_to(at.get()));
    Ok((events.unwrap_or_default(), text))
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    /// Also deletes it.
    #[serde(default)]
    forget: bool,
}

pub async fn cancel(caller: Caller, Named { name: id, .. }: Named, uri: Uri) -> Reply {
    let Deletion { forget } = query(&uri)?;
    caller.view().get(Kind::Job, &id)?;
    detach(queue::cancel(caller.worker.clone(), caller.tenant.clone(), id.clone())).await?;
    if forget {
        caller.tenants().commit(&caller.tenant, vec![Change::new(Kind::Job, id, None)]).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(json(Summary::new(&caller, &id, caller.view().get(Kind::Job, &id)?)))
}

pub async fn follow(caller: Caller, Named { name: id, .. }: Named, headers: HeaderMap) -> Reply {
    let last_seen = headers.get("last-event-id").map(|value| value.to_str().ok()?.parse().ok());
    let last_seen = last_seen.unwrap_or(Some(0)).ok_or_else(|| {
        Error::new(Code::BadRequest, "Last-Event-ID is the `id` of an event, which is a count")
    })?;
    let caller = Arc::new(caller);
    let (follower, shutdown) = (caller.clone(), caller.tenant.queue.dismissed());
    let dismissed = async move {
        tokio::select! {
            () = shutdown => {}
            _ = follower.dismissal() => {}
        }
    };
    caller.view().get(Kind::Job, &id)?;
    let live = queue::follow(&caller.worker.service, &caller.tenant, &id, last_seen).await;
    let frames = stream::once(live.fuse().into_future()).flat_map(move |(first, rest)| {
        // A follower that has heard nothing came too late.
        let last = last_frames(caller.clone(), id.clone(), first.is_none().then_some(last_seen));
        let last = last.unwrap_or_else(|error| {
            vec![frame("error", &super::Failure::from(error).into_problem().1).into()]
        });
        stream::iter(first).chain(rest).chain(stream::once(last).flat_map(stream::iter))
    });
    let frames = frames.take_until(dismissed);
    Ok(super::stream::reply(Body::from_stream(frames.map(Ok::<_, Infallible>))))
}

/// How a job has ended. With `last_seen`, its events after that value come first.
async fn last_frames(
    caller: Arc<Caller>,
    id: String,
    last_seen: Option<u64>,
) -> Result<Vec<Bytes>> {
    let thing = caller.view().get(Kind::Job, &id)?.clone();
    let summary = Summary::new(&caller, &id, &thing);
    let (events, outcome) = outcome(&caller, &thing).await?;
    let end = match (summary.status, outcome) {
        (Status::Succeeded, Some(result)) => frame("result", &result),
        (_, Some(problem)) => frame("error", &problem),
        (_, None) => frame("status", &serde_json::to_vec(&summary).expect("it is plain data")),
    };
    let events = last_seen.into_iter().flat_map(|last_seen| queue::replay(&events, last_seen));
    Ok(events.chain([end.into()]).collect())
}
