//! The connection to NATS, and the cluster's two streams.

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::{CreateStreamErrorKind, PublishError};
use async_nats::jetstream::stream::{Config, Republish, Stream};
use async_nats::jetstream::{self, ContextBuilder, ErrorCode};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, ReconnectToServer};
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Settings;
use crate::{Error, Result};

pub const LOG: &str = "wavegate.log";
/// Where the log's leader repeats each entry once it is stored.
pub const FOLD: &str = "wavegate.fold";
pub const BLOB: &str = "wavegate.blob";

/// How long anything is tried for. JetStream takes up to 9 s to replace a leader.
pub const PATIENCE: Duration = Duration::from_secs(15);
pub const PAUSE: Duration = Duration::from_millis(100);
const START_PATIENCE: Duration = Duration::from_secs(60);
const REQUEST_TIME: Duration = Duration::from_secs(2);
const MESSAGE_BYTES: usize = 512 << 10;
/// Large messages under way at once. A server drops a client that is 64 MiB behind.
pub const WINDOW: usize = 16;

pub struct Link {
    pub runtime: Handle,
    pub client: Client,
    pub context: jetstream::Context,
    pub log: Stream,
    pub blobs: Stream,
    pub window: Semaphore,
    /// The most that is put in one message.
    pub message_bytes: usize,
    /// What this node may still add, before NATS is asked again.
    pub room_bytes: AtomicU64,
    is_moving: Arc<AtomicBool>,
}

impl Link {
    /// Waits for NATS, which may be starting too, and makes the streams if they are not there.
    pub async fn open(settings: Settings) -> Result<Self> {
        let is_moving = Arc::default();
        let client = connect(&settings, &is_moving).await?;
        let server = client.server_info();
        if !server.jetstream {
            return Err(Error::Settings(
                "the NATS server has no JetStream: start it with -js".into(),
            ));
        }
        if !client.is_server_compatible(2, 10, 23) {
            tracing::warn!(server.version, "NATS before 2.10.23 can lose what it has acknowledged");
        }
        let usual = if server.cluster.is_some() { 3 } else { 1 };
        let stream = |name: &str, subject| Config {
            name: name.into(),
            subjects: vec![format!("{subject}.>")],
            num_replicas: settings.replicas.map_or(usual, Into::into),
            ..Config::default()
        };
        let (source, destination) = (format!("{LOG}.>"), format!("{FOLD}.>"));
        let republish = Some(Republish { source, destination, headers_only: false });
        let log = Config { republish, ..stream("WAVEGATE_LOG", LOG) };
        let blobs = Config { allow_direct: true, ..stream("WAVEGATE_BLOBS", BLOB) };
        let context = ContextBuilder::new().timeout(REQUEST_TIME).build(client.clone());
        let (log, blobs) = (make(&context, log).await?, make(&context, blobs).await?);
        let message_bytes = MESSAGE_BYTES.min(server.max_payload / 2);
        let (runtime, window) = (Handle::current(), Semaphore::new(2 * WINDOW));
        let room_bytes = u64::MAX.into();
        let link = Self {
            runtime,
            client,
            context,
            log,
            blobs,
            window,
            message_bytes,
            room_bytes,
            is_moving,
        };
        if let Ok(false) = link.measure_room().await {
            tracing::warn!(
                "the NATS account has no `max_file`, so tenants can fill NATS until it refuses deletions"
            );
        }
        Ok(link)
    }

    /// Blocks until `work` is done.
    pub fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T> {
        wait(&self.runtime, work(self.clone()))
    }

    /// Connects anew, to each of the servers in turn.
    pub async fn move_on(&self) {
        self.is_moving.store(true, Relaxed);
        _ = timeout(REQUEST_TIME, self.client.force_reconnect()).await;
    }

