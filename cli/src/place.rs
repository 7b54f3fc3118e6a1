//! Where a command does its work: at a service, or in a private gateway that ends with it.

use std::env;
use std::net::Ipv4Addr;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use tokio::task::spawn_blocking;
use ureq::tls::RootCerts;
use wavegate_gateway::{Server, Service, new_token};

use crate::client::{self, Client};
use crate::serve::Stops;
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Where")]
pub struct Place {
    /// The service to use [env: WAVEGATE_URL].
    #[arg(long, global = true)]
    url: Option<String>,
    /// The token for that service [env: WAVEGATE_TOKEN].
    #[arg(long, global = true)]
    token: Option<String>,
    /// Trust the certificates in this PEM file, in place of the public authorities.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_CA", global = true)]
    ca: Option<PathBuf>,
    /// Use this data folder, as its operator, with no service running.
    #[arg(long, value_name = "DIR", global = true, conflicts_with = "url")]
    data: Option<PathBuf>,
    /// The folder for compiled code, with no service [default: ~/.cache/wavegate].
    #[arg(long, value_name = "DIR", env = "WAVEGATE_CACHE", global = true)]
    cache: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
    #[arg(skip)]
    adds: bool,
}

// A command that has actions. A doc comment here would become its help.
#[derive(clap::Args)]
pub struct Placed<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: A,
    #[command(flatten)]
    pub place: Place,
}

/// What a command does with a client.
pub trait Work: FnOnce(&Client) -> anyhow::Result<()> + Send + 'static {}

impl<F: FnOnce(&Client) -> anyhow::Result<()> + Send + 'static> Work for F {}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Place {
    /// Prefers the operator's token to a tenant's, where both are in the environment.
    pub fn for_operator(self) -> Self {
        Self { token: self.token.or_else(|| variable("WAVEGATE_ADMIN_TOKEN")), ..self }
    }

    /// Only a command that adds something makes a data folder. For any other, its name is a slip.
    pub fn adding(self, adds: bool) -> Self {
        Self { adds, ..self }
    }

    fn url(&self) -> Option<String> {
        self.url.clone().or_else(|| variable("WAVEGATE_URL")).filter(|_| self.data.is_none())
    }

    /// `None` if no service is named.
    pub fn service(&self) -> anyhow::Result<Option<Client>> {
        let Some(url) = self.url() else { return Ok(None) };
        let has_scheme = url.starts_with("http://") || url.starts_with("https://");
        ensure!(has_scheme, "{url:?} is not a service's URL, which is like http://127.0.0.1:8470");
        let token = self.token.clone().or_else(|| variable("WAVEGATE_TOKEN"));
        let token = token.context("a service needs a token: give --token, or WAVEGATE_TOKEN")?;
        let roots = self.ca.as_deref().map_or(Ok(RootCerts::WebPki), client::roots)?;
        Ok(Some(Client::new(&url, &token, ureq::Proxy::try_from_env(), roots)))
    }

    /// For work that makes no sense in a data folder that ends with the command.
    pub fn enter_lasting(self, work: impl Work) -> anyhow::Result<()> {
        if let Some(client) = self.service()? {
            return work(&client);
        }
        let advice = "name a service with --url or WAVEGATE_URL, or a data folder with --data";
        let data = self.data.as_deref().context(advice)?;
        ensure!(self.adds || data.exists(), "there is no data folder {}", data.display());
        self.enter_private("auto", work)
    }

    /// For one job, with this `device`.
    pub fn enter_for(self, device: &str, work: impl Work) -> anyhow::Result<()> {
        match self.service()? {
            Some(client) => with_stops(async |stops| attend(client, work, stops).await),
            None => self.enter_private(device, work),
        }
    }

    fn enter_private(self, device: &str, work: impl Work) -> anyhow::Result<()> {
        let mut config = self.settings.load()?;
        config.workers = NonZero::new(1);
        // A data folder may have queued jobs for any device.
        if self.data.is_none() {
            config.narrow_to(device);
        }
        config.cluster.servers.clear();
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let data = self.data.unwrap_or_else(|| scratch.path().to_owned());
        let cache = self.cache.or_else(|| Some(dirs::cache_dir()?.join("wavegate")));
        let cache = cache.unwrap_or_else(|| data.join("cache"));
        with_stops(async |stops| {
            let token = new_token()?;
            let service = Service::open(&config, &data, &cache, Some(&token))?;
            let server = Server::bind(Arc::new(service), (Ipv4Addr::LOCALHOST, 0).into(), None)?;
            let url = format!("http://{}", server.address()?);
            let client = Client::new(&url, &token, None, RootCerts::WebPki);
            tokio::select! {
                done = attend(client, work, stops) => done,
                served = server.run(std::future::pending()) => served,
            }
        })
    }
}

/// Ctrl-C and SIGTERM no longer end the process. Work that `task` has given up is not waited for.
fn with_stops(task: impl AsyncFnOnce(Stops) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async { task(Stops::listen()?).await });
    runtime.shutdown_background();
    outcome
}

/// Does the work, and deletes what it stored in passing. A stop cuts short one, and then the other.
async fn attend(client: Client, work: impl Work, mut stops: Stops) -> anyhow::Result<()> {
    let client = Arc::new(client);
    let lent = client.clone();
    let outcome = tokio::select! {
        done = spawn_blocking(move || work(&lent)) => done?,
        () = stops.next() => Err(anyhow!("interrupted")),
    };
    tokio::select! {
        tidied = spawn_blocking(move || client.tidy()) => tidied?,
        () = stops.next() => {}
    }
    outcome
}
