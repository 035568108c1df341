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
    /// Addresses, disk space or servers ran out.
    NoCapacity,
    /// Told to come back later, as by a PodDisruptionBudget.
    Throttled,
    Transient,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn transient(error: impl std::fmt::Display) -> Self {
        Self::new(FaultKind::Transient, format!("{error:#}"))
    }
}
