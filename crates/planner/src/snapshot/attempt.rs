//! How the latest task for each subject is going.

use jiff::Timestamp;
use stockman_api::Fault;

use crate::TaskKind;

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