    /// Gives the message's place in its stream. After a failure it may be there all the same.
    ///
    /// JetStream is never asked to refuse one, as a duplicate or for its sequence. In 2.9 it
    /// can accept both of two racing writers, and a refusal can put replicas out of step.
    pub async fn publish(&self, subject: String, payload: Bytes) -> Result<u64> {
        let publish = async { self.context.publish(subject, payload).await?.await };
        Ok(publish.await.map_err(refusal)?.sequence)
    }
}

async fn make(context: &jetstream::Context, config: Config) -> Result<Stream> {
    const LASTING: [ErrorCode; 2] =
        [ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT, ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED];
    let what = format!("the stream {} with `replicas` = {}", config.name, config.num_replicas);
    let has_warned = AtomicBool::new(false);
    let attempt = || async {
        context.get_or_create_stream(config.clone()).await.map_err(|error| match error.kind() {
            CreateStreamErrorKind::JetStream(cause) if LASTING.contains(&cause.error_code()) => {
                Error::Settings(format!("NATS refuses {what}: {cause}"))
            }
            _ => {
                if !has_warned.swap(true, Relaxed) {
                    tracing::warn!(%error, "waiting for {what}");
                }
                unavailable(format!("cannot open {what}: {error}"))
            }
        })
    };
    persist(START_PATIENCE, attempt).await
}

/// Left to itself the client prefers the server that has failed least, which is the one that it has.
fn in_turn(options: ConnectOptions, is_moving: Arc<AtomicBool>) -> ConnectOptions {
    let turn = AtomicUsize::new(fastrand::u16(..).into());
    options.reconnect_to_server_callback(move |servers, _| {
        let next = || servers[turn.fetch_add(1, Relaxed) % servers.len()].addr.clone();
        let addr = is_moving.swap(false, Relaxed).then(next);
        std::future::ready(addr.map(|addr| ReconnectToServer { addr, delay: None }))
    })
}

async fn connect(settings: &Settings, is_moving: &Arc<AtomicBool>) -> Result<Client> {
    use ConnectErrorKind::{Dns, Io, TimedOut};
    let (started, mut has_warned) = (Instant::now(), false);
    loop {
        let (servers, options) = settings.options()?;
        let names = Vec::from_iter(servers.iter().map(|it| it.as_url_str().to_owned())).join(", ");
        match in_turn(options, is_moving.clone()).connect(servers).await {
            Ok(client) => return Ok(client),
            Err(error)
                if matches!(error.kind(), Dns | Io | TimedOut)
                    && !is_from_tls(&error)
                    && started.elapsed() < START_PATIENCE =>
            {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "waiting for NATS at {names}");
                }
                sleep(PAUSE).await;
            }
            Err(error) => {
                return Err(Error::Settings(format!("cannot connect to {names}: {error}")));
            }
        }
    }
}

/// rustls reports a refused certificate, on either side, as invalid data.
fn is_from_tls(error: &async_nats::ConnectError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::InvalidData)
}

fn refusal(error: PublishError) -> Error {
    const FULL: [ErrorCode; 3] = [
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ];
    match error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>()) {
        Some(cause) if FULL.contains(&cause.error_code()) => {
            std::io::Error::new(std::io::ErrorKind::StorageFull, format!("NATS: {cause}")).into()
        }
        _ => unavailable(error),
    }
}

pub fn unavailable(cause: impl ToString) -> Error {
    Error::Unavailable(cause.to_string())
}

/// Tries again for as long as NATS is unavailable, but no longer than `patience`.
pub async fn persist<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut latest = unavailable("no answer");
    let attempts = async {
        loop {
            match attempt().await {
                Err(error @ Error::Unavailable(_)) => latest = error,
                outcome => return outcome,
            }
            sleep(PAUSE).await;
        }
    };
    timeout(patience, attempts).await.unwrap_or(Err(latest))
}

/// Blocks until `work` has run on the cluster's runtime. Unlike `block_on`, it works on any thread.
pub fn wait<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (outcome, told) = mpsc::channel();
    runtime.spawn(async move { _ = outcome.send(work.await) });
    told.recv().map_err(|_| unavailable("the store has closed"))?
}
