//! How the latest task for each subject is going.

use jiff::Timestamp;
use stockman_api::{Fault, FaultKind};

use crate::TaskKind;

/// A transient fault is shown to users only once it has happened this many times in a row.
const FAILURES_BEFORE_REPORTING: u32 = 3;

/// The latest task for a subject, while it runs or after it failed.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub step: TaskKind,
    pub running: bool,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    pub at: Timestamp,
    /// How many times in a row this step has failed.
    pub count: u32,
}

impl Failure {
    /// Whether it is more than a passing fault, and so worth showing to users.
    pub fn is_lasting(&self) -> bool {
        self.fault.kind != FaultKind::Transient || self.count >= FAILURES_BEFORE_REPORTING
    }
}
