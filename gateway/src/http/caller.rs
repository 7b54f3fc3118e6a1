//! Who has sent a request, and whether it is let in. All of that is decided before its body is read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method};
use bytes::Bytes;
use wavegate_store::Blob;
use wavegate_wave::{Code, Error};

use super::head::mentions;
use crate::blocking;
use crate::job::Failure;
use crate::metrics::Metrics;
use crate::near::Near;
use crate::peers::PASS;
use crate::tenants::{Action, Held, Scope, Shard, Tenant, Tenants, TokenKey, View, has_room};
use crate::worker::Worker;

/// The tenant whose token a request carries, and the worker that serves it. The request is in
/// progress for as long as this lives.
pub struct Caller {
    pub worker: Arc<Worker>,
    pub tenant: Near<Tenant>,
    pub scope: Scope,
    pub token: TokenKey,
    /// Whether the request comes from another node, which has seen the token.
    pub is_forwarded: bool,
    _place: Place,
}

impl Caller {
    pub fn tenants(&self) -> &Tenants {
        &self.worker.service.tenants
    }

    /// A blob of about this many bytes, for a reply.
    pub async fn read(&self, blob: Arc<Blob>, bytes: u64) -> Result<Bytes, Error> {
        let held = self.tenant.hold_reply(bytes as usize)?;
        Ok(Held::attach(held, blocking::read(blob).await?))
    }

    pub fn view(&self) -> View {
        self.tenants().view(&self.tenant).within(&self.scope)
    }

    /// Ready once the token has stopped being good, with the reason.
    pub fn dismissal(&self) -> impl Future<Output = Error> {
        self.tenants().dismissal(&self.tenant, self.token, self.worker.index)
    }

    /// For whatever a client can make last. `work` is pinned outside, or it would be held twice.
    pub async fn unless_dismissed<T, E: From<Error>>(
        &self,
        work: impl Future<Output = Result<T, E>> + Unpin,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            reason = self.dismissal() => Err(reason.into()),
            outcome = work => outcome,
        }
    }
}

impl FromRequestParts<Arc<Worker>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(
        request: &mut Parts,
        worker: &Arc<Worker>,
    ) -> Result<Self, Failure> {
        let secret = request.headers.get(AUTHORIZATION).and_then(bearer_token);
        let token =
            secret.map_or_else(|| vouched_for(request, worker), |it| Ok(TokenKey::of(it)))?;
        let is_forwarded = secret.is_none();
        let tenants = &worker.service.tenants;
        let (tenant, scope) = match tenants.authenticate(token) {
            Ok(bearer) => bearer,
            Err(_) => Box::pin(tenants.authenticate_anew(token)).await?,
        };
        let place = Place::take(worker, &tenant)?;
        if !scope.is_whole() {
            action(request).map_or(Ok(()), |action| scope.check_action(action))?;
        }
        if worker.service.is_closed() && request.uri.path() != "/metrics" {
            return Err(super::status::shutting_down().into());
        }
        if tenants.store.cluster().is_some() {
            let insists = mentions(&request.headers, CACHE_CONTROL, "no-cache");
            if insists || !is_run(request) {
                // Otherwise what this node has is good for as long as the token is.
                let failure = Box::pin(tenants.catch_up()).await.err();
                failure.filter(|_| insists).map_or(Ok(()), Err)?;
            }
        }
        Ok(Self { worker: worker.clone(), tenant, scope, token, is_forwarded, _place: place })
    }
}

/// Jobs ask the cluster nothing unless a name is missing. Other requests see all earlier changes.
fn is_run(request: &Parts) -> bool {
    request.method == Method::POST && matches!(super::route(request.uri.path()), "/v1/jobs" | "/v2")
}

#[cold]
fn vouched_for(request: &Parts, worker: &Worker) -> Result<TokenKey, Error> {
    let pass = worker.service.peers.as_ref().zip(request.headers.get(PASS));
    let missing = "the request needs the header `Authorization: Bearer TOKEN`";
    pass.and_then(|(peers, pass)| peers.honour(pass, request.uri.path()))
        .ok_or_else(|| Error::new(Code::Unauthorized, missing))
}

pub fn bearer_token(authorization: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = authorization.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// Decided here, so that a new route cannot forget to. The names are checked where they are used.
fn action(request: &Parts) -> Option<Action> {
    match (super::route(request.uri.path()), &request.method) {
        ("/v1/devices" | "/v1/schema", _) => None,
        ("/v1/jobs" | "/v1/contracts" | "/v2", _) => Some(Action::Run),
        (_, &Method::GET | &Method::HEAD) => Some(Action::Read),
        (_, &Method::DELETE) => Some(Action::Delete),
        _ => Some(Action::Write),
    }
}

/// One of a worker's requests in progress.
struct Place {
    metrics: Arc<Metrics>,
    shard: Arc<Shard>,
}

impl Place {
    fn take(worker: &Worker, tenant: &Tenant) -> Result<Self, Error> {
        let (metrics, shard) = (worker.metrics().clone(), tenant.shard(worker.index).clone());
        tenant.take_permit(&shard)?;
        let used = metrics.requests.fetch_add(1, Relaxed) + 1;
        let own = shard.requests.fetch_add(1, Relaxed) + 1;
        let place = Self { metrics, shard };
        if has_room(used, own, worker.concurrent_requests) || tenant.is_operator() {
            return Ok(place);
        }
        Err(Error::new(Code::Overloaded, "the service has too many requests in progress"))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.metrics.requests.fetch_sub(1, Relaxed);
        self.shard.requests.fetch_sub(1, Relaxed);
    }
}
