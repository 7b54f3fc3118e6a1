//! One connection, from its handshake to its close. Each of its waits for the client has a limit.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net};

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt::set_tcp_user_timeout;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wavegate_wave::limits;

use super::Tls;
use super::crowd::{Activity, Busy};
use crate::http::{Observation, is_event_stream, is_job, unrouted};
use crate::worker::Worker;

/// How long the rest of a refused body is read, so that its sender gets to see the refusal.
const LINGER: Duration = Duration::from_secs(5);

pub struct Connection {
    pub worker: Arc<Worker>,
    pub router: axum::Router,
    pub tls: Option<Arc<Tls>>,
    pub activity: Arc<Activity>,
    /// The worker ends when every connection has dropped this.
    pub closing: watch::Receiver<()>,
}

impl Connection {
    pub async fn serve(mut self, stream: net::TcpStream) -> io::Result<()> {
        let (mut stream, patience) =
            (TcpStream::from_std(stream)?, self.worker.service.limits.client_timeout);
        stream.set_nodelay(true)?;
        // The kernel then closes a connection whose client has stopped reading.
        set_tcp_user_timeout(&stream, patience.as_millis() as u32)?;
        match self.tls.take() {
            None => self.converse(&mut stream).await,
            Some(tls) => Box::pin(self.converse_securely(&tls, &mut stream)).await?,
        }
        drop(self);
        _ = timeout(LINGER.min(patience), tokio::io::copy(&mut stream, &mut tokio::io::sink()))
            .await;
        Ok(())
    }

    async fn converse_securely(&mut self, tls: &Tls, stream: &mut TcpStream) -> io::Result<()> {
        let patience = self.worker.service.limits.client_timeout.min(limits::TLS_HANDSHAKE_TIME);
        let stream = tokio::select! {
            shaken = timeout(patience, tls.acceptor().accept(stream)) => shaken??,
            _ = self.closing.changed() => return Ok(()),
        };
        self.converse(stream).await;
        Ok(())
    }

    async fn converse(&mut self, stream: impl AsyncRead + AsyncWrite + Unpin + Send) {
        let (worker, activity) = (&self.worker, &self.activity);
        let router = &TowerToHyperService::new(self.router.clone());
        let answer = service_fn(move |request| {
            let (observation, busy) = (Observation::begin(&request), activity.begin());
            async move {
                let Ok(mut response) = match is_job(&request) {
                    true => Ok(unrouted(worker, request).await),
                    false => router.call(request).await,
                };
                if observation.route.starts_with("/v")
                    && response.status() != StatusCode::UNAUTHORIZED
                {
                    activity.trust();
                }
                observation.end(worker, &mut response);
                let response = busy_while_streaming(response, busy);
                let is_refusal = response.status() == StatusCode::TOO_MANY_REQUESTS;
                if let Some(pause) = activity.pause(is_refusal) {
                    Box::pin(sleep(pause)).await;
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(worker.service.limits.client_timeout);
        builder.max_header_size(limits::HEADER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = self.closing.changed() => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        }
    }
}

fn busy_while_streaming(response: Response, busy: Busy) -> Response {
    if response.body().size_hint().exact().is_some() || !is_event_stream(&response) {
        return response;
    }
    response.map(|events| Body::new(events.map_frame(move |frame| (frame, &busy).0)))
}
