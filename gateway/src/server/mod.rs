//! The threads: one acceptor, which deals connections in turn to workers that each have a runtime.

mod connection;
mod crowd;
mod tls;

use std::net::{self, SocketAddr};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::connection::Connection;
use self::crowd::Crowd;
pub use self::tls::{Tls, TlsFiles, crypto};
use crate::peers::Announcer;
use crate::queue::Crew;
use crate::worker::Worker;
use crate::{Service, http, queue};

/// Connections that the kernel holds until they are accepted, and each worker until it serves them.
const BACKLOG: u32 = 4096;
const DEALT: usize = 64;
/// Some blocking work waits for other blocking work, so a pool that could fill could deadlock.
/// What bounds the threads is each tenant's turns.
const BLOCKING_THREADS: usize = 1 << 20;
/// The pause after a failed `accept`, whose usual cause is a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A new node hears from the others within this, and then knows which devices there are.
const INTRODUCTIONS: Duration = Duration::from_millis(200);

pub struct Server {
    service: Arc<Service>,
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
    crew: Arc<Crew>,
    workers: Vec<(mpsc::Sender<net::TcpStream>, JoinHandle<()>)>,
}

impl Server {
    /// Call it on a tokio runtime, which is then the acceptor's.
    pub fn bind(
        service: Arc<Service>,
        address: SocketAddr,
        tls: Option<Arc<Tls>>,
    ) -> anyhow::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let mut crew = Vec::new();
        let start = |index| {
            let (worker, tls) = (Arc::new(Worker::new(index, service.clone())?), tls.clone());
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .max_blocking_threads(BLOCKING_THREADS)
                .build()?;
            crew.push((worker.clone(), runtime.handle().clone()));
            let (sender, connections) = mpsc::channel(DEALT);
            let thread =
                std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                    runtime.block_on(work(worker, tls, connections));
                    runtime.shutdown_background();
                })?;
            Ok((sender, thread))
        };
        let workers = (0..service.workers).map(start).collect::<anyhow::Result<_>>()?;
        Ok(Self { service, listener: socket.listen(BACKLOG)?, tls, crew: Crew::new(crew), workers })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop`, and drains. It listens meanwhile, so that `/readyz` can say so.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let drained = async {
            stop.await;
            self.service.drain().await;
        };
        tokio::select! {
            failure = self.accept() => return Err(failure),
            Err(failure) = queue::tend(self.crew.clone()) => return Err(failure),
            Err(failure) = self.announce() => return Err(failure),
            never = self.service.tenants.lend_kept_tensors() => match never {},
            never = self.service.tenants.share_load() => match never {},
            never = self.service.tenants.roll_up_usage() => match never {},
            never = self.service.keep_house() => match never {},
            () = drained => drop(self.listener),
        }
        let threads: Vec<_> = self.workers.into_iter().map(|(_, thread)| thread).collect();
        let ended = threads.into_iter().try_for_each(JoinHandle::join);
        self.service.tenants.save_usage(true).context("the latest use was not saved")?;
        ended.map_err(|_| anyhow!("a worker panicked"))
    }

    async fn announce(&self) -> anyhow::Result<()> {
        let Some(peers) = self.service.peers.clone() else { return Ok(()) };
        let (service, tls) = (self.service.clone(), self.tls.clone());
        Announcer { service, peers, address: self.address()?, tls }.run().await
    }

    async fn accept(&self) -> anyhow::Error {
        if let Some(peers) = &self.service.peers {
            // If this fails, the first job's lane makes the stream, and the job is queued again.
            _ = tokio::join!(queue::create_stream(peers), tokio::time::sleep(INTRODUCTIONS));
        }
        for (worker, _) in self.workers.iter().cycle() {
            match self.listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => {
                    if worker.send(stream).await.is_err() {
                        break;
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        anyhow!("a worker has stopped")
    }
}

async fn work(
    worker: Arc<Worker>,
    tls: Option<Arc<Tls>>,
    mut dealt: mpsc::Receiver<net::TcpStream>,
) {
    let (router, service, index) =
        (http::router(worker.clone()), worker.service.clone(), worker.index);
    let mut crowd =
        Crowd::new(worker.metrics().clone(), service.limits.connections(service.workers));
    let mut pump = tokio::spawn(async move { service.broker.pump(index).await });
    let closing = watch::Sender::new(());
    loop {
        let stream = tokio::select! {
            failure = &mut pump => return tracing::error!(?failure, "a worker cannot take completions"),
            stream = dealt.recv() => stream,
        };
        let Some(stream) = stream else { break };
        let (worker, router, tls) = (worker.clone(), router.clone(), tls.clone());
        let closing = closing.subscribe();
        crowd.spawn(|activity| Connection { worker, router, tls, activity, closing }.serve(stream));
        // It reads its request before others arrive that it could have to make way for.
        tokio::task::yield_now().await;
    }
    closing.send_replace(());
    _ = timeout(worker.service.drain_time_left(), closing.closed()).await;
}
