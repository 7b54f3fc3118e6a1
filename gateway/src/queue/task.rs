//! The task that takes one async job to its end, and the one that looks after all of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;
use wavegate_wave::{Code, Error, Result, limits};

use super::feed::Feed;
use super::{Journal, Status, Task, cancel, replacement};
use crate::blocking;
use crate::job::{self, Failure, Form, Job, Listener, Parts, Protocol, Success};
use crate::tenants::{Change, Content, Kind, Tenant, Thing};
use crate::worker::Worker;

/// How soon a job asks again for a place in its tenant's quota, or for the disk.
const ADMISSION_INTERVAL: Duration = Duration::from_millis(50);
const STORAGE_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_STORAGE_INTERVAL: Duration = Duration::from_secs(300);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// A job as it was decoded at its submission, and when that was.
type Decoded = (Job, Instant);

/// Starts the jobs that had not ended when the service last stopped. The future that it gives
/// deletes old results, for ever.
pub fn tend(worker: Arc<Worker>) -> impl Future<Output = ()> {
    for tenant in worker.service.tenants.all() {
        for (id, thing) in worker.service.tenants.view(&tenant).list(Kind::Job, "", "") {
            if thing.job().status == Status::Queued {
                start(&worker, &tenant, id.clone(), thing.clone(), None, async {});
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
    decoded: Option<Decoded>,
    saved: impl Future + Send + 'static,
) {
    let (feed, follower) = watch::channel(Feed::default());
    let job =
        Journal { worker: worker.clone(), tenant: tenant.clone(), id: id.clone(), queued, feed };
    // Under the lock, so that the task cannot end before it is listed.
    let mut tasks = tenant.queue.tasks.lock();
    let task = tokio::spawn(async {
        saved.await;
        let job = Arc::new(job);
        tokio::select! {
            biased;
            () = job.lapse() => job.withdraw().await,
            () = job.finish(decoded) => {}
        }
        job.tenant.queue.tasks.lock().remove(&job.id);
    });
    tasks.insert(id, Task { handle: task.abort_handle(), feed: follower });
}

fn is_passing(error: Error) -> bool {
    matches!(error.code, Code::StorageFailed | Code::StorageFull)
}

impl Journal {
    /// Ready once the token that submitted the job has been revoked or has expired.
    async fn lapse(&self) {
        let Worker { service, index, .. } = &*self.worker;
        match self.queued.job().token {
            Some(token) => service.tenants.lapse(&self.tenant, token, *index).await,
            None => std::future::pending().await,
        }
    }

    async fn withdraw(&self) {
        self.feed.send_modify(|feed| feed.is_running = false);
        let cancel = || cancel(self.worker.clone(), self.tenant.clone(), self.id.clone());
        while cancel().await.is_err_and(is_passing) {
            tokio::time::sleep(STORAGE_INTERVAL).await;
        }
    }

    async fn finish(self: &Arc<Self>, mut decoded: Option<Decoded>) {
        let (mut turns, mut pause) = (1, STORAGE_INTERVAL);
        loop {
            let outcome = self.run_unless_suspended(turns, decoded.take()).await;
            self.feed.send_modify(|feed| feed.is_running = false);
            match outcome {
                // It waits for its tenant to be restored.
                None => {}
                Some(Ok(())) => break,
                Some(Err(failure)) => match failure.error.code {
                    // The quota may have been used up by the other jobs that ran beside it.
                    Code::QuotaExceeded if turns == 1 => turns = limits::RUNNING_ASYNC_JOBS,
                    Code::StorageFull => {
                        tokio::time::sleep(pause).await;
                        pause = LONGEST_STORAGE_INTERVAL.min(2 * pause);
                    }
                    _ if failure.is_loss()
                        && self.feed.borrow().losses + 1 < limits::ASYNC_LOSSES =>
                    {
                        self.feed.send_modify(|feed| feed.losses += 1);
                    }
                    _ => break self.record(failure).await,
                },
            }
        }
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
        while record().await.is_err_and(is_passing) {
            tokio::time::sleep(STORAGE_INTERVAL).await;
        }
    }

    /// A job that has to wait lets go of what was decoded, so that a long queue holds no memory.
    async fn run_unless_suspended(
        self: &Arc<Self>,
        turns: usize,
        mut decoded: Option<Decoded>,
    ) -> Option<Result<(), Failure>> {
        let queue = &self.tenant.queue;
        decoded.take_if(|_| queue.turns.available_permits() < turns);
        let _turns = queue.turns.acquire_many(turns as u32).await;
        let _admitted = loop {
            match self.tenant.check_active().and_then(|()| self.tenant.admit_job()) {
                Ok(admitted) => break admitted,
                Err(_) => decoded = None,
            }
            tokio::time::sleep(ADMISSION_INTERVAL).await;
        };
        self.feed.send_modify(|feed| (feed.is_running, feed.emitted) = (true, 0));
        tokio::select! {
            biased;
            outcome = self.run(decoded) => Some(outcome),
            () = self.tenant.suspension(self.worker.index) => None,
        }
    }

    /// The job as if it were decoded now.
    async fn job(&self, decoded: Option<Decoded>) -> Result<Job> {
        let is_current = |(job, _): &Decoded| {
            job.view.agrees_with(&self.worker.service.tenants.view(&self.tenant))
        };
        if let Some((mut job, at)) = decoded.filter(is_current) {
            job.deadline += at.elapsed();
            return Ok(job);
        }
        let descriptor = self.queued.blob().expect("a queued job has its descriptor").clone();
        let body = blocking::read(descriptor).await?.into();
        job::read(
            &self.worker,
            &self.tenant,
            &self.queued.job().scope,
            body,
            Protocol::Own(Form::Json),
        )
        .await
    }

    async fn run(self: &Arc<Self>, decoded: Option<Decoded>) -> Result<(), Failure> {
        let (job, listener) = (self.job(decoded).await?, Listener::for_async_job(self.clone()));
        let Success { reply: Parts { head: json, .. }, writes } =
            job::attempt(&Arc::new(job), &self.id, &Some(listener)).await?;
        let end = || self.end(Status::Succeeded, json.clone(), json.len(), writes.clone());
        while let Err(error) = end().await {
            if error.code != Code::StorageFull {
                return Err(error.into());
            }
            tokio::time::sleep(STORAGE_INTERVAL).await;
        }
        Ok(())
    }

    /// A job is metered with its outcome, so once, however often it has run.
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
        let decide = |view| async move {
            changes.extend(replacement(&view, &self.id, &self.queued, ended));
            Ok(changes)
        };
        tenants.commit_with(&self.tenant, decide).await?;
        self.tenant.meter(self.worker.index).count_job(status == Status::Succeeded);
        Ok(())
    }
}
