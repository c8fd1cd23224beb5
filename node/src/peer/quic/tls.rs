//! Mutual TLS with no certificates to manage.
//!
//! Every holder of the secret derives the same certificate authority, and signs itself a fresh
//! certificate at each start. The certificates are valid for millennia, so clocks do not matter.

use std::error::Error;
use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionError, TransportErrorCode};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{AlertDescription, RootCertStore};

use crate::secret::ClusterSecret;

/// The name in every node's certificate. A node's identity is its stored id, never a host name.
pub const PEER_NAME: &str = "peer.roundel";

const APPLICATION_PROTOCOL: &[u8] = b"roundel";

/// What precedes the 32-byte seed in a PKCS#8 v1 Ed25519 key (RFC 8410).
const ED25519_PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20];

type Failure = Box<dyn Error + Send + Sync>;

pub fn configs(secret: &ClusterSecret) -> Result<(quinn::ServerConfig, quinn::ClientConfig), Failure> {
    let authority = authority(secret)?;
    configs_between(&authority, &authority)
}

pub(super) fn authority(secret: &ClusterSecret) -> Result<CertifiedIssuer<'static, KeyPair>, Failure> {
    let key = PrivatePkcs8KeyDer::from([&ED25519_PKCS8_PREFIX[..], &secret.derive("peer authority")].concat());
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Roundel cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    Ok(CertifiedIssuer::self_signed(params, KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ED25519)?)?)
}

/// Configs that present a certificate from `issuer` and accept only those from `trusted`.
pub(super) fn configs_between(
    issuer: &CertifiedIssuer<'_, KeyPair>,
    trusted: &CertifiedIssuer<'_, KeyPair>,
) -> Result<(quinn::ServerConfig, quinn::ClientConfig), Failure> {
    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    let chain = vec![CertificateParams::new([PEER_NAME.to_owned()])?.signed_by(&key, issuer)?.der().clone()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(trusted.der().clone())?;
    let roots = Arc::new(roots);

    // AES-128 takes 10 rounds a block, where the provider's first choice takes 14.
    let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    let provider = Arc::new(CryptoProvider { cipher_suites, ..crate::crypto::provider() });

    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
    let mut server = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.clone(), key.clone_key().into())?;
    server.alpn_protocols = vec![APPLICATION_PROTOCOL.to_vec()];
    server.send_tls13_tickets = 0;

    let mut client = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key.into())?;
    client.alpn_protocols = vec![APPLICATION_PROTOCOL.to_vec()];
    client.resumption = Resumption::disabled();

    Ok((
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server)?)),
        quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(client)?)),
    ))
}

/// Whether either end rejected the other's certificate, as it does when the secrets differ.
pub fn is_wrong_secret(error: &ConnectionError) -> bool {
    let code = match error {
        ConnectionError::TransportError(error) => error.code,
        ConnectionError::ConnectionClosed(close) => close.error_code,
        _ => return false,
    };
    [AlertDescription::DecryptError, AlertDescription::UnknownCA, AlertDescription::BadCertificate]
        .into_iter()
        .any(|alert| code == TransportErrorCode::crypto(alert.into()))
}
