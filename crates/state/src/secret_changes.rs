//! Changes a namespace's secrets together with what the planner is told of them.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use stockman_api::{ClusterUid, Digest, Source, SourceData};
use stockman_pki::ClusterCredentials;
use stockman_planner::{Signing, SourceOutline, StagedBackup};
use tempfile::NamedTempFile;

use crate::{secrets::ExternalCluster, state::State};

impl State {
    /// Ignores an earlier generation, since the reply to a rotation can overtake the watch.
    pub fn set_credentials(
        &self,
        namespace: &str,
        uid: &ClusterUid,
        credentials: ClusterCredentials,
    ) {
        self.with_new_or_known_cluster(namespace, |cluster| {
            let held = cluster.secrets.credentials.get(uid);
            let keys = credentials.key_generation();
            let is_later = |held: &Arc<ClusterCredentials>| {
                held.generation > credentials.generation || held.key_generation() > keys
            };
            if held.is_some_and(is_later) {
                return;
            }
            let since = Timestamp::from_second(credentials.rotated).unwrap_or_default();
            let scope = cluster.scope_mut();
            scope.credentials.insert(uid.clone());
            scope
                .authorities
                .insert(uid.clone(), Signing { generation: credentials.generation, since, keys });
            cluster.secrets_mut().credentials.insert(uid.clone(), Arc::new(credentials));
        });
        self.wake_agents(namespace);
        self.wake_planner(namespace);
    }

    pub fn set_external(&self, namespace: &str, uid: &ClusterUid, external: Arc<ExternalCluster>) {
        self.with_cluster(namespace, |cluster| {
            cluster.scope_mut().credentials.insert(uid.clone());
            cluster.secrets_mut().external.insert(uid.clone(), external);
        });
        self.wake_agents(namespace);
    }

    pub fn remove_credentials(&self, namespace: &str, uid: &ClusterUid) {
        self.with_cluster(namespace, |cluster| {
            cluster.scope_mut().credentials.remove(uid);
            cluster.scope_mut().authorities.remove(uid);
            cluster.secrets_mut().credentials.remove(uid);
            cluster.secrets_mut().external.remove(uid);
        });
        self.wake_planner(namespace);
    }

    /// The namespace and the Cluster uid of all credentials that came from Stockman's own Secrets.
    pub fn credential_owners(&self) -> BTreeSet<(String, ClusterUid)> {
        let mut owners = BTreeSet::new();
        for (namespace, cell) in &self.fleet.read().clusters {
            let secrets = cell.state.lock().secrets.clone();
            owners.extend(secrets.credentials.keys().map(|uid| (namespace.clone(), uid.clone())));
        }
        owners
    }

    /// A user can label a Secret with any uid, including that of another namespace's Cluster.
    pub fn has_credentials_elsewhere(&self, namespace: &str, uid: &ClusterUid) -> bool {
        let fleet = self.fleet.read();
        let mut others = fleet.clusters.iter().filter(|(other, _)| *other != namespace);
        others.any(|(_, cell)| cell.state.lock().secrets.credentials.contains_key(uid))
    }

    /// `data` is `None` for a ConfigMap or Secret that does not exist.
    pub fn set_source(&self, namespace: &str, source: &Source, data: Option<SourceData>) {
        let outline = data.as_ref().map(|data| SourceOutline {
            digest: Digest::of_json(data),
            keys: data.keys().cloned().collect(),
        });
        self.with_cluster(namespace, |cluster| {
            cluster.scope_mut().sources.insert(source.clone(), outline);
            match data {
                Some(data) => cluster.secrets_mut().sources.insert(source.clone(), Arc::new(data)),
                None => cluster.secrets_mut().sources.remove(source),
            }
        });
        self.wake_agents(namespace);
        self.wake_planner(namespace);
    }

    /// Forgets the ConfigMaps and Secrets that no setting names any more, and returns those that one does.
    pub fn retain_wanted_sources(&self, namespace: &str) -> BTreeSet<Source> {
        let wanted = self.with_cluster(namespace, |cluster| {
            let wanted = cluster.scope.wanted_sources();
            if !cluster.scope.sources.keys().all(|source| wanted.contains(source)) {
                cluster.scope_mut().sources.retain(|source, _| wanted.contains(source));
                cluster.secrets_mut().sources.retain(|source, _| wanted.contains(source));
            }
            wanted
        });
        wanted.unwrap_or_default()
    }

    /// Holds a backup's snapshot for the machine that will start from it, until it has.
    pub fn stage_backup(&self, namespace: &str, staged: StagedBackup, snapshot: NamedTempFile) {
        self.with_cluster(namespace, |cluster| {
            cluster.scope_mut().staged = Some(staged);
            cluster.secrets_mut().staged_snapshot = Some(Arc::new(snapshot));
        });
        self.wake_agents(namespace);
    }
}
