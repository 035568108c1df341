//! What a Cluster has been through: its restores, its backups and its keys.

use kube::ResourceExt;

use crate::{
    Ancestry, BackupRef, Cluster, ClusterUid, KeyRotation, KeyStage, Leak, NamespaceRestore,
    NamespaceRestorePhase, Restore, backup_policy::folder, keys,
};

impl Cluster {
    /// The condition that says which of its backups was last verified.
    pub const BACKUP_VERIFIED: &str = "BackupVerified";

    /// A cluster that was deleted and brought back goes on in the folder that it had.
    pub fn backup_folder(&self) -> String {
        if let Some(kept) = self.ancestry().and_then(|ancestry| ancestry.backup_folder.clone()) {
            return kept;
        }
        let meta = &self.metadata;
        folder(meta.namespace.as_deref().unwrap_or_default(), self.cluster_uid().as_str())
    }

    pub fn ancestry(&self) -> Option<&Ancestry> {
        self.status.as_ref()?.ancestry.as_ref()
    }

    /// Every uid that it has had, with the present one last.
    pub fn uids(&self) -> impl Iterator<Item = &ClusterUid> {
        let earlier = self.ancestry().into_iter().flat_map(|ancestry| &ancestry.uids);
        earlier.chain([self.cluster_uid()])
    }

    pub fn is_or_was(&self, uid: &ClusterUid) -> bool {
        self.uids().any(|own| own == uid)
    }

    /// The restore that its annotation asks for, unless that has begun.
    pub fn requested_restore(&self) -> Option<Restore> {
        let asked = Restore::from_request(self.annotations().get(keys::RESTORE)?)?;
        let suits = asked.mode.makes_cluster() == self.foundation().is_none();
        (suits && asked.number.checked_sub(1) == Some(self.restore_generation())).then_some(asked)
    }

    pub fn namespace_restore(&self) -> Option<&NamespaceRestore> {
        self.status.as_ref()?.namespace_restore.as_ref()
    }

    pub fn next_namespace_restore(&self) -> u32 {
        self.namespace_restore().map_or(1, |last| last.number.saturating_add(1))
    }

    pub fn requested_namespace_restore(&self) -> Option<NamespaceRestore> {
        let asked =
            NamespaceRestore::from_request(self.annotations().get(keys::RESTORE_NAMESPACE)?)?;
        (asked.number == self.next_namespace_restore()).then_some(asked)
    }

    /// The backups that a restore, asked for or under way, has yet to read.
    pub fn backups_in_use(&self) -> Vec<BackupRef> {
        let unfinished = self.restore().filter(|restore| !restore.done).cloned();
        let whole = self.requested_restore().into_iter().chain(unfinished);
        let is_reading = |part: &&NamespaceRestore| part.phase == NamespaceRestorePhase::Restoring;
        let parts = self.namespace_restore().filter(is_reading).cloned();
        let parts = parts.into_iter().chain(self.requested_namespace_restore());
        whole
            .flat_map(|restore| [restore.source()].into_iter().chain(restore.undo))
            .chain(parts.map(|part| part.source))
            .collect()
    }

    pub fn key_rotation(&self) -> Option<&KeyRotation> {
        self.status.as_ref()?.keys.as_ref()
    }

    /// The stage that new control-plane machines get.
    pub fn key_stage(&self) -> KeyStage {
        self.key_rotation().map_or_else(KeyStage::default, |rotation| rotation.stage)
    }

    /// The value of `spec.certificates.keys` that needs no further rotation.
    pub fn answered_keys(&self) -> u32 {
        self.key_rotation().map_or(1, |rotation| rotation.requested)
    }

    pub fn leak(&self) -> Option<&Leak> {
        self.status.as_ref()?.leak.as_ref()
    }

    pub fn open_leak(&self) -> Option<&Leak> {
        self.leak().filter(|leak| !leak.closed)
    }
}
