//! Why a selector cannot be used, or a document cannot be converted.

use std::{io, sync::Arc};

use stockman_api::{OLD_DEVICE_API, manifest, validation::Problem};

/// Its text is bounded, since the selector is a tenant's input.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SelectorError {
    #[error("it is longer than 10 KiB; shorten it")]
    TooLong,
    #[error("it is not CEL: {0:.120}")]
    Syntax(String),
    #[error("it is too costly to evaluate; use fewer nested loops")]
    TooCostly,
    #[error("{:.120}", .0.to_string())]
    Evaluation(#[source] Arc<cel::ExecutionError>),
    #[error("it gives neither true nor false")]
    NotBoolean,
    #[error("it cannot be evaluated")]
    Panicked,
    #[error("cannot start a thread to evaluate it: {0}")]
    NoThread(#[source] Arc<io::Error>),
}

impl SelectorError {
    /// Every other failure follows from the selector and the device, and would repeat.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::NoThread(_))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error(transparent)]
    Invalid(#[from] Problem),
    #[error(transparent)]
    Unreadable(Box<manifest::Error>),
    #[error("it is no {0}")]
    WrongKind(&'static str),
    #[error("apiVersion: only {OLD_DEVICE_API} is converted")]
    OtherVersion,
    #[error("parametersRef: there is no {kind} {name} in the input; add its file with -f")]
    NoParameters { kind: String, name: String },
    #[error("{kind} of {group} has no equivalent; write the claim's requests by hand")]
    UnknownParameters { kind: String, group: String },
    #[error("spec.count must be at least 1")]
    Count,
    #[error("spec.selector must be a map")]
    SelectorNotMap,
    #[error("{0:?} is no operator of NVIDIA's selectors")]
    UnknownOperator(String),
    #[error("nodeAffinity: {0}")]
    Affinity(#[source] serde_json::Error),
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error("write each attribute as attributes.TYPE[\"NAME\"]")]
    IndirectAttribute,
    #[error("{0:?} is a list, and attributes no longer are")]
    ListAttribute(String),
    #[error("there is no attributes.{0}; use int, bool, string, version or quantity")]
    AttributeType(String),
    #[error("{driver} no longer has the attribute {name:?}")]
    RemovedAttribute { driver: String, name: String },
    #[error("{0:?} is no name for an attribute now; use at most 32 letters, digits and '_'")]
    AttributeName(String),
    #[error("{0}")]
    Pattern(#[from] regex::Error),
    /// It says where in the document, or in its parameters, the source arose.
    #[error("{place}: {source}")]
    At { place: String, source: Box<Self> },
}

impl ConvertError {
    pub(crate) fn at(self, place: impl Into<String>) -> Self {
        Self::At { place: place.into(), source: Box::new(self) }
    }

    /// Every other failure follows from the documents, and would repeat.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Selector(error) => error.is_retryable(),
            Self::At { source, .. } => source.is_retryable(),
            _ => false,
        }
    }
}
