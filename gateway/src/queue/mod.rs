//! Async jobs. Each is one of its tenant's stored things: first its descriptor, then its outcome.
//!
//! The outcome replaces the descriptor in the same commit as the job's writes, and only if the
//! descriptor is still there. So a job that is run again after a crash, run on two nodes at once,
//! or cancelled as it ends, shows its effects once or not at all.
//!
//! Those records are the truth. A ticket only says whose turn it is to run a job: one too many
//! wastes a run, and one that is lost is issued again.

mod feed;
mod handover;
mod journal;
mod lane;
mod relay;
mod state;
mod task;
mod tend;
mod tickets;
mod unended;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use wavegate_wave::{Code, Result};

pub use self::feed::replay;
pub use self::journal::Journal;
pub use self::state::{JobState, Status};
pub use self::tend::{Crew, tend};
pub use self::tickets::create_stream;
use self::unended::Entry;
pub use self::unended::Queue;
use crate::Service;
use crate::job::{self, Form, Job, Protocol};
use crate::peers::Need;
use crate::tenants::{Change, Content, Kind, Precondition, Scope, Tenant, Thing, TokenKey, View};
use crate::worker::Worker;

/// Gives the job's id once it is on disk, or that of the job which had the key first.
pub async fn submit(
    worker: Arc<Worker>,
    tenant: Arc<Tenant>,
    (scope, token): (Scope, TokenKey),
    body: Bytes,
    key: Option<String>,
) -> Result<String> {
    let Service { tenants, peers, .. } = &*worker.service;
    let key = key.map(|key| scope.own_key(key));
    let earlier = || tenants.view(&tenant).job_with_key(key.as_deref()?).cloned();
    if let Some(id) = earlier() {
        return Ok(id);
    }
    // The operator's token is a setting, which can be changed between two runs of a job.
    let token = (!tenant.is_operator()).then_some(token);
    let mut state = JobState::queued(key.clone(), scope, token);
    let id = state.new_id();
    let place = tenant.queue.reserve(&id)?;
    // What is wrong with the descriptor is said now, while its sender is listening.
    let job = check(&worker, &tenant, &mut state, body.clone()).await?;
    place.offer(peers.is_none().then(|| (job, Instant::now())));
    let bytes = body.len();
    let queued = state.with(body, bytes, &tenants.store).await?;
    let change = Change::new(Kind::Job, id.clone(), Some(queued.clone()));
    if let Err(error) = tenants.commit(&tenant, vec![change]).await {
        return earlier().ok_or(error);
    }
    if let Some(peers) = peers {
        tickets::issue(peers, &tickets::lane_name(&tenant, &queued.job().need), &id).await;
    }
    Ok(id)
}

/// Also notes in `state` which nodes the job suits. A single node's jobs may move into a cluster.
async fn check(
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    state: &mut JobState,
    body: Bytes,
) -> Result<Job> {
    let (scope, mut protocol) = (&state.scope, Protocol::Own(Form::Json));
    let (peers, need) = (worker.service.peers.as_deref(), Need::of_body(body.clone()).await);
    if peers.is_some_and(|peers| peers.is_met_only_elsewhere(&need)) {
        protocol = Protocol::Unplaced;
    }
    let job = job::read(worker, tenant, scope, body, protocol).await?;
    // If no node can run its kernels, any can say so.
    let whole = need.clone().with_kernels_of(&job);
    let is_met = peers.is_none_or(|it| it.is_met_here(&whole) || it.is_met_only_elsewhere(&whole));
    state.need = if is_met { whole } else { need };
    state.load = peers.and_then(|_| handover::load(&job));
    Ok(job)
}

/// A stored job says only that it is queued, even while it runs.
pub fn status(service: &Service, tenant: &Tenant, id: &str, state: &JobState) -> Status {
    let is_running = || tenant.queue.entry(id).is_some_and(|job| job.is_running(service));
    if state.status == Status::Queued && is_running() { Status::Running } else { state.status }
}

/// The job's events after the value numbered `last_seen`, until it ends.
pub async fn follow(
    service: &Service,
    tenant: &Tenant,
    job: &str,
    last_seen: u64,
) -> BoxStream<'static, Bytes> {
    match (tenant.queue.entry(job), &service.peers) {
        (None, _) => stream::empty().boxed(),
        (Some(job), None) => {
            feed::follow(job.feed.subscribe(), last_seen).flat_map(stream::iter).boxed()
        }
        (Some(job), Some(peers)) => relay::follow(peers, tenant, job, last_seen).await.boxed(),
    }
}

/// Does nothing to a job that has ended.
pub async fn cancel(worker: Arc<Worker>, tenant: Arc<Tenant>, id: String) -> Result<()> {
    let Some(job) = tenant.queue.entry(&id) else { return Ok(()) };
    let cancelled = Thing::new(Content::Job(job.state().ended(Status::Cancelled), None), 0);
    match conclude(&worker, &tenant, &job, &cancelled, Vec::new()).await {
        Err(error) if error.code != Code::PreconditionFailed => Err(error),
        _ => Ok(()),
    }
}

/// Commits a job's outcome with its writes. It is metered then, so once however often it has run.
async fn conclude(
    worker: &Worker,
    tenant: &Arc<Tenant>,
    job: &Entry,
    ended: &Arc<Thing>,
    mut changes: Vec<Change>,
) -> Result<()> {
    let tenants = &worker.service.tenants;
    let decide = |view| async move {
        changes.extend(replacement(&view, job, ended.clone()));
        Ok(changes)
    };
    let committed = tenants.commit_with(tenant, decide).await;
    // An earlier attempt whose fate was unknown may have landed.
    let has_landed = || tenants.view(tenant).find(Kind::Job, &job.id) == Some(ended);
    committed.map(drop).or_else(|error| if has_landed() { Ok(()) } else { Err(error) })?;
    tenant.meter(worker.index).count_job(ended.job().status == Status::Succeeded);
    Ok(())
}

/// Replaces a job, if it is still queued, and deletes its checkpoint.
fn replacement(view: &View, job: &Entry, next: Arc<Thing>) -> Vec<Change> {
    let record = Change {
        precondition: Precondition::still(&job.queued),
        ..Change::new(Kind::Job, job.id.clone(), Some(next))
    };
    let parts = journal::checkpoint(view, &job.id).into_iter();
    let deletions = parts.map(|(name, _)| Change::new(Kind::Checkpoint, name, None));
    [record].into_iter().chain(deletions).collect()
}
