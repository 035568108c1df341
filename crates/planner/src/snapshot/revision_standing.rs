//! What one cluster's pass tells the others about the rollout of new programs.

use std::collections::BTreeSet;

use stockman_api::{Digest, Revision, Version};

/// A cluster's part in the fleet's rollout. Each of its passes works it out afresh.
#[derive(Clone, Debug, Default)]
pub struct RevisionStanding {
    pub holds_turn: bool,
    /// The programs that its ready machines run, of those that are up to date.
    pub(crate) proven: BTreeSet<Digest>,
    /// What its control plane last ran well. A restore deletes every Machine that could say so.
    pub(crate) last_control_plane: Option<(Version, Revision)>,
    /// The Machine whose step was last asked for, and its version then. Until that version changes,
    /// the write may have landed unseen, and no other Machine may begin.
    pub(crate) unconfirmed: Option<(String, Option<String>)>,
}
