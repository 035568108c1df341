//! What the controllers are asked ahead of a restore, and what they answer.

use serde::{Deserialize, Serialize};
use stockman_api::{BackupRef, Cluster, NodePool};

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

#[derive(Clone, Copy, PartialEq)]
pub enum RestoreKind {
    InPlace,
    KeepVolumes,
    OneNamespace,
    Revival,
    Copy,
}

fn words(fate: VolumeFate, kind: RestoreKind) -> &'static str {
    match (fate, kind) {
        (VolumeFate::Replaced, RestoreKind::KeepVolumes) => "keeps its present data",
        (VolumeFate::Replaced, _) => "goes back to the backup's data",
        (VolumeFate::BroughtBack, _) => "comes back with the backup's data",
        (VolumeFate::NotInBackup, _) => "is NOT in the backup, and keeps its present data",
        (VolumeFate::Lost, _) => "is NOT in the backup, and its data is gone",
        (VolumeFate::NotProvided, RestoreKind::Copy) => {
            "is NOT in the backup, since Stockman does not provide it; its claim gets an empty one"
        }
        (VolumeFate::NotProvided, _) => {
            "is NOT in the backup, since Stockman does not provide it; its data is as it is now, or gone"
        }
        (VolumeFate::Newer, RestoreKind::InPlace) => {
            "is newer than the backup, and the cluster loses it"
        }
        (VolumeFate::Newer, RestoreKind::OneNamespace) => {
            "is newer than the backup, and its data is left as it is"
        }
        (VolumeFate::Newer, _) => {
            "is newer than the backup; its data stays, and the cluster forgets it"
        }
    }
}

impl VolumeNote {
    pub fn in_words(&self, kind: RestoreKind) -> String {
        let claim =
            self.claim.as_ref().map(|claim| format!(" of claim {claim}")).unwrap_or_default();
        format!("Volume {}{claim} {}.", self.volume, words(self.fate, kind))
    }
}
