//! Why a key or a certificate cannot be made or read.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bad key, certificate or signing request: {0}")]
    Material(#[from] rcgen::Error),
    #[error("the certificate cannot be read: {0}")]
    Certificate(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A CertificateSigningRequest asks for what its signer does not grant.
    #[error("{0}")]
    Refused(String),
    #[error("the system gave no random numbers")]
    Random,
    #[error("the stored credentials lack {0}")]
    Missing(String),
    #[error("the stored credentials' {file} is no number: {source}")]
    NoNumber { file: String, source: std::num::ParseIntError },
}

impl Error {
    /// Every other failure lies in the input, which a retry does not change.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Random)
    }
}
