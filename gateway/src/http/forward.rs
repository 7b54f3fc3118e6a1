//! Takes a synchronous job to a node that has the device which it needs, and brings the reply back.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderName, Request, header};
use axum::response::Response;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use wavegate_wave::{Code, Error, Result};

use super::{Caller, body, inference};
use crate::job::{self, Protocol};
use crate::peers::{Need, Node, PASS, Peers, Undelivered};

/// The headers that bear on a synchronous job. The token is not among them.
const KEPT: [HeaderName; 4] = [
    header::ACCEPT,
    header::CACHE_CONTROL,
    header::CONTENT_TYPE,
    HeaderName::from_static(inference::JSON_BYTES),
];
/// Long enough to hear of a node that is just starting, or of a new certificate.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);

/// Whether a job of this caller's might have to go to another node. One that has come from another
/// stays, so none goes round in circles.
pub fn is_possible(caller: &Caller) -> bool {
    caller.worker.service.peers.as_ref().is_some_and(|it| it.is_mixed()) && !caller.is_forwarded
}

/// Gives another node's reply, or else what this one needs to answer.
pub async fn unless_served_here(
    caller: Caller,
    request: Request<Body>,
    protocol: Protocol,
) -> Result<ControlFlow<Response, (Caller, Request<Body>)>> {
    let Some(peers) = caller.worker.service.peers.clone() else {
        return Ok(ControlFlow::Continue((caller, request)));
    };
    let (head, body) = request.into_parts();
    let body = {
        let _admitted = caller.tenant.admit_job()?;
        caller.unless_dismissed(pin!(body::read(&caller, body))).await?
    };
    let need = need(&peers, &caller, &body, protocol).await?;
    if !peers.is_met_only_elsewhere(&need) {
        return Ok(ControlFlow::Continue((caller, Request::from_parts(head, body.into()))));
    }
    let mut response = send(&peers, &need, &caller, &head, body).await?;
    for hop_by_hop in [header::CONNECTION, header::TRANSFER_ENCODING] {
        response.headers_mut().remove(hop_by_hop);
    }
    // The request is in progress, and holds up a drain, until the last of the reply has passed.
    let passing = |body: hyper::body::Incoming| body.map_frame(move |frame| (frame, &caller).0);
    Ok(ControlFlow::Break(response.map(|body| Body::new(passing(body)))))
}

async fn need(peers: &Peers, caller: &Caller, body: &Bytes, protocol: Protocol) -> Result<Need> {
    let Caller { worker, tenant, scope, .. } = caller;
    let need = Need::of_body(body.clone()).await;
    if !tenant.terms().native_kernels || !peers.is_met_here(&need) {
        return Ok(need);
    }
    // Only the wave itself says whether it has native kernels.
    let _admitted = tenant.admit_job()?;
    Ok(match job::read(worker, tenant, scope, body.clone(), protocol).await {
        Ok(job) => need.with_kernels_of(&job),
        Err(_) => need,
    })
}

async fn send(
    peers: &Arc<Peers>,
    need: &Need,
    caller: &Caller,
    head: &Parts,
    body: Bytes,
) -> Result<Response<hyper::body::Incoming>> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        for node in peers.candidates(need) {
            let (address, request) = (node.card.address, request(&node, caller, head, &body));
            let log = |cause: &dyn std::fmt::Display| {
                if caller.worker.may_log_failure() {
                    tracing::warn!(node = node.id, %address, %cause, "could not forward a job");
                }
            };
            match peers.send_to(&node, request).await {
                Ok(response) => return Ok(response),
                Err(Undelivered::NotSent(cause)) => log(&cause),
                Err(Undelivered::Unanswered(cause)) => {
                    log(&cause);
                    let detail = "the node that had the job was lost, before or after its end";
                    return Err(Error::new(Code::DeviceFailed, detail));
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
    Err(Error::new(Code::DeviceFailed, "no node with the device that this job needs is reachable"))
}

fn request(node: &Node, caller: &Caller, head: &Parts, body: &Bytes) -> Request<Full<Bytes>> {
    let path = head.uri.path();
    let mut request = Request::post(path)
        .header(header::HOST, node.card.address.to_string())
        .header(PASS, node.pass(caller.token, path));
    for (name, value) in head.headers.iter().filter(|(name, _)| KEPT.contains(name)) {
        request = request.header(name, value);
    }
    request.body(Full::new(body.clone())).expect("its parts were a request's")
}
