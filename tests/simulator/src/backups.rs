//! The tasks that take, keep and restore backups, answered by the simulated reality.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use stockman_api::{
    Ancestry, BackupName, BackupRef, Cluster, Digest, Fault, LatestBackup, NamespaceRestorePhase,
    Object, Restore, RiskyStep, ScopeKey, Version, agent::File,
};
use stockman_checker::{Action, Checker};
use stockman_planner::{
    Destination, Inheritance, Occasion, Safeguard, StagedBackup, Task, Verb, Verdict, Write,
    access, backups,
};

use crate::{Reality, backup_storage::StoredBackup, process::Process};

pub fn version_of(cluster: &Cluster) -> Version {
    let reached = cluster.upgrade().map(|upgrade| upgrade.reached);
    reached.unwrap_or_else(|| cluster.foundation().unwrap().version)
}

pub fn is_about_backups(task: &Task) -> bool {
    matches!(
        task,
        Task::BackUp { .. }
            | Task::ListBackups { .. }
            | Task::ListCredentials { .. }
            | Task::VerifyBackup { .. }
            | Task::ExpireBackups { .. }
            | Task::EraseBackups { .. }
            | Task::Safeguard { .. }
            | Task::FindLatestBackup { .. }
            | Task::Inherit(_)
            | Task::StageBackup(_)
            | Task::RestoreVolumes(_)
            | Task::RestoreNamespace(_)
    )
}

/// One task's hold on the world.
pub struct BackupStep<'a> {
    pub process: &'a Process,
    pub reality: &'a mut Reality,
    pub checker: &'a mut Checker,
    /// By the manager's clock.
    pub now: Timestamp,
}

