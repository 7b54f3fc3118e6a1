//! The back end of a cluster. One JetStream stream is a log of commits, which JetStream orders and
//! replicates, and each node folds into records of its own. Another stream has the blobs.

mod author;
mod cache;
mod entry;
mod follower;
mod janitor;
mod link;
mod probe;
mod purge;
mod replica;
mod room;
mod settings;
mod snapshots;
mod uploads;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::timeout;

pub(crate) use self::cache::Cache;
pub(crate) use self::entry::PLACES;
use self::janitor::{HELD, Janitor};
use self::link::{FOLD, Link, PATIENCE, persist, unavailable, wait};
use self::probe::Probe;
use self::replica::Replica;
pub use self::settings::{Secret, Settings};
pub(crate) use self::uploads::Upload;
use crate::blobs::Blobs;
use crate::folder::Folder;
use crate::records::Records;
use crate::{Commit, Result};

/// A node's copies are apart from whatever the data folder had as a single node's.
pub(crate) const COPIES: &str = "cluster";
/// How often, within the grace of a blob, each chore is done.
const CHORES_PER_GRACE: u32 = 6;

/// This node's place in a cluster.
pub struct Cluster {
    node: String,
    replica: Arc<Replica>,
    probe: Arc<Probe>,
    cache: Arc<Cache>,
    /// The threads end when this is dropped, and the last of them ends the runtime.
    open: watch::Sender<()>,
    runtime: Arc<Background>,
}

/// A runtime that can be dropped within another.
struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the kernel has random bytes");
    u128::from_le_bytes(bytes)
}

impl Cluster {
    /// Returns once this node has all that the cluster does.
    pub(crate) fn join(data: &Path, lock: File, settings: &Settings) -> Result<Self> {
        settings.check()?;
        if crate::check_data(data).is_ok() {
            tracing::warn!(
                "the data folder has a lone node's data, which only `wavegate migrate` gives to the cluster"
            );
        }
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("nats").enable_all().build()?;
        let (handle, runtime) = (runtime.handle().clone(), Arc::new(Background(Some(runtime))));
        let link = Arc::new(wait(&handle, Link::open(settings.clone()))?);

        let (copies, blobs) = (data.join(COPIES), data.join(COPIES).join(crate::BLOBS));
        fs::create_dir_all(&copies)?;
        let records = Arc::new(Records::scratch(&copies.join("records"))?);
        let cache =
            Cache::open(blobs.clone(), records.clone(), link.clone(), settings.blob_cache_bytes)?;
        let cache = Arc::new(cache);
        let blobs = Blobs::open(blobs, records.clone(), Some(cache.clone()))?;
        let replica = Arc::new(Replica::new(link, Folder::new(records, blobs, lock)));

        let (node, open) = (format!("{:016x}", random() as u64), watch::Sender::new(()));
        let cluster = Self { node, replica, probe: Probe::new(), cache, open, runtime };
        cluster.follow()?;
        cluster.replica.folder.blobs.sweep()?;
        cluster.keep_house(Duration::from_millis(settings.reclaim_ms.into()))?;
        Ok(cluster)
    }

    fn follow(&self) -> Result<()> {
        let (replica, pushes) = (self.replica.clone(), self.subscribe(format!("{FOLD}.>"))?);
        self.spawn("log-follower", move |closed| replica.follow(pushes, closed))?;
        let (replica, probe) = (self.replica.clone(), self.probe.clone());
        self.replica.link.runtime.spawn(probe.clone().run(replica.clone()));
        wait(&self.replica.link.runtime, async move {
            // A long log is waited for, as long as the node gets on with it.
            loop {
                let position = replica.folder.position();
                let outcome = persist(4 * PATIENCE, || probe.catch_up()).await;
                if outcome.is_ok() || replica.folder.position() == position {
                    return outcome;
                }
            }
        })
    }

    fn keep_house(&self, grace: Duration) -> Result<()> {
        self.replica.link.runtime.spawn(self.replica.link.clone().watch_room());
        let janitor = Janitor { replica: self.replica.clone(), grace };
        self.replica.link.runtime.spawn(janitor.clone().hear_holders(self.subscribe(HELD.into())?));
        for chore in [Janitor::hold_blobs, Janitor::reclaim_blobs, Janitor::compact] {
            let (janitor, probe) = (janitor.clone(), self.probe.clone());
            self.spawn("janitor", move |mut closed| {
                let (runtime, pause) = (&janitor.replica.link.runtime, grace / CHORES_PER_GRACE);
                while runtime.block_on(async { timeout(pause, closed.changed()).await.is_err() }) {
                    if runtime.block_on(probe.catch_up()).is_err() {
                        janitor.start_over();
                    } else if let Err(error) = chore(&janitor) {
                        tracing::warn!(%error, "could not tidy the cluster's storage");
                    }
                }
            })?;
        }
        Ok(())
    }

    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(watch::Receiver<()>) + Send + 'static,
    ) -> Result<()> {
        let (closed, runtime) = (self.open.subscribe(), self.runtime.clone());
        thread::Builder::new().name(name.into()).spawn(move || {
            work(closed);
            drop(runtime);
        })?;
        Ok(())
    }

    fn subscribe(&self, subject: String) -> Result<async_nats::Subscriber> {
        let link = &self.replica.link;
        link.run(|link| async move { link.client.subscribe(subject).await.map_err(unavailable) })
    }

    pub(crate) fn folder(&self) -> Arc<Folder> {
        self.replica.folder.clone()
    }

    pub(crate) fn commit(&self, commit: Commit) -> Result<()> {
        self.replica.commit_to_log(commit)
    }

    pub(crate) fn send_ahead(&self, commit: &Commit) -> Result<()> {
        self.replica.send_ahead(commit)
    }

    /// Afterwards this node shows every commit that any node had acknowledged before the call.
    pub async fn catch_up(&self) -> Result<()> {
        self.probe.catch_up().await
    }

    /// How long ago this node was last known to have all of the log.
    pub fn silence(&self) -> Duration {
        self.probe.silence()
    }

    /// It can be used from any runtime.
    pub fn client(&self) -> &async_nats::Client {
        &self.replica.link.client
    }

    /// How many copies JetStream keeps of the log.
    pub fn replicas(&self) -> usize {
        self.replica.link.log.cached_info().config.num_replicas
    }

    /// Random, and new at each start.
    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn cached_bytes(&self) -> u64 {
        self.cache.bytes()
    }
}
