//! What users do to lose a simulated cluster, and to get it back.

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{
    BackupRef, Cluster, Condition, DeletionMode, Kind, NamespaceRestore, Object, Restore,
    RestoreMode, keys,
};
use stockman_checker::Action;
use stockman_planner::{Verb, backups};

use crate::{Simulation, backup_storage::StoredBackup, backups::version_of, etcd_state::Etcd};

impl Simulation {
    fn annotate_cluster(&mut self, mut cluster: Cluster, key: &str, value: String) {
        cluster.annotations_mut().insert(key.to_owned(), value);
        self.write(Verb::Update, cluster.into());
    }

    /// The living cluster, and the latest backup that `restore cluster` would accept for it.
    fn restorable(&self) -> Option<(Cluster, BackupRef)> {
        let reality = self.reality();
        let cluster =
            reality.store.cluster().filter(|own| own.metadata.deletion_timestamp.is_none())?;
        let storage = reality.backups.borrow();
        let StoredBackup { cluster: former, .. } = storage.latest_good(&cluster.backup_folder())?;
        backups::check_restore(cluster, "demo", former.cluster_uid(), version_of(former)).ok()?;
        Some((cluster.clone(), storage.latest_good(&cluster.backup_folder())?.reference()))
    }

    pub(crate) fn ask_for_restore(&mut self) {
        let Some((cluster, source)) = self.restorable() else { return };
        let restore = Restore::new(cluster.restore_generation() + 1, source, RestoreMode::InPlace);
        self.annotate_cluster(cluster, keys::RESTORE, restore.request());
    }

    pub(crate) fn ask_for_namespace_restore(&mut self) {
        let Some((cluster, source)) = self.restorable() else { return };
        let restore = NamespaceRestore::new(cluster.next_namespace_restore(), source, "shop");
        self.annotate_cluster(cluster, keys::RESTORE_NAMESPACE, restore.request());
    }

    pub(crate) fn add_own_policy(&mut self) {
        let spec = json!({ "directory": "/backups", "every": "2h", "keep": 1, "keepFor": "1m" });
        self.create(Kind::BackupPolicy, json!({ "name": "own" }), spec);
    }

    /// As Kubernetes does it: some objects now and some later, in no order.
    pub(crate) fn empty_deleted_namespace(&mut self) {
        if self.reality().namespace.deleted.is_none() {
            return;
        }
        let mut objects: Vec<Object> = self.reality().store.objects.values().cloned().collect();
        objects.retain(|object| object.kind().is_namespaced());
        if objects.is_empty() {
            self.reality().namespace = Default::default();
        }
        for object in objects {
            if !self.stage.reorders || self.stage.rng.borrow_mut().bool() {
                self.show(Action::UserDeletesWorker);
                self.write(Verb::Delete, object);
            }
        }
    }

    fn delete_as(&mut self, cluster: Cluster, mode: DeletionMode) {
        self.annotate_cluster(cluster, keys::DELETION, json!(mode).as_str().unwrap().to_owned());
        self.delete_cluster();
    }

    /// As `delete --purge` does, whether or not the cluster is still there.
    pub(crate) fn purge(&mut self) {
        let cluster = self.reality().store.cluster().cloned();
        let record = self.reality().store.deleted_cluster().cloned();
        match (cluster, record) {
            (Some(cluster), _) => self.delete_as(cluster, DeletionMode::Purge),
            (None, Some(mut record)) => {
                record.spec.purge = true;
                self.write(Verb::Update, record.into());
            }
            (None, None) => {}
        }
    }

    /// As `restore cluster` does for one that is gone.
    pub(crate) fn bring_back(&mut self) {
        let mut reality = self.reality();
        let is_gone = reality.namespace.deleted.is_none()
            && reality.store.objects.keys().all(|key| !key.kind.is_namespaced());
        let record = reality.store.deleted_cluster().filter(|own| is_gone && own.is_restorable());
        let source = record.and_then(|record| record.spec.backup.clone());
        let Some(backup) = source.and_then(|own| reality.backups.borrow().open(&own).cloned())
        else {
            return;
        };
        let generation = backup.authority.map_or(1, |signing| signing.generation);
        let mut cluster =
            backups::revival_of(&backup.cluster, version_of(&backup.cluster), generation);
        let request = Restore::new(1, backup.reference(), RestoreMode::Revival).request();
        cluster.annotations_mut().insert(keys::RESTORE.to_owned(), request);
        reality.etcd = Etcd::default();
        reality.nodes.clear();
        reality.contents.volumes.clear();
        drop(reality);
        self.show(Action::UserBringsBack);
        self.write(Verb::Create, cluster.into());
    }

    /// As `why` tells the operator to, once no backup can be taken because etcd is beyond help,
    /// or was about to be replaced.
    pub(crate) fn go_on_without_last_backup(&mut self) {
        let reality = self.reality();
        let Some(cluster) = reality.store.cluster().cloned() else { return };
        let ready = cluster.status.as_ref().and_then(|own| own.conditions.get(Condition::READY));
        let has_backup = reality.backups.borrow().latest_good(&cluster.backup_folder()).is_some();
        if ready.is_some_and(|ready| ready.reason == "NoLastBackup")
            && (!reality.has_quorum() || cluster.restore().is_some_and(|own| !own.done))
        {
            drop(reality);
            self.delete_as(
                cluster,
                if has_backup { DeletionMode::LatestBackup } else { DeletionMode::Purge },
            );
        }
    }
}
