//! One namespace's keys and passwords. They are kept out of the snapshot, which is copied and printed.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use stockman_api::{Cluster, ClusterUid, Endpoint, Source, SourceData};
use stockman_pki::ClusterCredentials;
use stockman_planner::node_config::ApiServer;
use tempfile::NamedTempFile;

#[derive(Clone, Default)]
pub struct ClusterSecrets {
    /// They are kept by namespace, so that no namespace can supply another's.
    pub(crate) credentials: BTreeMap<ClusterUid, Arc<ClusterCredentials>>,
    pub(crate) external: BTreeMap<ClusterUid, Arc<ExternalCluster>>,
    /// The ConfigMaps and Secrets that the namespace's settings name.
    pub(crate) sources: BTreeMap<Source, Arc<SourceData>>,
    /// The etcd snapshot of the staged backup. The file goes with the last reference to it.
    pub(crate) staged_snapshot: Option<Arc<NamedTempFile>>,
}

/// A cluster whose control plane somebody else runs.
pub struct ExternalCluster {
    pub server: String,
    pub ca: String,
    /// Rebuilt from the fields that are allowed, so nothing else in the user's can take effect.
    pub kubeconfig: Value,
}

impl ClusterSecrets {
    pub fn credentials(&self, cluster: &Cluster) -> Option<Arc<ClusterCredentials>> {
        self.credentials.get(cluster.cluster_uid()).cloned()
    }

    pub fn source(&self, source: &Source) -> Option<&SourceData> {
        self.sources.get(source).map(Arc::as_ref)
    }

    /// For a machine that trusts that generation of the cluster's authorities.
    pub fn api_server(&self, cluster: &Cluster, trusted: u32) -> Option<ApiServer> {
        if let Some(external) = self.external.get(cluster.cluster_uid()) {
            return Some(ApiServer { url: external.server.clone(), ca: external.ca.clone() });
        }
        let credentials = self.credentials(cluster)?;
        let ca = credentials.root(&credentials.ca, trusted).to_owned();
        Some(ApiServer { url: cluster.endpoint()?.url(), ca })
    }

    /// For the manager itself, which has a port of its own where clients are restricted.
    pub fn api_server_for_manager(&self, cluster: &Cluster) -> Option<ApiServer> {
        let mut api_server = self.api_server(cluster, cluster.trusted_authority())?;
        if let Some(endpoint) = cluster.endpoint()
            && cluster.allowed_clients().is_some()
        {
            api_server.url = Endpoint { port: Endpoint::MANAGERS_PORT, ..endpoint.clone() }.url();
        }
        Some(api_server)
    }
}
