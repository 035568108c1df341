//! What the planner asks for.

use std::collections::BTreeMap;

use stockman_api::{Object, ObjectKey, Scaling};

use crate::{RevisionStanding, Task, Waiting};

#[derive(Debug, Default)]
pub struct Plan {
    /// At most one for each object. All of them land, or fail, before the next pass.
    pub writes: BTreeMap<ObjectKey, Write>,
    /// These run in the background, one at a time for each subject.
    pub tasks: Vec<Task>,
    pub waiting: BTreeMap<ObjectKey, Waiting>,
    /// The objects that have just come to need a person, each with the cause.
    pub stalled: Vec<(ObjectKey, String)>,
    /// By Machine: what its health check is waiting for.
    pub repairs: BTreeMap<ObjectKey, Waiting>,
    /// The first look at the world is not complete, so nothing was decided.
    pub observing: bool,
    /// Some decision may change with time alone.
    pub look_again: bool,
    /// The cluster's part in the rollout, which the passes of other namespaces read. `None` leaves
    /// it as it was.
    pub revisions: Option<RevisionStanding>,
}

/// A change to the store. Each holds only if the object is still as the planner saw it.
#[derive(Clone, Debug)]
pub struct Write {
    pub verb: Verb,
    pub object: Object,
}

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    UpdateStatus,
    Update,
    Create,
    Delete,
}

/// The status that each autoscaled object should have next.
pub(crate) type ScalingDecisions = BTreeMap<ObjectKey, Scaling>;
