//! What can go wrong between an agent and its manager.

use std::io;

use reqwest::StatusCode;

use crate::causes::with_causes;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", with_causes(.0))]
    Request(#[from] reqwest::Error),
    #[error("the manager answered {status}: {text}")]
    Refused { status: StatusCode, text: String },
    #[error("the download stalled")]
    DownloadStalled,
    #[error("the store is from before a rotation; restore a later backup")]
    OlderAuthority,
    #[error(transparent)]
    Pki(#[from] stockman_pki::Error),
    #[error(transparent)]
    Storage(#[from] io::Error),
}

impl Error {
    /// Whether the same request can succeed later, with nobody mending anything.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Request(error) => !error.is_builder(),
            // A manager that is not the leader answers that the request is misdirected.
            Self::Refused { status, .. } => {
                status.is_server_error()
                    || matches!(
                        *status,
                        StatusCode::MISDIRECTED_REQUEST
                            | StatusCode::TOO_MANY_REQUESTS
                            | StatusCode::CONFLICT
                    )
            }
            Self::DownloadStalled | Self::Storage(_) => true,
            Self::OlderAuthority | Self::Pki(_) => false,
        }
    }
}
