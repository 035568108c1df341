//! All that a cluster's backup holds besides etcd's snapshot.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockman_api::{Cidr, Cluster, IssuedCredential, Source, SourceData, StoreIdentity};
use stockman_pki::Files;

use crate::StoredFile;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterContents {
    /// The store that took it, the generation of its manager's keys, and its home's network.
    pub store: StoreIdentity,
    pub manager_generation: u32,
    pub network: Cidr,
    /// With its status.
    pub cluster: Cluster,
    pub credentials: Files,
    pub kubeconfigs: Vec<IssuedCredential>,
    pub inputs: ClusterInputs,
    /// A document for `catalogue.yaml`.
    pub catalogue: Value,
    /// The archives of `image load`, oldest first.
    pub images: Vec<StoredFile>,
    pub volumes: Vec<StoredVolume>,
}

/// What users have put beside a Cluster in its namespace.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClusterInputs {
    /// Its pools and the like, as manifests.
    pub objects: Vec<Value>,
    /// The ConfigMaps and Secrets that those and the Cluster name.
    pub sources: Vec<(Source, SourceData)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredVolume {
    pub name: String,
    /// A disk's image, or the tar archive of a volume that is a plain folder.
    pub data: StoredFile,
}

impl ClusterContents {
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.images.iter().chain(self.volumes.iter().map(|volume| &volume.data))
    }
}
