//! The task that takes one async job from its ticket to its end.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use wavegate_wave::{Code, Error, Result, limits};

use super::journal::checkpoint;
use super::tickets::{PULL_TIME, Receipt, Ticket};
use super::unended::{Decoded, Entry};
use super::{Journal, Status, cancel, conclude, handover};
use crate::blocking;
use crate::job::{self, Failure, Form, Job, Listener, Parts, Protocol, Success};
use crate::peers::Peers;
use crate::tenants::{Change, Tenant, Thing};
use crate::worker::Worker;

/// How soon a job asks again for a place in its tenant's quota, for NATS, or for the disk.
const ADMISSION_INTERVAL: Duration = Duration::from_millis(50);
const CLUSTER_INTERVAL: Duration = Duration::from_millis(250);
const STORAGE_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_STORAGE_INTERVAL: Duration = Duration::from_secs(300);

pub async fn honour(worker: Arc<Worker>, tenant: Arc<Tenant>, ticket: Ticket) {
    let (Some(peers), Some(receipt)) = (&worker.service.peers, &ticket.receipt) else {
        if let Some(job) = tenant.queue.entry(&ticket.job) {
            Arc::new(Journal { worker, tenant, job }).finish().await;
        }
        return;
    };
    let mut recall = peers.recall.subscribe();
    let answer = tokio::select! {
        biased;
        _ = recall.wait_for(|&is_recalled| is_recalled) => Some(AckKind::Nak(None)),
        answer = run_or_pass_on(&worker, &tenant, peers, &ticket, receipt) => answer,
        never = receipt.renew(peers) => never,
    };
    if let Some(answer) = answer {
        receipt.answer(peers, answer).await;
    }
}

/// What to tell the work queue, unless that is now for another node to do.
async fn run_or_pass_on(
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    peers: &Peers,
    ticket: &Ticket,
    receipt: &Receipt,
) -> Option<AckKind> {
    // The job is to see what the jobs before it have written, wherever they ran.
    catch_up(worker).await;
    let Some(job) = tenant.queue.entry(&ticket.job) else { return Some(AckKind::Ack) };
    // A change of NATS's leader can hand out the ticket of a job that is running well.
    while peers.runs_elsewhere(&job.id) && !job.has_ended() {
        _ = timeout(CLUSTER_INTERVAL, job.end()).await;
    }
    if job.has_ended() {
        return Some(AckKind::Ack);
    } else if !ticket.is_offered && handover::offer(peers, tenant, &job, receipt).await {
        return None;
    }
    let _turn = job.turn.lock().await;
    let journal = Journal { worker: worker.clone(), tenant: tenant.clone(), job: job.clone() };
    // One that brings nodes down must not go through all of them for ever.
    let has_checkpoint = || !checkpoint(&worker.service.tenants.view(tenant), &job.id).is_empty();
    if receipt.deliveries > limits::ASYNC_DELIVERIES && !has_checkpoint() {
        let detail = format!("{} nodes were lost while they had the job", limits::ASYNC_DELIVERIES);
        journal.record(Error::new(Code::DeviceFailed, detail).into()).await;
    } else {
        Arc::new(journal).finish().await;
    }
    // At once, a draining node could be given it again by the pull that it has open.
    Some(if job.has_ended() { AckKind::Ack } else { AckKind::Nak(Some(PULL_TIME)) })
}

async fn catch_up(worker: &Worker) {
    while worker.service.tenants.catch_up().await.is_err() {
        sleep(CLUSTER_INTERVAL).await;
    }
}

fn is_passing(error: Error) -> bool {
    matches!(error.code, Code::StorageFailed | Code::StorageFull)
}

/// Why a run did not end its job.
enum Halt {
    Failed(Failure),
    /// It waits for its tenant to be restored.
    Suspended,
    /// Its token has been revoked or has expired.
    Lapsed,
    /// It has ended some other way, or is better run by another node.
    Released,
}

