//! Why a step outside the store failed, in terms that the planner can act on.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The request can never succeed as it stands.
    Invalid,
    /// Addresses or disk space ran out.
    NoCapacity,
    /// A cloud has no server of that kind in that zone.
    ZoneFull,
    Quota,
    /// The credentials are wrong, or lack a right.
    Denied,
    /// Told to come back later, as by a PodDisruptionBudget.
    Throttled,
    Transient,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: crate::text::bounded(message.into()) }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Invalid, message)
    }

    pub fn transient(error: impl std::fmt::Display) -> Self {
        Self::new(FaultKind::Transient, format!("{error:#}"))
    }
}
