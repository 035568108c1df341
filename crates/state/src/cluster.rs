//! One namespace's part of the state, with its own lock and its own [`Changes`].

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use stockman_api::ObjectKey;
use stockman_planner::Scope;

use crate::{changes::Changes, secrets::ClusterSecrets};

#[derive(Default)]
pub(crate) struct ClusterCell {
    pub state: Mutex<ClusterState>,
    pub changes: Arc<Changes>,
}

#[derive(Default)]
pub(crate) struct ClusterState {
    /// Snapshots share it, so it is changed through [`Self::scope_mut`].
    pub scope: Arc<Scope>,
    pub secrets: Arc<ClusterSecrets>,
    /// The resource version of each object that is held.
    pub versions: BTreeMap<ObjectKey, u64>,
    /// Its stored statuses may still be those of before this manager started.
    pub is_stale: bool,
}

impl ClusterState {
    pub fn scope_mut(&mut self) -> &mut Scope {
        Arc::make_mut(&mut self.scope)
    }

    pub fn secrets_mut(&mut self) -> &mut ClusterSecrets {
        Arc::make_mut(&mut self.secrets)
    }
}
