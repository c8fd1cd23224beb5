//! TLS for the memcached port, from a certificate chain and a private key in PEM.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::{crypto, text_file};

#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The node's certificate first, then any intermediates.
    pub certificate: PathBuf,
    /// May be the same file.
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read the TLS file {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0} holds no {1} in PEM form")]
    NotPem(PathBuf, &'static str),
    #[error("the key in {key} cannot be used with the first certificate in {certificate}: {cause}")]
    Unusable { certificate: PathBuf, key: PathBuf, cause: rustls::Error },
}

impl TlsFiles {
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor, TlsError> {
        let chain = decode(&self.certificate, "certificate", |text| {
            let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        })?;
        let key = decode(&self.key, "unencrypted private key", PrivateKeyDer::from_pem_slice)?;
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(crypto::provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| TlsError::Unusable {
                certificate: self.certificate.clone(),
                key: self.key.clone(),
                cause,
            })?;
        Ok(Arc::new(config).into())
    }
}

/// The parser's own error is dropped, as it may quote a line of the key.
fn decode<T>(path: &Path, what: &'static str, parse: fn(&[u8]) -> Result<T, pem::Error>) -> Result<T, TlsError> {
    let text = text_file::read(path).map_err(|error| TlsError::Unreadable(path.to_owned(), error))?;
    parse(text.as_bytes()).map_err(|_| TlsError::NotPem(path.to_owned(), what))
}
