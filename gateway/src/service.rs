use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wavegate_store::Store;

use crate::Config;
use crate::broker::Broker;
use crate::compiler::Compiler;
use crate::tenants::Tenants;

/// What all workers share.
pub struct Service {
    pub(crate) broker: Arc<Broker>,
    pub(crate) tenants: Tenants,
    pub(crate) workers: usize,
}

impl Service {
    /// Opens a data folder and finds the devices. `token` is asked for the operator's token once
    /// the folder is this process's own.
    pub fn open(
        config: &Config,
        data: &Path,
        cache: &Path,
        token: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<Self> {
        // Each connection is a descriptor, and the usual soft limit is only 1,024.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let store = Store::open(data)
            .with_context(|| format!("cannot open the data folder {}", data.display()))?;
        let store = Arc::new(store);
        let tenants = Tenants::load(store.clone(), Compiler::new(store, cache), config, &token()?)?;
        Ok(Self {
            broker: Arc::new(Broker::new(config, cache)?),
            tenants,
            workers: config.workers(),
        })
    }

    /// Starts every device's sidecar, which otherwise the first job that wants it waits for.
    pub async fn start_devices(&self) {
        futures_util::future::join_all(self.broker.devices().iter().map(|device| device.start()))
            .await;
    }
}
