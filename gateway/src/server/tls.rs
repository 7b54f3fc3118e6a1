use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

/// Both are PEM.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The service's own certificate, and then the rest of its chain.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Tls {
    files: TlsFiles,
    config: ArcSwap<ServerConfig>,
    fingerprint: Mutex<[u8; 32]>,
}

impl Tls {
    pub fn load(files: TlsFiles) -> anyhow::Result<Arc<Self>> {
        let (config, fingerprint) = read(&files)?;
        Ok(Arc::new(Self {
            config: ArcSwap::from_pointee(config),
            fingerprint: fingerprint.into(),
            files,
        }))
    }

    /// Reads the files again, for new connections. If that fails, what was read before stays.
    pub fn reload(&self) -> anyhow::Result<()> {
        let (config, fingerprint) = read(&self.files)?;
        self.config.store(Arc::new(config));
        *self.fingerprint.lock() = fingerprint;
        Ok(())
    }

    /// The digest of the service's own certificate.
    pub(crate) fn fingerprint(&self) -> [u8; 32] {
        *self.fingerprint.lock()
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }
}

fn read(TlsFiles { certificate, key }: &TlsFiles) -> anyhow::Result<(ServerConfig, [u8; 32])> {
    let unreadable =
        |what, path: &Path| format!("cannot read a PEM {what} from {}", path.display());
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| unreadable("certificate", certificate))?;
    ensure!(!chain.is_empty(), unreadable("certificate", certificate));
    let secret =
        PrivateKeyDer::from_pem_file(key).with_context(|| unreadable("private key", key))?;
    let fingerprint = blake3::hash(&chain[0]).into();
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .with_context(|| format!("{} is not a key for {}", key.display(), certificate.display()))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok((config, fingerprint))
}

pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the other provider needs a much larger C build")]
    Arc::new(rustls::crypto::ring::default_provider())
}
