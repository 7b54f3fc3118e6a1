//! Async jobs. Each is one of its tenant's stored things: first its descriptor, then its outcome.
//!
//! The outcome replaces the descriptor in the same commit as the job's writes, and only if the
//! descriptor is still there. So a job that is run again after a crash, or cancelled as it ends,
//! shows its effects once or not at all.

mod feed;
mod journal;
mod state;
mod task;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::task::AbortHandle;
use wavegate_wave::{Code, Error, Result, limits};

use self::feed::Feed;
pub use self::journal::Journal;
pub use self::state::{JobState, Status};
pub use self::task::tend;
use crate::job::{Form, Protocol};
use crate::tenants::{
    Change, Content, Kind, Meter, Precondition, Scope, Tenant, Thing, TokenKey, View,
};
use crate::worker::Worker;
use crate::{blocking, job};

/// One tenant's jobs that have not ended.
pub struct Queue {
    tasks: Mutex<foldhash::HashMap<String, Task>>,
    turns: Semaphore,
    dismissal: Arc<Notify>,
}

struct Task {
    handle: AbortHandle,
    feed: watch::Receiver<Feed>,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            tasks: Mutex::default(),
            turns: Semaphore::new(limits::RUNNING_ASYNC_JOBS),
            dismissal: Arc::default(),
        }
    }
}

impl Queue {
    /// A stored job says only that it is queued, even while it runs.
    pub fn status(&self, id: &str, state: &JobState) -> Status {
        let is_running =
            || self.tasks.lock().get(id).is_some_and(|task| task.feed.borrow().is_running);
        if state.status == Status::Queued && is_running() { Status::Running } else { state.status }
    }

    pub fn unended(&self) -> usize {
        self.tasks.lock().len()
    }

    /// `None` if the job has ended.
    pub fn follow(&self, id: &str, last_seen: u64) -> Option<impl Stream<Item = Bytes> + use<>> {
        Some(feed::follow(self.tasks.lock().get(id)?.feed.clone(), last_seen))
    }

    /// Ready when the followers that there are now must go.
    pub fn dismissed(&self) -> impl Future<Output = ()> + use<> {
        self.dismissal.clone().notified_owned()
    }

    pub fn dismiss_followers(&self) {
        self.dismissal.notify_waiters();
    }

    /// For a tenant that has been deleted. The jobs have ended, and failed.
    pub fn abort_all(&self, meter: &Meter) {
        for (_, task) in self.tasks.lock().drain() {
            task.handle.abort();
            meter.count_job(false);
        }
    }

    fn abort(&self, id: &str) {
        self.tasks.lock().remove(id).into_iter().for_each(|task| task.handle.abort());
    }
}

/// Gives the job's id once it is on disk, or that of the job which had the key first.
pub async fn submit(
    worker: Arc<Worker>,
    tenant: Arc<Tenant>,
    (scope, token): (Scope, TokenKey),
    body: Bytes,
    key: Option<String>,
) -> Result<String> {
    let tenants = &worker.service.tenants;
    let key = key.map(|key| scope.own_key(key));
    let earlier = || tenants.view(&tenant).job_with_key(key.as_deref()?).cloned();
    if let Some(id) = earlier() {
        return Ok(id);
    } else if tenant.queue.unended() >= limits::QUEUED_JOBS {
        let detail =
            format!("a tenant has at most {} async jobs that have not ended", limits::QUEUED_JOBS);
        return Err(Error::new(Code::QuotaExceeded, detail));
    }
    // What is wrong with the descriptor is said now, while its sender is listening.
    let decoded = (
        job::read(&worker, &tenant, &scope, body.clone(), Protocol::Own(Form::Json)).await?,
        Instant::now(),
    );
    // The operator's token is a setting, which can be changed between two runs of a job.
    let token = (!tenant.is_operator()).then_some(token);
    let (bytes, state) = (body.len(), JobState::queued(key.clone(), scope, token));
    let blob = blocking::save(&tenants.store, body).await?;
    let (id, queued) = (state.new_id(), Thing::new(Content::Job(state, Some(blob)), bytes));
    let (_saving, saved) = oneshot::channel::<()>();
    task::start(&worker, &tenant, id.clone(), queued.clone(), Some(decoded), saved);
    if let Err(error) =
        tenants.commit(&tenant, vec![Change::new(Kind::Job, id.clone(), Some(queued))]).await
    {
        tenant.queue.abort(&id);
        return earlier().ok_or(error);
    }
    Ok(id)
}

/// Does nothing to a job that has ended.
pub async fn cancel(worker: Arc<Worker>, tenant: Arc<Tenant>, id: String) -> Result<()> {
    let tenants = &worker.service.tenants;
    let queued = tenants.view(&tenant).get(Kind::Job, &id)?.clone();
    if queued.job().status != Status::Queued {
        return Ok(());
    }
    let cancelled = Thing::new(Content::Job(queued.job().ended(Status::Cancelled), None), 0);
    let decide = |view| std::future::ready(Ok(replacement(&view, &id, &queued, cancelled)));
    match tenants.commit_with(&tenant, decide).await {
        Ok(_) => {
            tenant.meter(worker.index).count_job(false);
            tenant.queue.abort(&id);
        }
        Err(error) if error.code == Code::PreconditionFailed => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Replaces a job, if it is still queued, and deletes its checkpoint.
fn replacement(view: &View, id: &str, queued: &Thing, next: Arc<Thing>) -> Vec<Change> {
    let job = Change {
        precondition: Precondition::still(queued),
        ..Change::new(Kind::Job, id.to_owned(), Some(next))
    };
    let parts = journal::checkpoint(view, id).into_iter();
    [job]
        .into_iter()
        .chain(parts.map(|(name, _)| Change::new(Kind::Checkpoint, name, None)))
        .collect()
}
