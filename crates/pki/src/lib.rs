//! Certificate authorities, keys and kubeconfigs. Keys are ECDSA P-256, and all text is PEM.

mod authority;
mod credentials;
mod key;
pub mod kubeconfig;
mod token;

pub use authority::*;
pub use credentials::*;
pub use key::*;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bad key, certificate or signing request: {0}")]
    Material(#[from] rcgen::Error),
    #[error("the certificate cannot be read")]
    Certificate,
    #[error("the system gave no random numbers")]
    Random,
    #[error("the stored credentials lack {0}")]
    Missing(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The cryptography behind every TLS connection. The first call makes it the process's default.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub fn install_tls() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    provider.clone().install_default().ok();
    provider.into()
}
