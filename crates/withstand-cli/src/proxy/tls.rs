//! TLS on both sides. An error is a message for whoever wrote the file.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsConnector;

pub const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

pub fn server(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let chain = certificates(certificate)?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(about(key))?;
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(about(certificate))?;
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    Ok(Arc::new(config))
}

#[derive(Clone)]
pub struct ClientTls {
    pub any_version: TlsConnector,
    /// For an upgrade, which HTTP/2 does not have.
    pub http1_only: TlsConnector,
}

impl ClientTls {
    pub fn system() -> Result<Self, String> {
        Self::new(rustls_native_certs::load_native_certs().certs).ok_or_else(|| {
            "the system has no root certificates; install them, or name a file in `ca`".into()
        })
    }

    pub fn trusting(file: &Path) -> Result<Self, String> {
        Self::new(certificates(file)?).ok_or_else(|| about(file)("it has no usable certificate"))
    }

    fn new(certificates: Vec<CertificateDer<'_>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        let (added, _) = roots.add_parsable_certificates(certificates);
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().ok().filter(|_| added > 0)?;
        let config = builder.with_root_certificates(roots).with_no_client_auth();
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Some(Self { any_version: offering(&[HTTP2, HTTP1]), http1_only: offering(&[HTTP1]) })
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(about(file))
}

fn about<E: Display>(file: &Path) -> impl FnOnce(E) -> String {
    move |error| format!("cannot use {}: {error}", file.display())
}
