//! The other nodes of a cluster: what each has, whether it is there, and how to reach it.
//!
//! All of this is hearsay, and decides only where work goes. What takes effect is decided by commits.

mod beat;
mod dial;
mod need;
mod pass;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use wavegate_protocol::DeviceInfo;
use wavegate_store::Cluster;
use wavegate_wave::limits;

pub use self::beat::Announcer;
pub use self::dial::Undelivered;
pub use self::need::Need;
pub use self::pass::PASS;
use crate::broker::Broker;

const LEAVING_TIME: Duration = Duration::from_secs(2);

pub struct Peers {
    pub client: async_nats::Client,
    pub replicas: usize,
    /// This node's, which no other process has had.
    pub id: String,
    advertised: Option<SocketAddr>,
    devices: Vec<DeviceInfo>,
    /// What passes to this node are signed with.
    key: [u8; 32],
    /// Those that have been heard lately, this one among them.
    nodes: Mutex<BTreeMap<String, Arc<Node>>>,
    is_mixed: AtomicBool,
    /// The async jobs that run here.
    running: Mutex<HashSet<String>>,
    /// The tensors that those have used lately.
    warm: Mutex<LruCache<u64, ()>>,
    /// Asks for a beat before its time.
    pub news: Notify,
    /// Whatever holds or awaits a ticket has a receiver, and lets go when this is true.
    pub recall: watch::Sender<bool>,
}

/// A node as it was last heard.
pub struct Node {
    pub id: String,
    pub card: Arc<Card>,
    pub state: State,
    pub running: HashSet<String>,
    heard_at: Instant,
    pool: Arc<dial::Pool>,
}

/// What seldom changes.
#[derive(Serialize, Deserialize)]
pub struct Card {
    pub host: String,
    pub version: String,
    pub address: SocketAddr,
    /// The digest of its certificate, if it speaks TLS.
    certificate: Option<[u8; 32]>,
    key: [u8; 32],
    pub devices: Vec<Device>,
    pub warm: BTreeSet<u64>,
}

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Device {
    #[serde(flatten)]
    pub info: DeviceInfo,
    pub budget_bytes: u64,
    pub ready: bool,
}

impl Device {
    pub fn all(broker: &Broker) -> Vec<Self> {
        let describe = |device: &Arc<crate::broker::Device>| Self {
            info: device.info.clone(),
            budget_bytes: device.budget_bytes(),
            ready: device.is_ready(),
        };
        broker.devices().iter().map(describe).collect()
    }
}

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "NodeState")]
pub enum State {
    Serving,
    Draining,
    /// It has stopped, or has not been heard for a while.
    Gone,
}

impl Node {
    pub fn state(&self) -> State {
        if self.heard_at.elapsed() > limits::NODE_SILENCE { State::Gone } else { self.state }
    }

    fn devices_for(&self, need: &Need) -> impl Iterator<Item = &Device> {
        self.card.devices.iter().filter(|device| need.is_met_by(&device.info))
    }

    fn serves(&self, need: &Need) -> bool {
        self.state() == State::Serving && self.devices_for(need).next().is_some()
    }
}

/// An async job that the other nodes are told runs here, until this is dropped.
pub struct Running<'a>(&'a Peers, &'a str);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.lock().remove(self.1);
    }
}

impl Peers {
    pub fn new(
        cluster: &Cluster,
        advertised: Option<SocketAddr>,
        broker: &Broker,
    ) -> anyhow::Result<Arc<Self>> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(anyhow::Error::msg)?;
        Ok(Arc::new(Self {
            client: cluster.client().clone(),
            replicas: cluster.replicas(),
            id: cluster.node().to_owned(),
            advertised,
            devices: broker.devices().iter().map(|device| device.info.clone()).collect(),
            key,
            nodes: Mutex::default(),
            is_mixed: false.into(),
            running: Mutex::default(),
            warm: LruCache::new(limits::WARM_TENSORS).into(),
            news: Notify::new(),
            recall: watch::Sender::new(false),
        }))
    }

    /// With those that have gone lately.
    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().values().cloned().collect()
    }

    /// The other nodes that are there.
    pub fn others(&self) -> impl Iterator<Item = Arc<Node>> {
        self.nodes().into_iter().filter(|node| node.id != self.id && node.state() != State::Gone)
    }

    /// Whether some job could run on another node and not on this one.
    pub fn is_mixed(&self) -> bool {
        self.is_mixed.load(Relaxed)
    }

    pub fn is_met_here(&self, need: &Need) -> bool {
        self.devices.iter().any(|device| need.is_met_by(device))
    }

    /// A node that has gone lately counts, since another is likely to take its place.
    pub fn is_met_only_elsewhere(&self, need: &Need) -> bool {
        !self.is_met_here(need)
            && self.nodes().iter().any(|node| node.devices_for(need).next().is_some())
    }

    pub fn count_others_serving(&self, need: &Need) -> usize {
        self.others().filter(|node| node.serves(need)).count()
    }

    /// The nodes to offer a job to, the best first: each in proportion to its devices.
    pub fn candidates(&self, need: &Need) -> Vec<Arc<Node>> {
        let rank = |node: Arc<Node>| {
            let draw = |device: &Device| (node.state, !device.ready, fastrand::u64(..));
            Some((node.devices_for(need).map(draw).min()?, node))
        };
        let mut ranked: Vec<_> = self.others().filter_map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, node)| node).collect()
    }

    /// Whether it falls to this node to tidy up for a tenant. For a moment two may think so.
    pub fn is_steward(&self, tenant: &str) -> bool {
        let claim = |node: &str| *blake3::hash(format!("{node}{tenant}").as_bytes()).as_bytes();
        let own = claim(&self.id);
        self.others().all(|node| claim(&node.id) < own)
    }

    pub fn begin<'a>(&'a self, job: &'a str, tensor: Option<u64>) -> Running<'a> {
        self.running.lock().insert(job.to_owned());
        self.warm.lock().extend(tensor.map(|tensor| (tensor, ())));
        Running(self, job)
    }

    pub fn count_running(&self) -> usize {
        self.running.lock().len()
    }

    pub fn runs_elsewhere(&self, job: &str) -> bool {
        let runs = |node: &Arc<Node>| node.running.contains(job) && node.state() != State::Gone;
        self.nodes.lock().values().any(|node| node.id != self.id && runs(node))
    }

    /// The least busy node that has used a tensor lately, unless this one has.
    pub fn warmer(&self, tensor: u64, need: &Need) -> Option<Arc<Node>> {
        if self.warm.lock().contains_key(&tensor) {
            return None;
        }
        let warm =
            self.others().filter(|node| node.card.warm.contains(&tensor) && node.serves(need));
        warm.min_by_key(|node| node.running.len())
    }

    /// Gives back the async jobs that are still here, and says goodbye.
    pub async fn leave(&self) {
        self.recall.send_replace(true);
        let farewell = async {
            self.recall.closed().await;
            self.say_goodbye().await;
            self.client.flush().await
        };
        // Otherwise the others learn of it from the silence.
        _ = tokio::time::timeout(LEAVING_TIME, farewell).await;
    }
}
