//! A backup that is open for reading. None of its folder is removed meanwhile.

use std::sync::Arc;

use stockman_api::{BackupName, BackupPolicy, BackupRef, Digest, Fault, Version};
use stockman_backups::{ClusterContents, ClusterData, Layout, Opened, Origin, StoredVolume};
use stockman_providers::{IfMounted, VolumeCopy, VolumeStore};
use tokio::sync::OwnedRwLockReadGuard;

use super::destinations::{self, backup_fault};
use crate::context::Context;

pub struct Source {
    pub policy: BackupPolicy,
    pub name: BackupName,
    pub data: ClusterData,
    pub opened: Opened,
    _reading: OwnedRwLockReadGuard<()>,
}

/// The outer error is of the policy, and the inner one of the backup.
pub async fn try_open(
    context: &Context,
    named: &BackupRef,
) -> Result<stockman_backups::Result<Source>, Fault> {
    let name: BackupName =
        named.backup.parse().map_err(|error| Fault::invalid(format!("{error}")))?;
    let policy = destinations::policy(context, &named.policy)?;
    let data = destinations::data(context, &policy, &name.folder).await?;
    let reading = context.backup_turns.folder(&policy, &name.folder).read().await;
    let opened = data.repository.open(&name, &data.key, &context.settings.scratch).await;
    Ok(opened.map(|opened| Source { policy, name, data, opened, _reading: reading }))
}

pub async fn open(context: &Context, named: &BackupRef) -> Result<Source, Fault> {
    try_open(context, named).await?.map_err(|error| naming(&named.backup, backup_fault(error)))
}

fn naming(backup: &str, fault: Fault) -> Fault {
    Fault::new(fault.kind, format!("{backup}: {fault}"))
}

impl Source {
    pub fn naming(&self, fault: Fault) -> Fault {
        naming(&self.name.to_string(), fault)
    }

    pub fn version(&self) -> Result<Version, Fault> {
        match &self.opened.origin {
            Origin::Cluster { version, .. } => Ok(*version),
            Origin::Store { .. } => Err(self.naming(Fault::invalid("it is a backup of the store"))),
        }
    }

    pub fn whole(&self) -> Result<&ClusterContents, Fault> {
        self.version()?;
        let cause = "it holds only etcd's data, so it can be restored only into its own cluster, while that exists";
        self.opened.contents.as_ref().ok_or_else(|| self.naming(Fault::invalid(cause)))
    }

    pub fn volumes(&self) -> &[StoredVolume] {
        self.opened.contents.as_ref().map_or(&[], |contents| &contents.volumes)
    }

    pub async fn read_data(&self) -> stockman_backups::Result<()> {
        for file in self.opened.contents.iter().flat_map(ClusterContents::files) {
            self.data.read(file, None).await?;
        }
        Ok(())
    }

    pub async fn ensure_data_is_whole(&self) -> Result<(), Fault> {
        self.read_data().await.map_err(|error| self.naming(backup_fault(error)))
    }

    /// For a person who asks. The step that they then confirm need not read it all again.
    pub async fn check_data(&self, context: &Context) -> Result<(), Fault> {
        self.ensure_data_is_whole().await?;
        context.backup_turns.note_checked(&self.policy, &self.name.to_string());
        Ok(())
    }

    pub async fn check_data_unless_just_done(&self, context: &Context) -> Result<(), Fault> {
        if context.backup_turns.take_check(&self.policy, &self.name.to_string()) {
            return Ok(());
        }
        self.ensure_data_is_whole().await
    }

    /// Those that exist are replaced one at a time, so only the largest of them needs room.
    pub async fn ensure_room(
        &self,
        store: &dyn VolumeStore,
        present: &[String],
    ) -> Result<(), Fault> {
        let (replaced, added): (Vec<_>, Vec<_>) =
            self.volumes().iter().partition(|volume| present.contains(&volume.name));
        let largest = replaced.iter().map(|volume| volume.data.bytes).max().unwrap_or(0);
        let needed =
            added.iter().fold(largest, |sum, volume| sum.saturating_add(volume.data.bytes));
        if needed == 0 { Ok(()) } else { store.ensure_room(needed).await }
    }

    /// Makes the backup's volume the cluster's volume of the name `into`.
    pub async fn put_volume(
        &self,
        store: &Arc<dyn VolumeStore>,
        namespace: &str,
        volume: &StoredVolume,
        into: &str,
        if_mounted: IfMounted,
    ) -> Result<(), Fault> {
        let put = async {
            let file = store.draft(volume.data.bytes).await?;
            self.data.read(&volume.data, Some(&file)).await.map_err(backup_fault)?;
            let is_disk_image = volume.data.layout == Layout::Blocks;
            store.put(namespace, into, VolumeCopy { file, is_disk_image }, if_mounted).await
        };
        put.await
            .map_err(|fault| Fault::new(fault.kind, format!("volume {}: {fault}", volume.name)))
    }
}

/// The checksums of the keys that a new control-plane machine gets, with the one in use first.
pub fn encryption_keys(context: &Context, namespace: &str) -> Result<Vec<Digest>, Fault> {
    let stage = context.cluster(namespace)?.key_stage();
    let keys =
        context.cluster_credentials(namespace)?.api_server_keys(stage).map_err(Fault::transient)?;
    let others = keys.decrypting_keys.into_iter().map(|(_, key)| key);
    Ok([keys.encryption_key].into_iter().chain(others).map(|key| Digest::of(key.0)).collect())
}
