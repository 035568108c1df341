//! Why an add-on could not be rendered, installed or removed.

use std::io;

use stockman_api::{Addon, Source};
use stockman_store::describe;

pub type Result<T> = std::result::Result<T, Error>;
/// What one of several parsers found wrong.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {0}; create it in the Cluster's namespace")]
    NoSource(Source),
    #[error("{0} has no key {key}; add it", key = Addon::VALUES_KEY)]
    NoValues(Source),
    /// It keeps no source, since the parser's own message could quote a password.
    #[error("the {key} of {0} is empty, or is not YAML", key = Addon::VALUES_KEY)]
    UnreadableValues(Source),
    #[error("ConfigMap {0} holds a chart and more; keep only the chart")]
    ChartAndMore(String),
    #[error("{file}: {source}")]
    UnreadableFile { file: String, source: Cause },
    #[error("{0}: each object needs an apiVersion, a kind and a metadata.name")]
    IncompleteObject(String),
    #[error("its manifests hold no objects; add some, or remove the add-on")]
    NoObjects,
    /// What Helm rendered or recorded is not a list of objects.
    #[error("{0}")]
    Manifests(#[source] Cause),
    #[error("Helm's record {name}: {source}")]
    DamagedRecord { name: String, source: Cause },
    /// Helm has failed, and this is its own account of why.
    #[error("{0}")]
    Helm(String),
    #[error("Helm takes too long")]
    Timeout,
    #[error("cannot confine Helm, which needs root or user namespaces: {0}")]
    Confinement(#[source] io::Error),
    #[error("the cluster issued no token for Helm")]
    NoToken,
    /// The cluster's API server answered, and said no.
    #[error("{}", describe(.0))]
    Refused(#[source] Box<kube::Error>),
    #[error("{}", describe(.0))]
    Unreachable(#[source] Box<kube::Error>),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn manifests(cause: impl Into<Cause>) -> Self {
        Self::Manifests(cause.into())
    }

    /// Returns false if a person has to change something first.
    pub fn is_retryable(&self) -> bool {
        // Helm does not tell a broken chart from a repository that is away.
        matches!(
            self,
            Self::Helm(_)
                | Self::Timeout
                | Self::NoToken
                | Self::Refused(_)
                | Self::Unreachable(_)
                | Self::Io(_)
        )
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(_) => Self::Refused(Box::new(error)),
            _ => Self::Unreachable(Box::new(error)),
        }
    }
}
