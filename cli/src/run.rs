use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use wavegate_gateway::{Server, Service, new_token};

use crate::client::Client;
use crate::job_file::Uploads;
use crate::settings::{Settings, read_text};

#[derive(clap::Args)]
pub struct Arguments {
    /// The job descriptor.
    #[arg(value_name = "JOB.json")]
    job: PathBuf,
    /// Send the job to this service, instead of running it here.
    #[arg(long, env = "WAVEGATE_URL", requires = "token")]
    url: Option<String>,
    /// The token for that service.
    #[arg(long, env = "WAVEGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The folder for compiled kernels [default: ~/.cache/wavegate].
    #[arg(long, value_name = "DIR", env = "WAVEGATE_CACHE")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let text = read_text(&arguments.job)?;
    match (&arguments.url, &arguments.token) {
        (Some(url), Some(token)) => {
            send(&Client::new(url, token, ureq::Proxy::try_from_env()), &arguments.job, &text)
        }
        _ => run_here(arguments, text),
    }
}

fn send(client: &Client, path: &Path, text: &str) -> anyhow::Result<()> {
    let mut uploads = Uploads::new(client);
    let result = client.run(&uploads.descriptor(text, path.parent().unwrap_or(path))?)?;
    io::copy(&mut result.into_reader(), &mut io::stdout())?;
    Ok(writeln!(io::stdout())?)
}

/// Sends the job to a private gateway, whose data folder lasts as long as this command.
fn run_here(arguments: Arguments, text: String) -> anyhow::Result<()> {
    let mut config = arguments.settings.load()?;
    config.workers = NonZero::new(1);
    let (data, token) =
        (tempfile::tempdir().context("cannot make a temporary folder")?, new_token()?);
    let cache = arguments.cache.or_else(|| Some(dirs::cache_dir()?.join("wavegate")));
    let cache = cache.unwrap_or_else(|| data.path().join("cache"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let service = Service::open(&config, data.path(), &cache, || Ok(token.clone()))?;
        let server = Server::bind(Arc::new(service), (Ipv4Addr::LOCALHOST, 0).into())?;
        let client = Client::new(&format!("http://{}", server.address()?), &token, None);
        tokio::select! {
            sent = tokio::task::spawn_blocking(move || send(&client, &arguments.job, &text)) => sent?,
            served = server.run(std::future::pending()) => served,
            _ = interrupt.recv() => Err(anyhow::anyhow!("interrupted")),
        }
    });
    runtime.shutdown_background();
    outcome
}