impl<E: Into<Failure>> From<E> for Halt {
    fn from(failure: E) -> Self {
        Self::Failed(failure.into())
    }
}

/// Says that a job runs here, until this is dropped.
struct Running<'a>(&'a Entry);

impl<'a> Running<'a> {
    fn new(job: &'a Entry) -> Self {
        job.feed.send_modify(|feed| (feed.is_running, feed.emitted) = (true, 0));
        Self(job)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.feed.send_modify(|feed| feed.is_running = false);
    }
}

impl Journal {
    fn peers(&self) -> Option<&Peers> {
        self.worker.service.peers.as_deref()
    }

    async fn finish(self: &Arc<Self>) {
        let (mut turns, mut pause) = (1, STORAGE_INTERVAL);
        while !self.job.has_ended() {
            let failure = match self.run_in_turn(turns).await {
                Ok(()) | Err(Halt::Released) => return,
                Err(Halt::Lapsed) => return self.withdraw().await,
                Err(Halt::Suspended) => continue,
                Err(Halt::Failed(failure)) => failure,
            };
            let code = failure.error.code;
            let is_loss =
                failure.is_loss() || code == Code::StorageFailed && self.peers().is_some();
            match code {
                _ if self.job.has_ended() => {}
                // The quota may have been used up by the other jobs that ran beside it.
                Code::QuotaExceeded if turns == 1 => turns = limits::RUNNING_ASYNC_JOBS,
                Code::StorageFull => {
                    _ = timeout(pause, self.job.end()).await;
                    pause = LONGEST_STORAGE_INTERVAL.min(2 * pause);
                }
                _ if is_loss && self.job.feed.borrow().losses + 1 < limits::ASYNC_LOSSES => {
                    self.job.feed.send_modify(|feed| feed.losses += 1);
                    catch_up(&self.worker).await;
                }
                _ => return self.record(failure).await,
            }
        }
    }

    /// The commit of its end is not interrupted, so that it is metered.
    async fn run_in_turn(self: &Arc<Self>, turns: usize) -> Result<(), Halt> {
        let (queue, mut decoded) = (&self.tenant.queue, self.job.decoded.lock().take());
        decoded.take_if(|_| queue.turns.available_permits() < turns);
        let admission = async {
            let turns = queue.turns.acquire_many(turns as u32).await;
            loop {
                if self.peers().is_some() && self.worker.service.is_draining() {
                    return Err(Halt::Released);
                }
                match self.tenant.check_active().and_then(|()| self.tenant.admit_job()) {
                    Ok(admitted) => return Ok((turns, admitted)),
                    Err(_) => decoded = None,
                }
                sleep(ADMISSION_INTERVAL).await;
            }
        };
        let _admitted = self.while_wanted(admission).await?;
        let announce = self.peers().map(|peers| peers.begin(&self.job.id, self.job.state().load));
        let _running = (Running::new(&self.job), announce);
        let run = async {
            tokio::select! {
                biased;
                outcome = self.run(decoded) => Ok(outcome?),
                () = self.tenant.suspension(self.worker.index) => Err(Halt::Suspended),
            }
        };
        let Success { reply: Parts { head: json, .. }, writes } = self.while_wanted(run).await?;
        let end = || self.end(Status::Succeeded, &json, json.len(), &writes);
        while let Err(error) = end().await {
            if error.code != Code::StorageFull {
                return Err(error.into());
            }
            self.while_wanted(sleep(STORAGE_INTERVAL).map(Ok)).await?;
        }
        Ok(())
    }

