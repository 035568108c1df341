//! What this manager has found out about backups. A new one has to look again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stockman_api::{
    Ancestry, BackupName, BackupRef, ClusterStatus, ClusterUid, Digest, LatestBackup, RiskyStep,
    Version,
};

use super::shared_map::ByName;

/// One policy's destination.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    /// From [`stockman_api::BackupPolicy::destination`]. Nothing here holds for another.
    pub id: Option<Digest>,
    /// When all of it was last listed.
    pub listed: Option<Timestamp>,
    pub is_off_disk: bool,
    /// How much the home's own folder may hold at present.
    pub room_bytes: Option<u64>,
    pub folders: ByName<Folder>,
    /// The folders that have been erased, each with the latest uid of its cluster.
    pub erased: BTreeSet<(String, ClusterUid)>,
}

/// The backups of one cluster, or of one store.
#[derive(Clone, Debug, Default)]
pub struct Folder {
    pub listed: Timestamp,
    /// Oldest first.
    pub backups: Vec<BackupName>,
    pub bytes: u64,
    pub scheduled: Option<LatestBackup>,
    /// The latest that this manager has stored, and the policy's generation at that time.
    pub stored: Option<(BackupName, Option<i64>)>,
    pub verdicts: BTreeMap<BackupName, Verdict>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub at: Timestamp,
    /// What is wrong with the backup, if anything.
    pub damage: Option<String>,
}

impl Destination {
    /// Takes in a listing of one folder that began at `at`, unless a later one is known.
    pub fn saw(&mut self, folder: &str, backups: Vec<BackupName>, bytes: u64, at: Timestamp) {
        let known = self.folders.get_or_default(folder.to_owned());
        if known.listed <= at {
            known.verdicts.retain(|backup, _| backups.contains(backup));
            (known.listed, known.backups, known.bytes) = (at, backups, bytes);
        }
        if known.backups.is_empty() && known.bytes == 0 && known.scheduled.is_none() {
            self.folders.remove(folder);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.folders.values().map(|folder| folder.bytes).sum()
    }
}

/// The step that a backup is taken ahead of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    Upgrade(Version),
    /// These two hold the generation that is to come.
    Authorities(u32),
    Keys(u32),
    Leak(String),
    /// These two hold the request.
    Restore(String),
    NamespaceRestore(String),
    /// The first backup of a deletion is taken while the workers still run.
    Deletion {
        preliminary: bool,
    },
}

impl Occasion {
    pub fn step(&self) -> RiskyStep {
        match self {
            Self::Upgrade(_) => RiskyStep::Upgrade,
            Self::Authorities(_) | Self::Keys(_) | Self::Leak(_) => RiskyStep::Rotation,
            Self::Restore(_) | Self::NamespaceRestore(_) => RiskyStep::Restore,
            Self::Deletion { .. } => RiskyStep::Deletion,
        }
    }
}

/// A backup that has been taken for an [`Occasion`].
#[derive(Clone, Debug)]
pub struct Safeguard {
    pub cluster: ClusterUid,
    pub backup: BackupRef,
    /// When it was stored in full.
    pub at: Timestamp,
    /// The size of its whole folder.
    pub bytes: u64,
}

/// What a new Cluster gets from a backup. Its keys, images and pools are in place by now.
#[derive(Clone, Debug)]
pub struct Inheritance {
    pub cluster: ClusterUid,
    pub status: ClusterStatus,
    /// `None` for a copy.
    pub ancestry: Option<Ancestry>,
}

/// What sets a Namespace of the store apart from a plain one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NamespaceState {
    pub is_protected: bool,
    pub deleted: Option<Timestamp>,
}
