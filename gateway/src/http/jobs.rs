use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, header};
use bytes::Bytes;

use super::stream::{self, EVENT_STREAM};
use super::{Caller, Reply, body, queue, typed};
use crate::job::{self, Failure, Listener, Success};
use crate::tenants::Held;

const PREFER: HeaderName = HeaderName::from_static("prefer");

pub async fn run(caller: Caller, request: Request<Body>) -> Reply {
    if mentions(request.headers(), PREFER, "respond-async") {
        return Box::pin(submit(caller, request)).await;
    }
    let admitted = caller.tenant.admit_job()?;
    if mentions(request.headers(), header::ACCEPT, EVENT_STREAM) {
        return Box::pin(follow(caller.into(), admitted, request.into_body())).await;
    }
    let result = caller.unless_dismissed(pin!(count(&caller, request.into_body(), None))).await?;
    Ok(typed("application/json", result))
}

async fn submit(caller: Caller, request: Request<Body>) -> Reply {
    let _turn = caller.tenant.admit_upload().await;
    let key = queue::idempotency_key(request.headers())?;
    let body = caller.unless_dismissed(pin!(body::read(&caller, request.into_body()))).await?;
    queue::submit(caller, body, key).await
}

async fn follow(caller: Arc<Caller>, admitted: Held, body: Body) -> Reply {
    let ((listener, events), admitted) = (Listener::new(), (admitted, caller.clone()));
    let job =
        async move { caller.unless_dismissed(pin!(count(&caller, body, Some(listener)))).await };
    stream::follow(job, events, admitted).await
}

/// Reads and runs a job, commits its writes and meters it.
async fn count(
    caller: &Caller,
    body: Body,
    listener: Option<Arc<Listener>>,
) -> Result<Bytes, Failure> {
    let (Caller { worker, tenant, scope, .. }, body) = (caller, body::read(caller, body).await?);
    let counted = tenant.meter(worker.index).begin_job();
    let Success { json, writes } = job::run(worker, tenant, scope, body, listener).await?;
    if !writes.is_empty() {
        Box::pin(worker.service.tenants.commit(tenant, writes)).await?;
    }
    counted.succeed();
    Ok(json)
}

fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let lines = headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split([',', ';'])).any(|item| item.trim().eq_ignore_ascii_case(word))
}