    async fn while_wanted<T>(
        &self,
        work: impl Future<Output = Result<T, Halt>>,
    ) -> Result<T, Halt> {
        let Worker { service, index, .. } = &*self.worker;
        let lapse = async {
            match self.job.state().token {
                Some(token) => service.tenants.lapse(&self.tenant, token, *index).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.job.end() => Err(Halt::Released),
            () = lapse => Err(Halt::Lapsed),
            outcome = work => outcome,
        }
    }

    async fn withdraw(&self) {
        let cancel = || cancel(self.worker.clone(), self.tenant.clone(), self.job.id.clone());
        while cancel().await.is_err_and(is_passing) {
            sleep(STORAGE_INTERVAL).await;
        }
    }

    /// A failure is always recorded: with its log if the quota has room, and otherwise cut down to
    /// count for no more than the descriptor did.
    async fn record(&self, Failure { error, log }: Failure) {
        let (tenant, job, code) = (&*self.tenant.name, &*self.job.id, <&str>::from(error.code));
        if self.worker.may_log_failure() {
            tracing::info!(tenant, job, code, "async job failed");
        }
        let problem = |failure: Failure| Bytes::from(failure.into_problem().1);
        let brief = problem(Error::new(error.code, Error::excerpt(&error.detail)).into());
        let whole = problem(Failure { error, log });
        if self.end(Status::Failed, &whole, whole.len(), &[]).await.is_ok() {
            return;
        }
        let bytes = brief.len().min(self.job.queued.bytes as usize);
        let record = || self.end(Status::Failed, &brief, bytes, &[]);
        while record().await.is_err_and(is_passing) && !self.job.has_ended() {
            sleep(STORAGE_INTERVAL).await;
        }
    }

    /// The job as if it were decoded now.
    async fn decode(&self, decoded: Option<Decoded>) -> Result<Job> {
        let is_current = |(job, _): &Decoded| {
            job.view.agrees_with(&self.worker.service.tenants.view(&self.tenant))
        };
        if let Some((mut job, at)) = decoded.filter(is_current) {
            job.deadline += at.elapsed();
            return Ok(job);
        }
        let state = self.job.state();
        let body = match self.job.queued.blob() {
            Some(descriptor) => blocking::read(descriptor.clone()).await?.into(),
            None => state.text().unwrap_or_default(),
        };
        job::read(&self.worker, &self.tenant, &state.scope, body, Protocol::Own(Form::Json)).await
    }

    async fn run(self: &Arc<Self>, decoded: Option<Decoded>) -> Result<Success, Failure> {
        let (job, listener) = (self.decode(decoded).await?, Listener::for_async_job(self.clone()));
        job::attempt(&Arc::new(job), &self.job.id, &Some(listener)).await
    }

    /// Its events are kept with its outcome, since a quick job ends before its follower comes.
    /// They are the first thing to go when the quota is short.
    async fn end(
        &self,
        status: Status,
        json: &Bytes,
        bytes: usize,
        writes: &[Change],
    ) -> Result<()> {
        let events = self.job.feed.borrow().transcript();
        let whole = self.ended(status, &events, json, bytes + events.len()).await?;
        match self.commit_end(&whole, writes).await {
            Err(error) if error.code == Code::QuotaExceeded && !events.is_empty() => {
                let omission = self.job.feed.borrow().omission();
                self.commit_end(&self.ended(status, &omission, json, bytes).await?, writes).await
            }
            outcome => outcome,
        }
    }

    async fn ended(
        &self,
        status: Status,
        events: &[u8],
        json: &Bytes,
        bytes: usize,
    ) -> Result<Arc<Thing>> {
        let mut state = self.job.state().ended(status);
        state.event_bytes = NonZero::new(events.len());
        let text = if events.is_empty() { json.clone() } else { [events, json].concat().into() };
        state.with(text, bytes, &self.worker.service.tenants.store).await
    }

    async fn commit_end(&self, ended: &Arc<Thing>, writes: &[Change]) -> Result<()> {
        loop {
            match conclude(&self.worker, &self.tenant, &self.job, ended, writes.to_vec()).await {
                // NATS is out of reach, and the run's work is worth keeping until it is back.
                Err(error) if error.code == Code::StorageFailed && self.peers().is_some() => {
                    sleep(CLUSTER_INTERVAL).await;
                }
                outcome => return outcome,
            }
        }
    }
}
