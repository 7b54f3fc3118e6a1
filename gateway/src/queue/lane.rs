//! The task that looks after one lane on this node: it draws tickets, and tidies up.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use wavegate_wave::limits;

use super::tickets::{self, Dispenser, Ticket};
use super::unended::Lane;
use super::{Crew, cancel};
use crate::broker::Device;
use crate::peers::Peers;
use crate::tenants::Tenant;
use crate::worker::Worker;

const CHORE_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a node that is not drawing looks again at the quota and at the other nodes.
const REST: Duration = Duration::from_millis(100);
/// An empty lane stays open so long, and its next job starts the sooner.
const LINGER: Duration = Duration::from_secs(30);

pub(super) struct Keeper {
    pub crew: Arc<Crew>,
    /// The one that it runs on.
    pub worker: Arc<Worker>,
    pub tenant: Arc<Tenant>,
    pub lane: Arc<Lane>,
}

impl Keeper {
    pub async fn run(self) {
        let draw = async {
            match &self.worker.service.peers {
                None => self.draw_alone().await,
                Some(peers) => self.draw_among(peers).await,
            }
        };
        tokio::select! {
            () = draw => {}
            () = self.do_chores() => {}
        }
    }

    fn room(&self) -> usize {
        limits::RUNNING_ASYNC_JOBS.saturating_sub(self.lane.in_hand.load(Relaxed))
    }

    async fn draw_alone(&self) {
        loop {
            for job in self.undrawn(self.room()) {
                let ticket = Ticket { job, receipt: None, is_offered: false };
                self.crew.start(&self.tenant, &self.lane, ticket);
            }
            self.lane.changed.notified().await;
        }
    }

    fn undrawn(&self, most: usize) -> Vec<String> {
        let jobs = self.lane.jobs.lock();
        let undrawn = jobs.values().filter(|job| !job.is_drawn.swap(true, Relaxed));
        undrawn.take(most).map(|job| job.id.clone()).collect()
    }

    async fn draw_among(&self, peers: &Peers) {
        let mut dispenser = None;
        loop {
            let wanted = self.wanted(peers);
            if wanted == 0 {
                _ = timeout(REST, self.lane.changed.notified()).await;
            } else if let Err(error) = self.pull(peers, &mut dispenser, wanted).await {
                tracing::debug!(%error, tenant = self.tenant.name, "could not pull jobs");
                dispenser = None;
                sleep(REST).await;
            }
        }
    }

    /// No node takes more than its share of the lane, so a few long jobs spread over all of them.
    fn wanted(&self, peers: &Peers) -> usize {
        let (service, need) = (&self.worker.service, &self.lane.need);
        let is_fit = |device: &Arc<Device>| need.is_met_by(&device.info) && device.is_ready();
        if service.is_draining() || !service.broker.devices().iter().any(is_fit) {
            return 0;
        }
        let jobs = self.lane.jobs.lock().len().max(1).min(self.allowed());
        let share = jobs.div_ceil(1 + peers.count_others_serving(need));
        share.saturating_sub(self.lane.in_hand.load(Relaxed)).min(self.room())
    }

    /// How many of the lane's jobs the tenant may run at once, over all nodes.
    fn allowed(&self) -> usize {
        self.tenant.allowed_jobs().min(limits::QUEUED_JOBS)
    }

    async fn pull(
        &self,
        peers: &Peers,
        dispenser: &mut Option<Dispenser>,
        wanted: usize,
    ) -> anyhow::Result<()> {
        let dispenser = match dispenser {
            Some(dispenser) => dispenser,
            None => dispenser.insert(self.dispenser(peers).await?),
        };
        let _holds_up_a_drain = peers.recall.subscribe();
        let mut tickets = pin!(dispenser.pull(wanted).await?);
        while let Some(ticket) = tickets.next().await {
            self.crew.start(&self.tenant, &self.lane, ticket?);
        }
        Ok(())
    }

    /// Only the steward makes or changes it, so that nodes do not race to.
    async fn dispenser(&self, peers: &Peers) -> anyhow::Result<Dispenser> {
        let name = tickets::lane_name(&self.tenant, &self.lane.need);
        let (found, most) = (Dispenser::find(peers, &name).await, self.allowed().max(1));
        let is_right = |it: &Dispenser| it.info().config.max_ack_pending == most as i64;
        if found.as_ref().is_ok_and(is_right) || !peers.is_steward(&self.tenant.name) {
            return found;
        }
        Dispenser::install(peers, &name, most).await
    }

    /// Until the lane is retired.
    async fn do_chores(&self) {
        let (peers, mut busy_at) = (self.worker.service.peers.as_ref(), Instant::now());
        loop {
            if !self.lane.jobs.lock().is_empty() {
                busy_at = Instant::now();
                if peers.is_none_or(|peers| peers.is_steward(&self.tenant.name)) {
                    self.cancel_lapsed().await;
                    if let Some(peers) = peers {
                        self.reissue(peers).await;
                    }
                }
            }
            busy_at = busy_at.max(self.lane.served_until.lock().unwrap_or(busy_at));
            // A deleted tenant is suspended, and another may take its name.
            let is_idle = busy_at.elapsed() > LINGER || self.tenant.terms().is_suspended;
            if is_idle && self.tenant.queue.retire(&self.lane) {
                return;
            }
            sleep(CHORE_INTERVAL).await;
        }
    }

    /// Cancels the jobs whose tokens have been revoked or have expired.
    async fn cancel_lapsed(&self) {
        let (worker, mut verdicts) = (&self.worker, foldhash::HashMap::default());
        let mut jobs = self.lane.entries();
        jobs.retain(|job| {
            let Some(token) = job.state().token else { return false };
            let lapse = || worker.service.tenants.lapse(&self.tenant, token, worker.index);
            *verdicts.entry(token.0).or_insert_with(|| lapse().now_or_never().is_some())
        });
        for jobs in jobs.chunks(limits::RUNNING_ASYNC_JOBS) {
            // What is not cancelled now is found again.
            let ids = jobs.iter().map(|job| job.id.clone());
            join_all(ids.map(|id| cancel(worker.clone(), self.tenant.clone(), id))).await;
        }
    }

    /// Tickets are drawn in order. So a job has lost its own if it is not running, and either
    /// much later jobs have had their turns, or there are too few tickets left to go round.
    async fn reissue(&self, peers: &Peers) {
        let (asked_at, jobs) = (Instant::now(), self.lane.entries());
        let Ok(dispenser) = self.dispenser(peers).await else { return };
        let before = |moment: Instant| {
            let is_older = move |at: Instant| at + limits::TICKET_LEASE < moment;
            jobs.iter().filter(move |job| !job.has_ended() && is_older(*job.queued_at.lock()))
        };
        let info = dispenser.info();
        let is_short = info.num_pending == 0 && before(asked_at).count() > info.num_ack_pending;
        let served_until = *self.lane.served_until.lock();
        let Some(moment) = is_short.then_some(asked_at).or(served_until) else { return };
        let lost = Vec::from_iter(before(moment).filter(|it| !it.is_running(&self.worker.service)));
        for job in &lost {
            *job.queued_at.lock() = Instant::now();
            tickets::issue(peers, &info.name, &job.id).await;
        }
        if !lost.is_empty() {
            tracing::info!(tenant = self.tenant.name, jobs = lost.len(), "queued jobs again");
        }
    }
}
