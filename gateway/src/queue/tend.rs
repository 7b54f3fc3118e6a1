//! What looks after all tenants' async jobs on this node.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::Handle;

use super::lane::Keeper;
use super::tickets::Ticket;
use super::unended::Lane;
use super::{handover, relay, task};
use crate::Service;
use crate::tenants::{Change, Kind, Tenant};
use crate::worker::Worker;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);
/// A commit holds up all that come after it, on every node, and so revocations too.
const EXPIRED_AT_ONCE: usize = 1000;

/// The workers, which take turns to run async jobs.
pub struct Crew {
    workers: Vec<(Arc<Worker>, Handle)>,
    turn: AtomicUsize,
}

/// One of a lane's tickets that this node has, until this is dropped.
struct Hand(Arc<Lane>);

impl Drop for Hand {
    fn drop(&mut self) {
        self.0.in_hand.fetch_sub(1, Relaxed);
        self.0.changed.notify_one();
    }
}

impl Crew {
    /// In order, each with its runtime.
    pub fn new(workers: Vec<(Arc<Worker>, Handle)>) -> Arc<Self> {
        Arc::new(Self { workers, turn: 0.into() })
    }

    pub(super) fn service(&self) -> &Arc<Service> {
        &self.workers[0].0.service
    }

    fn next(&self) -> &(Arc<Worker>, Handle) {
        &self.workers[self.turn.fetch_add(1, Relaxed) % self.workers.len()]
    }

    pub(super) fn start(&self, tenant: &Arc<Tenant>, lane: &Arc<Lane>, ticket: Ticket) {
        // A decoded job's tensors are in its worker's arena.
        let job = lane.jobs.lock().get(&ticket.job).cloned();
        let home = job.and_then(|job| Some(job.decoded.lock().as_ref()?.0.worker.index));
        let (worker, runtime) = home.map_or_else(|| self.next(), |index| &self.workers[index]);
        lane.in_hand.fetch_add(1, Relaxed);
        let (hand, work) =
            (Hand(lane.clone()), task::honour(worker.clone(), tenant.clone(), ticket));
        runtime.spawn(async move {
            work.await;
            drop(hand);
        });
    }
}

/// Runs the jobs that have not ended and those to come, and deletes old results. It ends only if
/// the connection to NATS is closed for good.
pub async fn tend(crew: Arc<Crew>) -> anyhow::Result<()> {
    let service = crew.service();
    let serve_peers = async {
        let Some(peers) = &service.peers else { return std::future::pending().await };
        tokio::try_join!(relay::serve(service, peers), handover::serve(&crew, peers))?;
        anyhow::bail!("the connection to NATS was closed")
    };
    tokio::select! {
        failure = serve_peers => failure,
        never = keep_lanes(&crew) => never,
        never = expire(service) => never,
    }
}

async fn keep_lanes(crew: &Arc<Crew>) -> ! {
    let tenants = &crew.service().tenants;
    loop {
        for tenant in tenants.all() {
            for lane in tenant.queue.new_lanes() {
                let (crew, tenant, (worker, runtime)) = (crew.clone(), tenant.clone(), crew.next());
                runtime.spawn(Keeper { crew, worker: worker.clone(), tenant, lane }.run());
            }
        }
        // A new tenant may have lanes before it is listed.
        _ = tokio::time::timeout(Duration::from_secs(1), tenants.new_lane()).await;
    }
}

async fn expire(service: &Service) -> ! {
    let kept = service.limits.keep_results;
    loop {
        for tenant in service.tenants.all() {
            if service.peers.as_ref().is_none_or(|peers| peers.is_steward(&tenant.name)) {
                expire_of(service, &tenant).await;
            }
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(kept.clamp(Duration::from_secs(1), EXPIRY_INTERVAL)).await;
    }
}

async fn expire_of(service: &Service, tenant: &Arc<Tenant>) {
    let (view, kept) = (service.tenants.view(tenant), service.limits.keep_results);
    let expired = view.list(Kind::Job, "", "").filter(|(_, thing)| thing.job().has_expired(kept));
    let changes: Vec<_> = expired.map(|(id, _)| Change::new(Kind::Job, id.clone(), None)).collect();
    for changes in changes.chunks(EXPIRED_AT_ONCE) {
        // What is not deleted now is found again.
        if service.tenants.commit(tenant, changes.to_vec()).await.is_err() {
            return;
        }
    }
}
