//! `wavegate serve`.

use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use wavegate_gateway::{Server, Service, Tls};

use crate::cluster::Flags;
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(
    after_help = "The operator's token is WAVEGATE_ADMIN_TOKEN, or else DIR/admin.token, which is made at first start."
)]
pub struct Arguments {
    /// Where to listen. Port 0 takes a free one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
    /// The folder for tenants and what they store.
    #[arg(long, value_name = "DIR", default_value = "wavegate-data")]
    data: PathBuf,
    /// The folder for compiled kernels [default: DIR/cache].
    #[arg(long, value_name = "DIR", env = "WAVEGATE_CACHE")]
    cache: Option<PathBuf>,
    /// Threads that serve connections [default: three quarters of the cores].
    #[arg(long, value_name = "N")]
    workers: Option<NonZero<usize>>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cluster: Flags,
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve(
    Arguments { listen, data, cache, workers, settings, cluster }: Arguments,
) -> anyhow::Result<()> {
    // With this handled, a write past a limit on files' size fails instead of ending the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    crate::allocator::release_when_idle()?;
    let mut config = cluster.load(&settings)?;
    config.workers = workers.or(config.workers);
    let unusable = || format!("cannot listen on {listen:?}: an address is like 127.0.0.1:8470");
    let address = listen.to_socket_addrs().with_context(unusable)?.next().with_context(unusable)?;
    let given =
        std::env::var_os("WAVEGATE_ADMIN_TOKEN").map(|token| token.to_string_lossy().into_owned());
    let tls = config.tls.take().map(Tls::load).transpose()?;
    if tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!(%address, "there is no [tls] in the configuration, so tokens travel in the clear");
    }
    let cache = cache.unwrap_or_else(|| data.join("cache"));
    let service = Arc::new(Service::open(&config, &data, &cache, given.as_deref())?);
    let ((), server) = tokio::join!(service.start_devices(), async {
        Server::bind(service.clone(), address, tls.clone())
    });
    let server = server?;
    let mut stops = Stops::listen()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    if let Some(tls) = tls {
        tokio::spawn(renew(tls, signal(SignalKind::hangup())?));
    }
    let url = format!("{scheme}://{}", server.address()?);
    tracing::info!("the console is at {url}/");
    writeln!(io::stdout(), "listening on {url}")?;
    server.run(stops.next()).await
}

/// The signals that ask the process to end: Ctrl-C and SIGTERM.
pub struct Stops {
    interrupt: Signal,
    terminate: Signal,
}

impl Stops {
    pub fn listen() -> io::Result<Self> {
        let interrupt = signal(SignalKind::interrupt())?;
        Ok(Self { interrupt, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

async fn renew(tls: Arc<Tls>, mut hangups: Signal) {
    while hangups.recv().await.is_some() {
        match tls.reload() {
            Ok(()) => tracing::info!("the certificate has been read again"),
            Err(error) => {
                tracing::error!(error = format!("{error:#}"), "the old certificate stays")
            }
        }
    }
}
