//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Returns the provider of that cryptography. The first call makes it the process's default.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub fn install_tls() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    provider.clone().install_default().ok();
    provider.into()
}
