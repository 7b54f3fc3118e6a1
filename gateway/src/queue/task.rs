//! The task that takes one async job to its end, and the one that looks after all of them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use wavegate_wave::{Code, Error, Result, limits};

use super::feed::Feed;
use super::{Status, Task, replacement};
use crate::blocking;
use crate::job::{self, Failure, Listener, Success};
use crate::tenants::{Change, Content, Kind, Tenant, Thing};
use crate::worker::Worker;

/// How soon a job asks again for a place in its tenant's quota, or for the disk.
const ADMISSION_INTERVAL: Duration = Duration::from_millis(50);
const STORAGE_INTERVAL: Duration = Duration::from_secs(5);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// Starts the jobs that had not ended when the service last stopped. The future that it gives
/// deletes old results, for ever.
pub fn tend(worker: Arc<Worker>) -> impl Future<Output = ()> {
    for tenant in worker.service.tenants.all() {
        for (id, thing) in worker.service.tenants.view(&tenant).list(Kind::Job, "", "") {
            if thing.job().status == Status::Queued {
                start(&worker, &tenant, id.clone(), thing.clone(), async {});
            }
        }
    }
    async move {
        loop {
            for tenant in worker.service.tenants.all() {
                expire(&worker, &tenant).await;
                tokio::task::yield_now().await;
            }
            let kept = worker.service.limits.keep_results;
            tokio::time::sleep(kept.clamp(Duration::from_secs(1), EXPIRY_INTERVAL)).await;
        }
    }
}

async fn expire(worker: &Worker, tenant: &Arc<Tenant>) {
    let (view, kept) = (worker.service.tenants.view(tenant), worker.service.limits.keep_results);
    let expired = view.list(Kind::Job, "", "").filter(|(_, thing)| thing.job().has_expired(kept));
    let changes: Vec<_> = expired.map(|(id, _)| Change::new(Kind::Job, id.clone(), None)).collect();
    if !changes.is_empty() {
        // What is not deleted now is found again.
        _ = worker.service.tenants.commit(tenant, changes).await;
    }
}

/// The job can be followed and cancelled at once, but it runs only after `saved`.
pub fn start(
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    id: String,
    queued: Arc<Thing>,
    saved: impl Future + Send + 'static,
) {
    let (feed, follower) = watch::channel(Feed::default());
    let job =
        Queued { worker: worker.clone(), tenant: tenant.clone(), id: id.clone(), queued, feed };
    // Under the lock, so that the task cannot end before it is listed.
    let mut tasks = tenant.queue.tasks.lock();
    let task = tokio::spawn(async {
        saved.await;
        job.finish().await;
    });
    tasks.insert(id, Task { handle: task.abort_handle(), feed: follower });
}

struct Queued {
    worker: Arc<Worker>,
    tenant: Arc<Tenant>,
    id: String,
    queued: Arc<Thing>,
    feed: watch::Sender<Feed>,
}

impl Queued {
    async fn finish(self) {
        let mut outcome = self.take_turns(1).await;
        // The quota may have been used up by the other jobs that this queue ran beside it.
        let is_crowded_out = |failure: &Failure| failure.error.code == Code::QuotaExceeded;
        if outcome.as_ref().is_err_and(is_crowded_out) && !self.feed.borrow().has_emitted {
            outcome = self.take_turns(limits::RUNNING_ASYNC_JOBS).await;
        }
        if let Err(failure) = outcome {
            self.record(failure).await;
        }
        self.tenant.queue.tasks.lock().remove(&self.id);
    }

    /// A failure is always recorded: with its log if the quota has room, and otherwise cut down to
    /// count for no more than the descriptor did.
    async fn record(&self, Failure { error, log }: Failure) {
        let (tenant, job, code) = (&*self.tenant.name, &*self.id, <&str>::from(error.code));
        if self.worker.may_log_failure() {
            tracing::info!(tenant, job, code, "async job failed");
        }
        let problem = |failure: Failure| Bytes::from(failure.into_problem().1);
        let brief = problem(Error::new(error.code, Error::excerpt(&error.detail)).into());
        let whole = problem(Failure { error, log });
        if self.end(Status::Failed, whole.clone(), whole.len(), Vec::new()).await.is_ok() {
            return;
        }
        let bytes = brief.len().min(self.queued.bytes as usize);
        let record = || self.end(Status::Failed, brief.clone(), bytes, Vec::new());
        let is_passing =
            |error: Error| matches!(error.code, Code::StorageFailed | Code::StorageFull);
        while record().await.is_err_and(is_passing) {
            tokio::time::sleep(STORAGE_INTERVAL).await;
        }
    }

    /// A suspension stops the job, which then waits to be run again.
    async fn take_turns(&self, count: usize) -> Result<(), Failure> {
        loop {
            if let Some(outcome) = self.run_unless_suspended(count).await {
                return outcome;
            }
        }
    }

    async fn run_unless_suspended(&self, count: usize) -> Option<Result<(), Failure>> {
        self.feed.send_modify(|feed| feed.is_running = false);
        let _turns = self.tenant.queue.turns.acquire_many(count as u32).await;
        let _admitted = loop {
            match self.tenant.check_active().and_then(|()| self.tenant.admit_job()) {
                Ok(admitted) => break admitted,
                Err(_) => tokio::time::sleep(ADMISSION_INTERVAL).await,
            }
        };
        self.feed.send_modify(|feed| feed.is_running = true);
        tokio::select! {
            biased;
            outcome = self.run() => Some(outcome),
            () = self.tenant.suspension(self.worker.index) => None,
        }
    }

    async fn run(&self) -> Result<(), Failure> {
        let counted = self.tenant.meter(self.worker.index).begin_job();
        let descriptor = self.queued.blob().expect("a queued job has its descriptor").clone();
        let body = blocking::read(descriptor).await?.into();
        let (listener, mut events) = Listener::new();
        let running = job::run(
            &self.worker,
            &self.tenant,
            &self.queued.job().scope,
            body,
            Some(self.id.clone()),
            Some(listener),
        );
        let feeding = async {
            while let Some(event) = events.recv().await {
                self.feed.send_modify(|feed| feed.push(&event));
            }
        };
        let Success { json, writes } = tokio::join!(running, feeding).0?;
        let bytes = json.len();
        self.end(Status::Succeeded, json, bytes, writes).await?;
        counted.succeed();
        Ok(())
    }

    async fn end(
        &self,
        status: Status,
        json: Bytes,
        bytes: usize,
        mut changes: Vec<Change>,
    ) -> Result<()> {
        let tenants = &self.worker.service.tenants;
        let blob = blocking::save(&tenants.store, json).await?;
        let ended = Thing::new(Content::Job(self.queued.job().ended(status), Some(blob)), bytes);
        changes.push(replacement(&self.id, &self.queued, ended));
        tenants.commit(&self.tenant, changes).await.map(drop)
    }
}
