//! What a Cluster records of its restores, and the annotations that ask for one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupRef, ClusterUid, schema};

/// The latest restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// Counts from 1.
    pub number: u32,
    pub policy: String,
    pub backup: String,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub mode: RestoreMode,
    pub done: bool,
    /// The restored etcd counts on from here, so that its revision never goes back.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub etcd_revision: u64,
    /// The backup that was taken just before. Absent if none could be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<BackupRef>,
    /// The backup's volumes have yet to be put in place.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub awaits_volumes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RestoreMode {
    #[default]
    InPlace,
    KeepVolumes,
    Revival,
    Copy,
}

impl RestoreMode {
    const ALL: [Self; 4] = [Self::InPlace, Self::KeepVolumes, Self::Revival, Self::Copy];

    fn suffix(self) -> &'static str {
        match self {
            Self::InPlace => "",
            Self::KeepVolumes => "?keep-volumes",
            Self::Revival => "?revival",
            Self::Copy => "?copy",
        }
    }

    /// A revival brings back a deleted cluster as it was, and a copy gets an identity of its own.
    /// Both begin with a new Cluster object, which has no machine.
    pub fn makes_cluster(self) -> bool {
        matches!(self, Self::Revival | Self::Copy)
    }
}

/// Splits `NUMBER:POLICY/BACKUP?OPTION`.
fn parse_request(request: &str) -> Option<(u32, BackupRef, &str)> {
    let (named, option) = request.split_once('?').unwrap_or((request, ""));
    let (number, rest) = named.split_once(':')?;
    let (policy, backup) = rest.split_once('/')?;
    let source = BackupRef { policy: policy.to_owned(), backup: backup.to_owned() };
    Some((number.parse().ok()?, source, option))
}

impl Restore {
    pub fn new(number: u32, source: BackupRef, mode: RestoreMode) -> Self {
        Self { number, policy: source.policy, backup: source.backup, mode, ..Self::default() }
    }

    /// The value of the annotation that asks for it.
    pub fn request(&self) -> String {
        format!("{}:{}/{}{}", self.number, self.policy, self.backup, self.mode.suffix())
    }

    pub fn from_request(request: &str) -> Option<Self> {
        let (number, source, option) = parse_request(request)?;
        let is_named = |mode: &RestoreMode| mode.suffix().trim_start_matches('?') == option;
        Some(Self::new(number, source, RestoreMode::ALL.into_iter().find(is_named)?))
    }

    pub fn source(&self) -> BackupRef {
        BackupRef { policy: self.policy.clone(), backup: self.backup.clone() }
    }

    /// A volume that exists is overwritten only if it has just been backed up.
    pub fn overwrites_volumes(&self) -> bool {
        self.mode == RestoreMode::InPlace && self.undo.is_some()
    }
}

/// The latest restore of one of the cluster's own namespaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceRestore {
    /// Counts from 1.
    pub number: u32,
    pub namespace: String,
    pub source: BackupRef,
    pub phase: NamespaceRestorePhase,
    /// The backup that was taken just before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<BackupRef>,
    /// What could not be restored, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NamespaceRestorePhase {
    Restoring,
    StartingPods,
    Done,
}

impl NamespaceRestore {
    pub fn new(number: u32, source: BackupRef, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        let phase = NamespaceRestorePhase::Restoring;
        Self { number, namespace, source, phase, undo: None, problems: Vec::new() }
    }

    /// The value of the annotation that asks for it.
    pub fn request(&self) -> String {
        let BackupRef { policy, backup } = &self.source;
        format!("{}:{policy}/{backup}?{}", self.number, self.namespace)
    }

    pub fn from_request(request: &str) -> Option<Self> {
        let (number, source, namespace) = parse_request(request)?;
        Self::may_name(namespace).then(|| Self::new(number, source, namespace))
    }

    /// Stopping every pod of Kubernetes' own namespaces would stop the other namespaces too.
    pub fn may_name(namespace: &str) -> bool {
        crate::validation::dns_label("", namespace, 63).is_ok()
            && !["kube-system", "kube-public", "kube-node-lease"].contains(&namespace)
    }
}

/// What a cluster that was deleted and brought back has inherited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Ancestry {
    /// The uids that it had before. Their kubeconfigs and backups are its own.
    pub uids: Vec<ClusterUid>,
    /// Absent if it came from another store, which may still write to that folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_folder: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source() -> BackupRef {
        BackupRef { policy: "away".into(), backup: "shop.1/20260101T000000.000Z.age".into() }
    }

    #[test]
    fn a_request_reads_back_as_it_was_written_and_an_unknown_option_is_none() {
        for mode in RestoreMode::ALL {
            let restore = Restore::new(3, source(), mode);
            assert_eq!(Restore::from_request(&restore.request()), Some(restore));
        }
        assert_eq!(Restore::from_request("3:away/shop.1/x.age?gently"), None);
        let part = NamespaceRestore::new(2, source(), "shop");
        assert_eq!(NamespaceRestore::from_request(&part.request()), Some(part));
        for namespace in ["", "kube-system", "../shop"] {
            let request = NamespaceRestore::new(2, source(), namespace).request();
            assert_eq!(NamespaceRestore::from_request(&request), None);
        }
    }
}
