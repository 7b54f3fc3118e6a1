//! One tenant's jobs that have not ended, as its catalog has them. Every node knows of them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, watch};
use wavegate_wave::{Code, Error, Result, limits};

use super::feed::Feed;
use super::{JobState, Status};
use crate::Service;
use crate::job::Job;
use crate::peers::Need;
use crate::tenants::{Tenant, Thing};

/// A job as it was decoded at its submission, and when that was.
pub(super) type Decoded = (Job, Instant);

pub struct Queue {
    lanes: Mutex<Lanes>,
    pub(super) turns: Semaphore,
    dismissal: Arc<Notify>,
}

pub struct Lanes {
    by_need: HashMap<Need, Arc<Lane>>,
    /// Rung for each new lane, by all tenants.
    bell: Arc<Notify>,
    /// Jobs whose records are on their way.
    arriving: HashMap<String, Option<Decoded>>,
}

/// The jobs that have one need. They are begun in order.
#[derive(Default)]
pub(super) struct Lane {
    pub need: Need,
    pub jobs: Mutex<BTreeMap<String, Arc<Entry>>>,
    /// The tickets that this node has.
    pub in_hand: AtomicUsize,
    /// There is a new job, or room for one.
    pub changed: Notify,
    /// When the newest job that has had its turn was queued.
    pub served_until: Mutex<Option<Instant>>,
    is_tended: AtomicBool,
}

pub(super) struct Entry {
    pub id: String,
    pub queued: Arc<Thing>,
    pub feed: watch::Sender<Feed>,
    noticed_at: Instant,
    /// The same, or else when this node last issued a ticket for it.
    pub queued_at: Mutex<Instant>,
    /// On a single node, whether it has had its ticket.
    pub is_drawn: AtomicBool,
    /// Held by whichever of its tickets is being acted on here.
    pub turn: tokio::sync::Mutex<()>,
    pub decoded: Mutex<Option<Decoded>>,
}

impl Entry {
    pub fn state(&self) -> &JobState {
        self.queued.job()
    }

    pub fn is_running(&self, service: &Service) -> bool {
        let is_here = self.feed.borrow().is_running;
        is_here || service.peers.as_ref().is_some_and(|peers| peers.runs_elsewhere(&self.id))
    }

    pub fn has_ended(&self) -> bool {
        self.feed.borrow().has_ended
    }

    pub async fn end(&self) {
        _ = self.feed.subscribe().wait_for(|feed| feed.has_ended).await;
    }
}

impl Lane {
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.jobs.lock().values().cloned().collect()
    }
}

impl Lanes {
    /// Takes in a change to a job's record.
    pub fn notice(&mut self, id: &str, before: Option<&Arc<Thing>>, now: Option<&Arc<Thing>>) {
        let is_queued = |thing: &&Arc<Thing>| thing.job().status == Status::Queued;
        if let Some(lane) = before.filter(is_queued).and_then(|it| self.by_need.get(&it.job().need))
            && let Some(job) = lane.jobs.lock().remove(id)
        {
            job.feed.send_modify(|feed| feed.has_ended = true);
            if now.is_some_and(|ended| ended.job().status != Status::Cancelled) {
                let mut until = lane.served_until.lock();
                *until = Some(job.noticed_at).max(*until);
            }
        }
        if let Some(queued) = now.filter(is_queued) {
            self.add(id, queued);
        }
    }

    fn unended(&self) -> usize {
        self.by_need.values().map(|lane| lane.jobs.lock().len()).sum()
    }

    fn add(&mut self, id: &str, queued: &Arc<Thing>) {
        let job = Entry {
            id: id.to_owned(),
            queued: queued.clone(),
            feed: watch::Sender::default(),
            noticed_at: Instant::now(),
            queued_at: Instant::now().into(),
            is_drawn: false.into(),
            turn: Default::default(),
            decoded: self.arriving.remove(id).flatten().into(),
        };
        let lane = self.by_need.entry(queued.job().need.clone()).or_insert_with_key(|need| {
            self.bell.notify_one();
            Arc::new(Lane { need: need.clone(), ..Lane::default() })
        });
        lane.jobs.lock().insert(id.to_owned(), Arc::new(job));
        lane.changed.notify_one();
    }
}

/// A job's place in the queue, which is given up if this is dropped before its record has come.
pub(super) struct Place<'a>(&'a Queue, String);

impl Place<'_> {
    /// Spares the job a second decoding. One that will have to wait is let go of instead, so that
    /// a long queue holds no memory.
    pub fn offer(&self, decoded: Option<Decoded>) {
        let mut lanes = self.0.lock();
        if lanes.unended() + lanes.arriving.len() <= limits::RUNNING_ASYNC_JOBS {
            lanes.arriving.insert(self.1.clone(), decoded);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.lock().arriving.remove(&self.1);
    }
}

impl Queue {
    pub fn new(bell: Arc<Notify>) -> Self {
        Self {
            lanes: Lanes { by_need: HashMap::default(), bell, arriving: HashMap::default() }.into(),
            turns: Semaphore::new(limits::RUNNING_ASYNC_JOBS),
            dismissal: Arc::default(),
        }
    }

    /// Held while the catalog is replaced, so that whoever finds a job there finds it here too.
    pub fn lock(&self) -> MutexGuard<'_, Lanes> {
        self.lanes.lock()
    }

    pub fn unended(&self) -> usize {
        self.lock().unended()
    }

    /// For each kind of device, the jobs that wait only for a node to run them.
    pub fn waiting(&self, service: &Service, tenant: &Tenant) -> Vec<(String, usize)> {
        let allowed = tenant.allowed_jobs();
        let count = |lane: Arc<Lane>| {
            let jobs = lane.entries();
            let running = jobs.iter().filter(|job| job.is_running(service)).count();
            (lane.need.kind().to_owned(), jobs.len().min(allowed).saturating_sub(running))
        };
        self.lanes().into_iter().map(count).collect()
    }

    /// Ready when the followers that there are now must go.
    pub fn dismissed(&self) -> impl Future<Output = ()> + use<> {
        self.dismissal.clone().notified_owned()
    }

    pub fn dismiss_followers(&self) {
        self.dismissal.notify_waiters();
    }

    pub(super) fn entry(&self, id: &str) -> Option<Arc<Entry>> {
        self.lock().by_need.values().find_map(|lane| lane.jobs.lock().get(id).cloned())
    }

    pub(super) fn lanes(&self) -> Vec<Arc<Lane>> {
        self.lock().by_need.values().cloned().collect()
    }

    /// Gives each lane once.
    pub(super) fn new_lanes(&self) -> impl Iterator<Item = Arc<Lane>> + use<> {
        self.lanes().into_iter().filter(|lane| !lane.is_tended.swap(true, Relaxed))
    }

    /// Says whether the lane was empty, and so is gone.
    pub(super) fn retire(&self, lane: &Lane) -> bool {
        let mut lanes = self.lock();
        let is_empty = lane.jobs.lock().is_empty();
        is_empty && lanes.by_need.remove(&lane.need).is_some()
    }

    pub(super) fn reserve(&self, id: &str) -> Result<Place<'_>> {
        let (mut lanes, limit) = (self.lock(), limits::QUEUED_JOBS);
        if lanes.unended() + lanes.arriving.len() >= limit {
            let detail = format!("a tenant has at most {limit} async jobs that have not ended");
            return Err(Error::new(Code::QuotaExceeded, detail));
        }
        lanes.arriving.insert(id.to_owned(), None);
        Ok(Place(self, id.to_owned()))
    }
}
