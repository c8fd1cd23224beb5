//! Whom to trust on an encrypted connection.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Cause, Error, Result};

/// TLS settings for [`Builder::tls`](crate::Builder::tls).
#[derive(Clone, Debug)]
pub struct Tls {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Trusts the certificate authorities in `pem`, and no others.
    pub fn with_authorities(pem: &[u8]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(pem)) {
            roots.add(certificate.map_err(unusable)?).map_err(unusable)?;
        }
        if roots.is_empty() {
            return Err(unusable("found no certificate; expected PEM with a BEGIN CERTIFICATE line"));
        }
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        Ok(Self::with_config(Arc::new(config.with_root_certificates(roots).with_no_client_auth())))
    }

    /// Uses a rustls configuration as it is: for the system's roots, or a client certificate.
    pub fn with_config(config: Arc<ClientConfig>) -> Self {
        Self { config, server_name: None }
    }

    /// Expects this name in every node's certificate, in place of the host that the node is reached at.
    pub fn server_name(self, name: &str) -> Result<Self> {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| unusable(format!("{name:?} is no host name")))?;
        Ok(Self { server_name: Some(name), ..self })
    }

    pub(crate) async fn secure(&self, address: &str, stream: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(std::io::Error::other)?,
        };
        TlsConnector::from(self.config.clone()).connect(name, stream).await
    }
}

fn unusable(reason: impl std::fmt::Display) -> Error {
    Error::NotApplied(Cause::Configuration(format!("unusable TLS settings: {reason}")))
}
