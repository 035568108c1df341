//! What the controllers are asked ahead of a restore, and what they answer.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stockman_api::{BackupRef, Cluster, Fault, NodePool};

/// Asks for a cluster to be made from a backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewCluster {
    pub source: BackupRef,
    /// `None` brings back the cluster itself.
    pub copy: Option<CopyAs>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyAs {
    pub name: String,
    /// Its own load balancer.
    pub endpoint: Option<String>,
}

/// What a [`NewCluster`] would make.
#[derive(Serialize, Deserialize)]
pub struct ClusterDraft {
    pub cluster: Cluster,
    pub pools: Vec<NodePool>,
    pub keeps_endpoint: bool,
}

/// The operations that the console offers to tenants too.
#[async_trait]
pub trait Revivals: Send + Sync {
    /// Reads the whole backup, and refuses what could not come up. It changes nothing.
    async fn draft_cluster(&self, asked: &NewCluster) -> Result<ClusterDraft, Fault>;

    /// Stores the Cluster of that draft. The planner does the rest.
    async fn create_from_backup(&self, asked: &NewCluster) -> Result<(), Fault>;
}

#[derive(Serialize, Deserialize)]
pub struct VolumeQuery {
    pub source: BackupRef,
    /// The namespace of the cluster that it goes into, if that exists.
    pub into: Option<String>,
    /// Only the claims of this one of the cluster's own namespaces.
    pub only_namespace: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeNote {
    pub fate: VolumeFate,
    pub volume: String,
    /// As `namespace/name`.
    pub claim: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum VolumeFate {
    /// The backup has its data, and the cluster has it too.
    Replaced,
    /// The backup has its data, and the cluster has not.
    BroughtBack,
    /// Stockman provides it, and only the cluster has its data.
    NotInBackup,
    /// Stockman provided it, and nothing has its data.
    Lost,
    /// Its data is another driver's, or a node's.
    NotProvided,
    /// The backup does not know it.
    Newer,
}
