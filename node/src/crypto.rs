//! The one choice of cryptography library, for peers and clients alike.

use rustls::crypto::CryptoProvider;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
