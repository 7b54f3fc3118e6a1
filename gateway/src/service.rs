use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wavegate_store::Store;

use crate::Config;
use crate::broker::Broker;
use crate::compiler::Compiler;
use crate::config::Limits;
use crate::metrics::Metrics;
use crate::peers::Peers;
use crate::tenants::Tenants;

/// What all workers share.
pub struct Service {
    pub(crate) broker: Arc<Broker>,
    pub(crate) tenants: Arc<Tenants>,
    /// In a cluster.
    pub(crate) peers: Option<Arc<Peers>>,
    pub(crate) workers: usize,
    pub(crate) limits: Limits,
    pub(crate) logs_requests: bool,
    /// One for each worker.
    pub(crate) metrics: Box<[Arc<Metrics>]>,
    pub(crate) is_draining: AtomicBool,
    /// When a drain began to refuse new requests.
    pub(crate) closed_at: OnceLock<Instant>,
}

impl Service {
    /// Opens a data folder, or joins a cluster, and finds the devices. `token` is the operator's, if
    /// it is not to be a generated one.
    pub fn open(
        config: &Config,
        data: &Path,
        cache: &Path,
        token: Option<&str>,
    ) -> anyhow::Result<Self> {
        // Each connection is a descriptor, and the usual soft limit is only 1,024.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let store = Arc::new(match config.cluster.servers.is_empty() {
            true => Store::open(data)
                .with_context(|| format!("cannot open the data folder {}", data.display()))?,
            false => Store::join(data, &config.cluster).context("cannot join the cluster")?,
        });
        let compiler = Compiler::new(store.clone(), cache, config.limits.concurrent_compiles);
        let tenants = Tenants::load(store, compiler, config, token, data)?;
        let broker = Arc::new(Broker::new(config, data, cache)?);
        let join = |cluster| Peers::new(cluster, config.cluster.advertise, &broker);
        let peers = tenants.store.cluster().map(join).transpose()?;
        Ok(Self {
            broker,
            tenants,
            peers,
            workers: config.workers(),
            limits: config.limits,
            logs_requests: config.log_requests,
            metrics: (0..config.workers()).map(|_| Arc::default()).collect(),
            is_draining: false.into(),
            closed_at: OnceLock::new(),
        })
    }

    /// Starts every device's sidecar, which otherwise the first job that wants it waits for.
    pub async fn start_devices(&self) {
        futures_util::future::join_all(self.broker.devices().iter().map(|device| device.start()))
            .await;
    }
}
