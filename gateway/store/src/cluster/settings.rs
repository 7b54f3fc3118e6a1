//! How a node reaches NATS. No secret is ever printed.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::{Error, Result};

/// A connection that misses three of these is given up for another server's.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// The table `[cluster]`, which `docs/cluster.md` describes.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// None, for a node that is by itself. A URL can have a password in it.
    pub servers: Vec<Secret>,
    pub replicas: Option<NonZero<usize>>,
    pub advertise: Option<SocketAddr>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub blob_cache_bytes: u64,
    pub cut_off_ms: u32,
    pub reclaim_ms: u32,
}

#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("(secret)")
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            replicas: None,
            advertise: None,
            user: None,
            password: None,
            password_file: None,
            token: None,
            token_file: None,
            credentials_file: None,
            ca_file: None,
            certificate_file: None,
            key_file: None,
            blob_cache_bytes: 16 << 30,
            cut_off_ms: 20_000,
            reclaim_ms: 30_000,
        }
    }
}

impl Settings {
    /// Takes its relative paths to start at `folder`.
    pub fn place_in(&mut self, folder: &Path) {
        let secrets = [&mut self.password_file, &mut self.token_file, &mut self.credentials_file];
        let tls = [&mut self.ca_file, &mut self.certificate_file, &mut self.key_file];
        secrets.into_iter().chain(tls).flatten().for_each(|path| *path = folder.join(&path));
    }

    pub(super) fn check(&self) -> Result<()> {
        let problem = if self.replicas.is_some_and(|count| count.get() > 5) {
            "`replicas` is from 1 to 5"
        } else if self.cut_off_ms < 1000 {
            "`cut_off_ms` is at least 1000"
        } else if self.reclaim_ms < 50 {
            "`reclaim_ms` is at least 50"
        } else if self.certificate_file.is_some() != self.key_file.is_some() {
            "`certificate_file` and `key_file` go together"
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem.into()))
    }

    /// The servers' addresses, with no credentials left in them, and how to connect.
    pub(super) fn options(&self) -> Result<(Vec<ServerAddr>, ConnectOptions)> {
        let mut options = ConnectOptions::new()
            .name("wavegate")
            .ping_interval(PING_INTERVAL)
            .event_callback(|event| async move {
                // Such as a subject that the user has no permission for.
                if let Event::ServerError(_) | Event::SlowConsumer(_) = event {
                    tracing::warn!(%event, "NATS has a complaint");
                }
            })
            .reconnect_delay_callback(|tries| RECONNECT_PAUSE * u32::from(tries > 1));
        let mut servers = Vec::new();
        for Secret(server) in &self.servers {
            let unusable = || Error::Settings("a server is like nats://HOST:4222".into());
            let mut url = server.trim().parse::<ServerAddr>().map_err(|_| unusable())?.into_inner();
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = match (url.username(), url.password()) {
                ("", _) => options,
                (token, None) => options.token(decode(token)),
                (user, Some(password)) => options.user_and_password(decode(user), decode(password)),
            };
            url.set_username("").and(url.set_password(None)).map_err(|()| unusable())?;
            servers.push(ServerAddr::from_url(url)?);
        }
        Ok((servers, self.with_tls(self.with_credentials(options)?)?))
    }

    fn with_credentials(&self, mut options: ConnectOptions) -> Result<ConnectOptions> {
        match (self.user.clone(), secret(&self.password, &self.password_file)?) {
            (Some(user), Some(password)) => options = options.user_and_password(user, password),
            (None, None) => {}
            _ => return Err(Error::Settings("`user` and a password go together".into())),
        }
        if let Some(token) = secret(&self.token, &self.token_file)? {
            options = options.token(token);
        }
        let Some(path) = &self.credentials_file else { return Ok(options) };
        let unusable = |_| Error::Settings(format!("{} is not a .creds file", path.display()));
        options.credentials(&read(path)?).map_err(unusable)
    }

    fn with_tls(&self, mut options: ConnectOptions) -> Result<ConnectOptions> {
        // The client reads them at each connection, and would not say which one it could not.
        for path in [&self.ca_file, &self.certificate_file, &self.key_file].into_iter().flatten() {
            read(path)?;
        }
        if let Some(path) = self.ca_file.clone() {
            options = options.add_root_certificates(path).require_tls(true);
        }
        if let Some((certificate, key)) = self.certificate_file.clone().zip(self.key_file.clone()) {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        Ok(options)
    }
}

fn secret(given: &Option<Secret>, file: &Option<PathBuf>) -> Result<Option<String>> {
    match (given, file) {
        (Some(Secret(text)), _) => Ok(Some(text.clone())),
        (None, Some(path)) => Ok(Some(read(path)?.trim_end_matches(['\r', '\n']).to_owned())),
        (None, None) => Ok(None),
    }
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path)
        .map_err(|error| Error::Settings(format!("cannot read {}: {error}", path.display())))
}
