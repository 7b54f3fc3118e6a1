//! The threads: one acceptor, which deals connections in turn to workers that each have a runtime.

use std::net::{self, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt::set_tcp_user_timeout;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use wavegate_wave::limits;

use crate::worker::Worker;
use crate::{Service, http, queue};

/// Connections that the kernel, and then each worker, holds until they are served.
const BACKLOG: u32 = 4096;
/// Some blocking work waits for other blocking work, so a pool that could fill could deadlock.
/// What bounds the threads is each tenant's turns.
const BLOCKING_THREADS: usize = 1 << 20;
/// How long the rest of a refused body is read, so that its sender gets to see the refusal.
const LINGER: Duration = Duration::from_secs(5);
/// The pause after a failed `accept`, whose usual cause is a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Server {
    service: Arc<Service>,
    listener: TcpListener,
    workers: Vec<(mpsc::Sender<net::TcpStream>, JoinHandle<()>)>,
}

impl Server {
    /// Call it on a tokio runtime, which is then the acceptor's.
    pub fn bind(service: Arc<Service>, address: SocketAddr) -> anyhow::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let start = |index| {
            let worker = Arc::new(Worker::new(index, service.clone())?);
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .max_blocking_threads(BLOCKING_THREADS)
                .build()?;
            if index == 0 {
                // Before any request is served, so that every queued job has its task.
                let _entered = runtime.enter();
                runtime.spawn(queue::tend(worker.clone()));
            }
            let (sender, connections) = mpsc::channel(BACKLOG as usize);
            let thread =
                std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                    runtime.block_on(work(worker, connections));
                    runtime.shutdown_background();
                })?;
            Ok((sender, thread))
        };
        let workers = (0..service.workers).map(start).collect::<anyhow::Result<_>>()?;
        Ok(Self { service, listener: socket.listen(BACKLOG)?, workers })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop`, then lets the requests in progress finish.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            failure = self.accept() => return Err(failure),
            () = stop => drop(self.listener),
        }
        // Async jobs are not waited for: they run again at the next start.
        self.service.tenants.all().iter().for_each(|tenant| tenant.queue.dismiss_followers());
        let threads: Vec<_> = self.workers.into_iter().map(|(_, thread)| thread).collect();
        threads.into_iter().try_for_each(JoinHandle::join).map_err(|_| anyhow!("a worker panicked"))
    }

    async fn accept(&self) -> anyhow::Error {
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

async fn work(worker: Arc<Worker>, mut connections: mpsc::Receiver<net::TcpStream>) {
    let router = http::router(worker.clone());
    let mut pump = tokio::spawn(async move { worker.service.broker.pump(worker.index).await });
    let draining = watch::Sender::new(());
    loop {
        tokio::select! {
            failure = &mut pump => return tracing::error!(?failure, "a worker cannot take completions"),
            connection = connections.recv() => match connection {
                Some(stream) => _ = tokio::spawn(serve(stream, router.clone(), draining.subscribe())),
                None => break,
            }
        }
    }
    draining.send_replace(());
    _ = timeout(limits::DRAIN_TIME, draining.closed()).await;
}

async fn serve(
    stream: net::TcpStream,
    router: axum::Router,
    mut draining: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut stream = TcpStream::from_std(stream)?;
    stream.set_nodelay(true)?;
    // The kernel then closes a connection whose client has stopped reading.
    set_tcp_user_timeout(&stream, limits::CLIENT_SILENCE.as_millis() as u32)?;
    {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(limits::CLIENT_SILENCE);
        let mut connection = pin!(
            builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        );
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = draining.changed() => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        }
    }
    drop(draining);
    _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(())
}
