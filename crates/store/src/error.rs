//! Why a request to an API server failed, in a person's words and in the planner's.

use stockman_api::{Fault, FaultKind};

/// The version of all that Stockman keeps in a store.
/// A store stays at format 1 until one of its keys is rotated, so that the last release can still open it.
pub const FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store has format {0}, and this stockman reads format {FORMAT}; use a newer stockman"
    )]
    Newer(u64),
    #[error("the store's {0} is damaged or missing; restore it from a backup")]
    Damaged(&'static str),
    #[error("another operator owns the definition {0}; give Stockman a cluster without it")]
    Foreign(String),
    #[error("the store refused a request: {}", describe(.0))]
    Request(#[source] Box<kube::Error>),
    #[error(transparent)]
    Pki(#[from] stockman_pki::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Request(Box::new(error))
    }
}

impl Error {
    /// Returns false if a person has to change something first.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Request(_) => true,
            Self::Newer(_) | Self::Damaged(_) | Self::Foreign(_) | Self::Pki(_) => false,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let kind = if error.is_retryable() { FaultKind::Transient } else { FaultKind::Invalid };
        Self::new(kind, error.to_string())
    }
}

/// A client error without the layers of wrapping that say nothing to a person.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}

/// For a request that the planner will ask for again. Whatever an API server refuses now, it may
/// allow once it has started, or once the object that is in the way has changed.
pub fn request_fault(error: kube::Error) -> Fault {
    Fault::transient(describe(&error))
}

/// Treats "not found" as success, as a repeated deletion must.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}

/// Treats "already exists" as success, as a repeated creation must.
pub fn ignore_conflict<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other.map(drop),
    }
}