impl BackupStep<'_> {
    pub fn perform(&mut self, task: Task) -> Result<(), Fault> {
        if self.reality.faults.backups_are_away {
            return Err(Fault::transient("the backups are out of reach"));
        }
        match task {
            Task::BackUp { policy, folder, fingerprint, .. } => {
                let name = self.take(&policy, &folder, None)?;
                let at = Time(Timestamp::from_second(name.taken.as_second()).unwrap());
                let latest = LatestBackup { name: name.to_string(), at, fingerprint };
                self.note(&policy, |known| {
                    known.folders.get_or_default(folder).scheduled = Some(latest)
                });
            }
            Task::Safeguard { occasion, policies, .. } => self.safeguard(occasion, &policies)?,
            Task::FindLatestBackup { .. } => {
                let folder = self.cluster()?.backup_folder();
                let latest =
                    self.reality.backups.borrow().latest_good(&folder).map(StoredBackup::reference);
                let latest = latest.ok_or_else(|| Fault::invalid("it has no backup"))?;
                self.note_safeguard(Occasion::Deletion { preliminary: true }, latest)?;
            }
            Task::ListBackups { policy } => {
                let storage = self.reality.backups.borrow();
                let folders: BTreeSet<_> = storage.all.iter().map(|own| &own.name.folder).collect();
                folders.into_iter().for_each(|folder| self.list(&policy, folder));
                self.note(&policy, |known| known.listed = Some(self.now));
            }
            Task::ListCredentials { policy, standing } => {
                self.process.shared.state.update_unscoped(|fleet| {
                    if let Some(policy) = fleet.policies.get(&policy).cloned() {
                        let listed = access::listing(&policy, &standing);
                        fleet.listed_credentials.insert(policy.metadata.uid.unwrap(), listed);
                    }
                })
            }
            Task::VerifyBackup { policy, backup } => {
                self.reality.backups.borrow_mut().steps += 1;
                let damage =
                    self.open(&BackupRef::new(&policy, &backup)).err().map(|fault| fault.message);
                let (folder, verdict) = (backup.folder.clone(), Verdict { at: self.now, damage });
                self.note(&policy, |known| {
                    known.folders.get_or_default(folder.clone()).verdicts.insert(backup, verdict);
                });
                self.list(&policy, &folder);
            }
            Task::ExpireBackups { policy, folder, backups } => {
                let in_use = backups::in_use(&self.process.shared.state.snapshot());
                self.remove(&policy, &folder, |own| {
                    backups.contains(&own.name) && !in_use.contains(&own.reference())
                });
            }
            Task::EraseBackups { policy, folder, uid } => {
                if backups::is_folder_in_use(&self.process.shared.state.snapshot(), &folder) {
                    return Err(Fault::transient("a cluster is being restored from them"));
                }
                self.process.tell(self.reality.now, || format!("  Erase backups under {policy}"));
                self.remove(&policy, &folder, |_| true);
                self.note(&policy, |known| {
                    known.folders.remove(&folder);
                    known.erased.insert((folder, uid));
                });
            }
            other => self.restore(other)?,
        }
        Ok(())
    }

    fn restore(&mut self, task: Task) -> Result<(), Fault> {
        match task {
            Task::Inherit(restore) => self.inherit(&restore)?,
            Task::StageBackup(restore) => {
                let version = version_of(&self.open(&restore.source())?.cluster);
                let snapshot = File { sha256: Digest::of(&restore.backup), size: 0 };
                let staged = StagedBackup { request: restore.request(), snapshot, version };
                self.process.update_scope(|scope| scope.staged = Some(staged));
            }
            Task::RestoreVolumes(restore) => {
                self.open(&restore.source())?;
                self.reality.show(self.checker, Action::OverwritesVolumes);
                self.process.tell(self.reality.now, || "  Restore volumes".to_owned());
                self.process.update_scope(|scope| scope.restored_volumes = Some(restore.request()));
            }
            Task::RestoreNamespace(restore) => {
                if !self.reality.cluster_runs() {
                    return Err(Fault::transient("no connection"));
                }
                let (action, told) = if restore.phase == NamespaceRestorePhase::Restoring {
                    self.open(&restore.source)?;
                    (Action::OverwritesNamespace(&restore), "Restore namespace")
                } else {
                    (Action::StartsNamespace(&restore), "Start pods in namespace")
                };
                self.reality.show(self.checker, action);
                self.process.tell(self.reality.now, || format!("  {told} {}", restore.namespace));
                self.process.update_scope(|scope| scope.restored_namespace = Some(restore));
            }
            _ => unreachable!("it is not about backups"),
        }
        Ok(())
    }

    fn cluster(&self) -> Result<Cluster, Fault> {
        self.reality.store.cluster().cloned().ok_or_else(|| Fault::transient("it is gone"))
    }

    fn open(&self, named: &BackupRef) -> Result<StoredBackup, Fault> {
        let found = self.reality.backups.borrow().open(named).cloned();
        found.ok_or_else(|| Fault::invalid("it is damaged or missing"))
    }

    fn note(&self, policy: &str, edit: impl FnOnce(&mut Destination)) {
        let state = &self.process.shared.state;
        state.update_unscoped(|fleet| {
            if let Some(policy) = fleet.policies.get(policy).cloned() {
                edit(fleet.destination_mut(&policy));
            }
        });
        state.wake_loop(&ScopeKey::Global);
    }

    fn list(&self, policy: &str, folder: &str) {
        let names = self.reality.backups.borrow().names(policy, folder);
        self.note(policy, |known| {
            // No two simulated listings overlap, so the later one counts whatever the clock says.
            let at = known.folders.get(folder).map_or(self.now, |known| known.listed.max(self.now));
            known.saw(folder, names, 0, at);
        });
    }

    fn take(
        &mut self,
        policy: &str,
        folder: &str,
        before: Option<RiskyStep>,
    ) -> Result<BackupName, Fault> {
        let (cluster, reality) = (self.cluster()?, &*self.reality);
        if cluster.backup_folder() != folder
            || cluster.metadata.deletion_timestamp.is_some() && before.is_none()
        {
            return Err(Fault::transient("it has been deleted"));
        }
        let contacts = stockman_planner::etcd_contacts(
            &self.process.shared.state.snapshot(),
            &self.process.namespace,
            self.now,
        );
        if reality.faults.cut_cluster
            || contacts.iter().all(|id| reality.member_list(&id.uid).is_none())
        {
            return Err(Fault::transient("no control-plane machine answers"));
        }
        let mut storage = reality.backups.borrow_mut();
        storage.steps += 1;
        // No two backups share a time.
        let mut name = BackupName::new(folder.to_owned(), self.now, before);
        while storage
            .all
            .iter()
            .any(|own| own.name.taken == name.taken && own.name.folder == folder)
        {
            name.taken += SignedDuration::from_millis(1);
        }
        storage.all.push(StoredBackup {
            policy: policy.to_owned(),
            name: name.clone(),
            cluster,
            pool: reality.store.pool().or(reality.last_pool.as_ref()).cloned(),
            authority: reality.authority,
            last_write: reality.etcd.last_write,
            is_damaged: reality.faults.backups_are_spoiled && before.is_none(),
        });
        drop(storage);
        self.list(policy, folder);
        let generation = self
            .process
            .shared
            .state
            .unscoped()
            .policies
            .get(policy)
            .and_then(|own| own.metadata.generation);
        self.note(policy, |known| {
            known.folders.get_or_default(folder.to_owned()).stored =
                Some((name.clone(), generation))
        });
        Ok(name)
    }

    fn safeguard(&mut self, occasion: Occasion, policies: &[String]) -> Result<(), Fault> {
        let policy = policies.first().ok_or_else(|| Fault::transient("no policy serves it yet"))?;
        let name = self.take(policy, &self.cluster()?.backup_folder(), Some(occasion.step()))?;
        self.process.tell(self.reality.now, || format!("  Back up before {:?}", occasion.step()));
        self.note_safeguard(occasion, BackupRef::new(policy, &name))
    }

    fn note_safeguard(&self, occasion: Occasion, backup: BackupRef) -> Result<(), Fault> {
        let cluster = self.cluster()?.cluster_uid().clone();
        let taken = Safeguard { cluster, backup, at: self.now, bytes: 0 };
        self.process.update_scope(|scope| _ = scope.safeguards.insert(occasion, taken));
        Ok(())
    }

    fn remove(&self, policy: &str, folder: &str, goes: impl Fn(&StoredBackup) -> bool) {
        let mut storage = self.reality.backups.borrow_mut();
        storage.steps += 1;
        storage.all.retain(|own| !(own.policy == policy && own.name.folder == folder && goes(own)));
        drop(storage);
        self.list(policy, folder);
    }

    fn inherit(&mut self, restore: &Restore) -> Result<(), Fault> {
        let (backup, uid) = (self.open(&restore.source())?, self.cluster()?.cluster_uid().clone());
        let reality = &mut *self.reality;
        (reality.credentials, reality.authority) = (vec![uid.clone()], backup.authority);
        if let Some(pool) = &backup.pool {
            let pool = stockman_api::NodePool::new(
                pool.metadata.name.as_ref().unwrap(),
                pool.spec.clone(),
            );
            let mut object = Object::from(pool);
            object.meta_mut().namespace = Some(self.process.namespace.clone());
            reality.store.write(&Write { verb: Verb::Create, object }, reality.now);
        }
        let mut status = backup.cluster.status.clone().unwrap();
        status.foundation.as_mut().unwrap().version = version_of(&backup.cluster);
        let uids = backup.cluster.uids().cloned().collect();
        let ancestry = Some(Ancestry { uids, backup_folder: Some(backup.name.folder) });
        self.process.update_scope(|scope| {
            reality.show_credentials(scope);
            scope.inheritance = Some(Box::new(Inheritance { cluster: uid, status, ancestry }));
        });
        Ok(())
    }
}
