use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, header};
use bytes::Bytes;

use super::stream::{self, EVENT_STREAM};
use super::{Caller, Reply, body, queue, typed};
use crate::job::{self, Failure, Listener, Success};

const PREFER: HeaderName = HeaderName::from_static("prefer");

pub async fn run(caller: Caller, request: Request<Body>) -> Reply {
    if mentions(request.headers(), PREFER, "respond-async") {
        let _turn = caller.tenant.admit_upload().await;
        let key = queue::idempotency_key(request.headers())?;
        return Box::pin(queue::submit(caller, body::read(request.into_body()).await?, key)).await;
    }
    let admitted = caller.tenant.admit_job()?;
    let follows = mentions(request.headers(), header::ACCEPT, EVENT_STREAM);
    let body = body::read(request.into_body()).await?;
    if follows {
        let (listener, events) = Listener::new();
        return Box::pin(stream::follow(count(caller, body, Some(listener)), events, admitted))
            .await;
    }
    Ok(typed("application/json", count(caller, body, None).await?))
}

/// Runs a job, commits its writes and meters it.
async fn count(
    Caller { worker, tenant }: Caller,
    body: Bytes,
    listener: Option<Arc<Listener>>,
) -> Result<Bytes, Failure> {
    let counted = tenant.meter(worker.index).begin_job();
    let Success { json, writes } = job::run(&worker, &tenant, body, None, listener).await?;
    if !writes.is_empty() {
        Box::pin(worker.service.tenants.commit(&tenant, writes)).await?;
    }
    counted.succeed();
    Ok(json)
}

fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let lines = headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split([',', ';'])).any(|item| item.trim().eq_ignore_ascii_case(word))
}
