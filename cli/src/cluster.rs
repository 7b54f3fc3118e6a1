//! The flags that name a cluster, and `wavegate migrate`.

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use wavegate_gateway::Config;
use wavegate_store::Secret;

use crate::output::Output;
use crate::progress;
use crate::settings::Settings;

/// Each takes the place of its setting in `[cluster]`.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    /// The NATS servers of a cluster, such as nats://HOST:4222, with commas between them.
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        env = "WAVEGATE_CLUSTER",
        hide_env_values = true
    )]
    cluster: Vec<Secret>,
    /// How many copies a new cluster keeps [default: 3, or 1 on a lone NATS server].
    #[arg(long, value_name = "N", env = "WAVEGATE_REPLICAS")]
    replicas: Option<NonZero<usize>>,
    /// Where the other nodes can reach this one.
    #[arg(long, value_name = "ADDR", env = "WAVEGATE_ADVERTISE")]
    advertise: Option<SocketAddr>,
    /// The NATS user, whose password is WAVEGATE_NATS_PASSWORD or is in a file.
    #[arg(long, value_name = "NAME", env = "WAVEGATE_NATS_USER")]
    nats_user: Option<String>,
    /// That file.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_NATS_PASSWORD_FILE")]
    nats_password_file: Option<PathBuf>,
    /// A NATS token, which can also be in WAVEGATE_NATS_TOKEN.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_NATS_TOKEN_FILE")]
    nats_token_file: Option<PathBuf>,
    /// A .creds file.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_NATS_CREDENTIALS_FILE")]
    nats_credentials_file: Option<PathBuf>,
    /// The authority that NATS's certificates are from, in PEM.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_NATS_CA_FILE")]
    nats_ca_file: Option<PathBuf>,
    /// A client certificate, in PEM.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_NATS_CERTIFICATE_FILE")]
    nats_certificate_file: Option<PathBuf>,
    /// Its key.
    #[arg(long, value_name = "FILE", env = "WAVEGATE_NATS_KEY_FILE")]
    nats_key_file: Option<PathBuf>,
    /// How much of the cluster's data this node keeps on its disk [default: 16 GiB].
    #[arg(long, value_name = "N", env = "WAVEGATE_BLOB_CACHE_BYTES")]
    blob_cache_bytes: Option<u64>,
    /// How long tokens are honoured without NATS [default: 20000].
    #[arg(long, value_name = "N", env = "WAVEGATE_CUT_OFF_MS")]
    cut_off_ms: Option<u32>,
    /// How long data stays in NATS after its last use [default: 30000].
    #[arg(long, value_name = "N", env = "WAVEGATE_RECLAIM_MS")]
    reclaim_ms: Option<u32>,
}

impl Flags {
    /// The configuration, with these in it.
    pub fn load(self, settings: &Settings) -> anyhow::Result<Config> {
        let mut config = settings.load()?;
        let file = config.cluster;
        // A secret is never a flag, which any user of the machine could read.
        let secret = |name, path: &Option<PathBuf>, written: Option<Secret>| {
            std::env::var(name).ok().map(Secret::from).or(written.filter(|_| path.is_none()))
        };
        config.cluster = wavegate_store::Settings {
            servers: if self.cluster.is_empty() { file.servers } else { self.cluster },
            replicas: self.replicas.or(file.replicas),
            advertise: self.advertise.or(file.advertise),
            user: self.nats_user.or(file.user),
            password: secret("WAVEGATE_NATS_PASSWORD", &self.nats_password_file, file.password),
            password_file: self.nats_password_file.or(file.password_file),
            token: secret("WAVEGATE_NATS_TOKEN", &self.nats_token_file, file.token),
            token_file: self.nats_token_file.or(file.token_file),
            credentials_file: self.nats_credentials_file.or(file.credentials_file),
            ca_file: self.nats_ca_file.or(file.ca_file),
            certificate_file: self.nats_certificate_file.or(file.certificate_file),
            key_file: self.nats_key_file.or(file.key_file),
            blob_cache_bytes: self.blob_cache_bytes.unwrap_or(file.blob_cache_bytes),
            cut_off_ms: self.cut_off_ms.unwrap_or(file.cut_off_ms),
            reclaim_ms: self.reclaim_ms.unwrap_or(file.reclaim_ms),
        };
        Ok(config)
    }
}

#[derive(clap::Args)]
pub struct Migration {
    /// The data folder of a service that has stopped. Its data stays there too.
    #[arg(long, value_name = "DIR", default_value = "wavegate-data")]
    data: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    flags: Flags,
}

pub fn migrate(
    Migration { data, settings, flags }: Migration,
    output: Output,
) -> anyhow::Result<()> {
    let cluster = flags.load(&settings)?.cluster;
    ensure!(!cluster.servers.is_empty(), "name the cluster, with --cluster nats://HOST:4222");
    let spinner = progress::spinner("migrating");
    let tenants = wavegate_gateway::move_into_cluster(&data, &cluster)
        .with_context(|| format!("cannot migrate {}", data.display()))?;
    drop(spinner);
    let say = |_: &Value| format!("the cluster has all of {} (tenants: {tenants})", data.display());
    Ok(output.print(&json!({"data": data.to_string_lossy(), "tenants": tenants}), say)?)
}
