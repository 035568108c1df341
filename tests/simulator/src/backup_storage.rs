//! The simulated destinations of every BackupPolicy, which all clusters of a fleet share.

use stockman_api::{BackupName, BackupRef, Cluster, NodePool};
use stockman_planner::Signing;

#[derive(Default)]
pub struct BackupStorage {
    /// Oldest first.
    pub all: Vec<StoredBackup>,
    /// Counts the backups that have been taken, verified or removed.
    pub steps: u64,
}

#[derive(Clone)]
pub struct StoredBackup {
    pub policy: String,
    pub name: BackupName,
    pub cluster: Cluster,
    pub pool: Option<NodePool>,
    pub authority: Option<Signing>,
    pub last_write: u64,
    pub is_damaged: bool,
}

impl StoredBackup {
    pub fn reference(&self) -> BackupRef {
        BackupRef::new(&self.policy, &self.name)
    }
}

impl BackupStorage {
    /// Returns `None` if it is missing or damaged.
    pub fn open(&self, named: &BackupRef) -> Option<&StoredBackup> {
        self.all.iter().find(|backup| backup.reference() == *named && !backup.is_damaged)
    }

    pub fn latest_good(&self, folder: &str) -> Option<&StoredBackup> {
        self.all.iter().rfind(|backup| backup.name.folder == folder && !backup.is_damaged)
    }

    pub fn names(&self, policy: &str, folder: &str) -> Vec<BackupName> {
        let is_there = |own: &&StoredBackup| own.policy == policy && own.name.folder == folder;
        let mut names: Vec<_> =
            self.all.iter().filter(is_there).map(|own| own.name.clone()).collect();
        names.sort();
        names
    }
}
