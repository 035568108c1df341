//! A deletion, an upgrade, a rotation and a restore can each be undone, and a good backup stays.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{BackupRef, Cluster, NamespaceRestore, RiskyStep};

use crate::{
    Backup, Facts, Server,
    trace::is_leaving,
    violation::{Verdict, require},
};

/// A week, less what the manager's clock may be off by.
const UNDO_PERIOD: SignedDuration = SignedDuration::from_hours(7 * 24 - 2);

#[derive(Default)]
pub struct Recovery {
    /// Since when a last backup has been owed, and the last write that it has to hold.
    owed: Option<(Timestamp, u64)>,
    /// The policies under which the living cluster has had a good backup.
    had_good: BTreeSet<String>,
    /// The restores of namespaces whose pods have been let start.
    started: BTreeSet<String>,
}

fn find(facts: &Facts<'_>, named: Option<&BackupRef>) -> Option<Backup> {
    let is_it = |own: &Backup| Some(&BackupRef::new(&own.policy, &own.name)) == named;
    (facts.backups)().into_iter().find(|own| is_it(own) && !own.is_damaged)
}

fn has_backup_before(facts: &Facts<'_>, step: RiskyStep) -> bool {
    (facts.backups)().iter().any(|own| own.name.before == Some(step))
}

impl Recovery {
    pub fn look(&mut self, facts: &Facts<'_>) -> Verdict {
        let record = facts.deleted_cluster();
        let Some(cluster) = facts.cluster() else {
            self.had_good.clear();
            self.owed.take_if(|(since, _)| {
                facts.now > *since + UNDO_PERIOD || record.is_some_and(|own| own.spec.purge)
            });
            let last = find(facts, record.and_then(|record| record.spec.backup.as_ref()));
            return require(
                self.owed.is_none_or(|(_, write)| last.is_some_and(|own| own.last_write == write)),
                12,
                || "the deleted cluster has no backup with all of its writes".to_owned(),
            );
        };
        if is_leaving(cluster) {
            if cluster.annotations().contains_key("stockman.dev/deletion") {
                self.owed = None;
            } else if cluster.is_initialized() {
                self.owed = Some((facts.now, facts.etcd.last_write));
            }
            return Ok(());
        }
        // One that has been brought back owes nothing more once it has served.
        self.owed.take_if(|_| cluster.is_initialized());
        let good = (facts.backups)().into_iter().filter(|own| !own.is_damaged);
        let before = std::mem::replace(&mut self.had_good, good.map(|own| own.policy).collect());
        require(!cluster.is_founded() || before.is_subset(&self.had_good), 12, || {
            "the last good backup was removed".to_owned()
        })
    }

    pub fn overwrites_namespace(&self, facts: &Facts<'_>, restore: &NamespaceRestore) -> Verdict {
        require(find(facts, restore.undo.as_ref()).is_some(), 12, || {
            "a namespace was overwritten with no backup of it".to_owned()
        })?;
        require(!self.started.contains(&restore.request()), 12, || {
            "a namespace was overwritten again after its pods had started".to_owned()
        })
    }

    pub fn starts_namespace(&mut self, restore: &NamespaceRestore) {
        self.started.insert(restore.request());
    }

    pub fn brings_back(&mut self) {
        self.started.clear();
    }
}

pub fn deletes_instance(facts: &Facts<'_>, server: &Server<'_>) -> Verdict {
    let is_replaced = facts.machine_of(server).is_some_and(|own| facts.is_superseded(own));
    let undo = facts.living_cluster().and_then(|own| own.restore()?.undo.as_ref());
    require(!(is_replaced && server.votes) || find(facts, undo).is_some(), 12, || {
        format!("a restore deleted {} with no backup of its etcd", server.instance.provider_id)
    })
}

pub fn overwrites_volumes(facts: &Facts<'_>) -> Verdict {
    let serves = |server: &Server<'_>| server.serves_the_api && facts.machine_of(server).is_some();
    require(!facts.servers.iter().any(serves), 12, || {
        "volumes were overwritten while pods could be started on them".to_owned()
    })
}

pub fn begins_upgrade(facts: &Facts<'_>, written: &Cluster) -> Verdict {
    let begins = written.upgrade().is_some()
        && facts.living_cluster().is_some_and(|own| own.is_founded() && own.upgrade().is_none());
    require(!begins || has_backup_before(facts, RiskyStep::Upgrade), 12, || {
        "an upgrade began with no backup".to_owned()
    })
}

/// After a leak it goes on even with none.
pub fn rotates(facts: &Facts<'_>) -> Verdict {
    let may_go_without = facts.living_cluster().is_none_or(|own| own.leak().is_some());
    require(may_go_without || has_backup_before(facts, RiskyStep::Rotation), 12, || {
        "a rotation began with no backup".to_owned()
    })
}
