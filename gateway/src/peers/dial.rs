//! HTTP from this node to another, on the port that everyone uses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::http::{Request, Response};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use wavegate_wave::limits;

use super::{Node, Peers};

const CONNECT_TIME: Duration = Duration::from_secs(2);
/// Well short of when the other end would close an idle connection, perhaps as it is being used.
const IDLE_TIME: Duration = Duration::from_secs(5);

type Sender = SendRequest<Full<Bytes>>;

/// Idle connections to one node, the newest last.
#[derive(Default)]
pub struct Pool(Mutex<Vec<(Sender, Instant)>>);

impl Pool {
    fn take(&self) -> Option<Sender> {
        let mut idle = self.0.lock();
        idle.retain(|(sender, since)| sender.is_ready() && since.elapsed() < IDLE_TIME);
        idle.pop().map(|(sender, _)| sender)
    }
}

pub enum Undelivered {
    /// The node has seen none of it, so another may be asked.
    NotSent(anyhow::Error),
    /// The node may have acted on it.
    Unanswered(hyper::Error),
}

impl Peers {
    /// Dropping this, or the reply's body, closes the connection and so cancels the job.
    pub async fn send_to(
        self: &Arc<Self>,
        node: &Node,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, Undelivered> {
        let connect = async { timeout(CONNECT_TIME, self.connect(node)).await? };
        let mut sender = match node.pool.take() {
            Some(sender) => sender,
            None => connect.await.map_err(Undelivered::NotSent)?,
        };
        let response =
            sender.try_send_request(request).await.map_err(|mut failure| {
                match failure.take_message() {
                    Some(_) => Undelivered::NotSent(failure.into_error().into()),
                    None => Undelivered::Unanswered(failure.into_error()),
                }
            })?;
        let pool = node.pool.clone();
        tokio::spawn(async move {
            if sender.ready().await.is_ok() {
                pool.0.lock().push((sender, Instant::now()));
            }
        });
        Ok(response)
    }

    async fn connect(self: &Arc<Self>, node: &Node) -> anyhow::Result<Sender> {
        let own = self.nodes.lock().get(&self.id).map(|own| own.card.certificate);
        let is_private = own.context("this node has not joined yet")?.is_some();
        ensure!(!is_private || node.card.certificate.is_some(), "it has no TLS, and this node has");
        let stream = TcpStream::connect(node.card.address).await?;
        stream.set_nodelay(true)?;
        let Some(fingerprint) = node.card.certificate else { return self.open(node, stream).await };
        let name = node.card.address.ip().into();
        self.open(node, connector(fingerprint)?.connect(name, stream).await?).await
    }

    async fn open(
        self: &Arc<Self>,
        node: &Node,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> anyhow::Result<Sender> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let (peers, id) = (self.clone(), node.id.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = peers.long_silence(&id) => {}
            }
        });
        Ok(sender)
    }

    /// A frozen node, or one whose machine has vanished, closes no connection.
    async fn long_silence(&self, id: &str) {
        let left =
            || limits::FORWARD_SILENCE.checked_sub(self.nodes.lock().get(id)?.heard_at.elapsed());
        while let Some(left) = left() {
            sleep(left).await;
        }
    }
}

fn connector(fingerprint: [u8; 32]) -> Result<TlsConnector, rustls::Error> {
    let provider = crate::server::crypto();
    let config = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { fingerprint, provider }))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// Trusts the very certificate that the node announced through NATS, whatever names are in it.
#[derive(Debug)]
struct Pinned {
    fingerprint: [u8; 32],
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match blake3::hash(certificate) == self.fingerprint {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
