use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use bytes::Bytes;

use super::stream::{self, EVENT_STREAM};
use super::{Caller, Reply, body, typed};
use crate::job::{self, Failure, Listener};

pub async fn run(caller: Caller, request: Request<Body>) -> Reply {
    let admitted = caller.tenant.admit_job()?;
    let follows = accepts_events(request.headers());
    let body = body::read(request.into_body()).await?;
    if follows {
        let (listener, events) = Listener::new();
        return Box::pin(stream::follow(count(caller, body, Some(listener)), events, admitted))
            .await;
    }
    Ok(typed("application/json", count(caller, body, None).await?))
}

/// Runs a job, and meters it.
async fn count(
    Caller { worker, tenant }: Caller,
    body: Bytes,
    listener: Option<Arc<Listener>>,
) -> Result<Vec<u8>, Failure> {
    let result = job::run(&worker, &tenant, body, listener).await;
    tenant.meter(worker.index).count_job(result.is_err());
    result
}

fn accepts_events(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(header::ACCEPT).iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split([',', ';']))
        .any(|t| t.trim().eq_ignore_ascii_case(EVENT_STREAM))
}
