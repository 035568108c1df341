//! One namespace's part of the state, with its own lock and its own change channel.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use stockman_api::ObjectKey;
use stockman_planner::Scope;
use tokio::sync::{Notify, watch};

use crate::{events::RecentEvents, secrets::ClusterSecrets};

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
    pub events: RecentEvents,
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

/// Tells one namespace's loop and its agents that something has changed.
#[derive(Default)]
pub struct Changes {
    for_planner: Notify,
    /// Most changes concern no agent, and a cluster has thousands, so they are told apart.
    for_agents: watch::Sender<()>,
}

impl Changes {
    /// Returns at once if something has changed since it last returned. It has a single waiter.
    pub async fn until_worth_planning(&self) {
        self.for_planner.notified().await;
    }

    /// The receiver ticks when some node configuration may have changed.
    pub fn subscribe_agent(&self) -> watch::Receiver<()> {
        self.for_agents.subscribe()
    }

    pub(crate) fn wake_planner(&self) {
        self.for_planner.notify_one();
    }

    pub(crate) fn wake_agents(&self) {
        self.for_agents.send_replace(());
    }
}
