//! All that is known of one namespace.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stockman_api::{
    AddonObject, Cluster, ClusterId, ClusterUid, ControlPlaneMachineSet, Digest, Kind, Machine,
    MachineAutoscaler, MachineHealthCheck, MachineId, MachineSet, MachineUid, NamespaceRestore,
    NodePool, Object, ObjectKey, ResourceClass, ResourceClassParameters, Source,
};

use super::{
    UpgradeSurvey,
    attempt::Attempt,
    backups::{Inheritance, Occasion, Safeguard},
    infrastructure::InfrastructureReading,
    node::Workload,
    pods::PodListing,
    shared_map::{ByCluster, ByMachine, ByName, ByUid, SharedMap},
};
use crate::{
    Contents, EtcdUpkeep, RevisionStanding, Subject, objects::Managed, scheduling::Demand,
    snapshot::readings::*,
};

/// One namespace, which holds at most one cluster.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub clusters: ByName<Cluster>,
    pub pools: ByName<NodePool>,
    pub control_planes: ByName<ControlPlaneMachineSet>,
    pub sets: ByName<MachineSet>,
    pub machines: ByName<Machine>,
    /// The names of the Machines that have an etcd member. Each agent's call asks for these, and
    /// must not search thousands of workers.
    etcd_members: BTreeSet<String>,
    /// The names of Machines that may have been created and have not been seen, each with the uid
    /// of its set.
    unseen_machines: BTreeMap<String, String>,
    pub checks: ByName<MachineHealthCheck>,
    pub autoscalers: ByName<MachineAutoscaler>,
    pub classes: ByName<ResourceClass>,
    pub class_parameters: ByName<ResourceClassParameters>,
    /// Present while something autoscales, and the cluster has been listed in full.
    pub demand: Option<Demand>,
    /// Present while the cluster is in sight, once it has been listed in full.
    pub contents: Option<Contents>,
    /// The ConfigMaps and Secrets that have been looked for, with `None` for one that does not
    /// exist.
    pub sources: BTreeMap<Source, Option<SourceOutline>>,
    pub addon_reports: ByName<AddonReport>,
    pub addon_surveys: ByName<AddonSurvey>,
    /// Objects that [`crate::Task::DiscardAddonObject`] has deleted, while the status lists them.
    pub discarded: BTreeSet<AddonObject>,
    pub revisions: RevisionStanding,
    pub etcd_upkeep: EtcdUpkeep,
    /// By the uid of its ResourceClass: the source with which [`crate::Task::Keep`] last worked, and when.
    pub kept: ByUid<(Digest, Timestamp)>,
    /// Stored objects that did not parse. They are in none of the maps above.
    pub unreadable: BTreeMap<ObjectKey, Unreadable>,
    /// The uids of the Clusters whose credentials are stored.
    pub credentials: BTreeSet<ClusterUid>,
    /// By cluster and Site. In the global scope, those of Clusters that are gone.
    pub infrastructure: BTreeMap<(ClusterId, String), InfrastructureReading>,
    pub workload: Workload,
    /// Since when the cluster has been in sight without a break.
    pub seen_since: Timestamp,
    pub addons: Option<Addons>,
    pub authorities: ByCluster<Signing>,
    pub rewritten_secrets: Option<Rewrite>,
    /// The digest with which [`crate::Task::PruneIssuers`] last worked.
    pub pruned_issuers: Option<Digest>,
    /// Absent from the moment a change of members is tried, until they have been read again.
    pub member_list: Option<MemberListReading>,
    pub upgrade_survey: Option<UpgradeSurvey>,
    pub staged: Option<StagedBackup>,
    pub safeguards: BTreeMap<Occasion, Safeguard>,
    pub inheritance: Option<Box<Inheritance>>,
    /// The request of the restore whose volumes are in place.
    pub restored_volumes: Option<String>,
    /// The phase that [`crate::Task::RestoreNamespace`] last finished, with its problems.
    pub restored_namespace: Option<NamespaceRestore>,
    /// The Machines whose instances this manager has stopped, in order to keep their disks.
    pub stopped: BTreeSet<MachineUid>,
    /// By Machine: whether its outside remediation request was last created or deleted.
    pub remediations: ByMachine<bool>,
    pub agents: ByMachine<Heard>,
    /// By Machine, for those that are about to be repaired.
    pub node_readings: ByMachine<NodeReading>,
    /// By Machine, for those whose agent is slow to take up a revision.
    pub agent_logs: ByMachine<AgentLogReading>,
    /// The pods on each draining Machine.
    pub pods: ByMachine<PodListing>,
    pub attempts: SharedMap<Subject, Attempt>,
    /// By the words that complete "cannot …". Only `why` reads them, and only recent ones.
    pub setbacks: ByName<Setback>,
}

impl Scope {
    /// `what` completes "cannot …".
    pub fn note_setback(&mut self, what: impl Into<String>, cause: &impl ToString, at: Timestamp) {
        self.setbacks.retain(|_, old| at.duration_since(old.at).abs() < Setback::RECENT);
        self.setbacks.insert(what.into(), Setback { cause: cause.to_string(), at });
    }

    /// The namespace's one Cluster. Should there be several, the first keeps its place.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.clusters.values().min_by_key(|cluster| {
            (cluster.foundation().is_none(), &cluster.metadata.creation_timestamp)
        })
    }

    /// The authorities that sign for that Cluster.
    pub fn authority(&self) -> Option<Signing> {
        self.authorities.get(self.cluster()?.cluster_uid()).copied()
    }

    /// The ConfigMaps and Secrets that its settings name.
    pub fn wanted_sources(&self) -> BTreeSet<Source> {
        let of_pools =
            self.pools.values().flat_map(|pool| pool.spec.node.proxy_and_registries.secrets());
        let addons = self.cluster().into_iter().flat_map(|cluster| &cluster.spec.addons);
        of_pools
            .cloned()
            .map(Source::Secret)
            .chain(addons.flat_map(|addon| addon.sources()))
            .collect()
    }

    /// Notes a creation to which the store did not reply with the Machine.
    pub fn may_have_created(&mut self, machine: &Machine) {
        let sets = self.sets.values().map(Managed::uid_str);
        let sets: BTreeSet<_> =
            sets.chain(self.control_planes.values().map(Managed::uid_str)).collect();
        self.unseen_machines.retain(|_, set| sets.contains(set.as_str()));
        if let Some(set) = machine.controller_uid() {
            self.unseen_machines.insert(machine.id().name, set.to_owned());
        }
    }

    /// A set tries these names first. With any other, it could get a Machine too many. Those with an
    /// earlier `prefix` are left out, since the store may have refused them for it.
    pub(crate) fn unseen_machines(&self, set: &impl Managed, prefix: &str) -> BTreeSet<String> {
        let is_its = |name: &String, owner: &String| {
            owner == set.uid_str() && name.starts_with(&format!("{prefix}-"))
        };
        let own = self.unseen_machines.iter().filter(|(name, owner)| is_its(name, owner));
        own.map(|(name, _)| name.clone()).collect()
    }

    pub fn is_unreadable(&self, kind: Kind, name: Option<&str>) -> bool {
        self.unreadable.keys().any(|key| key.kind == kind && Some(key.name.as_str()) == name)
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty()
            && self.pools.is_empty()
            && self.control_planes.is_empty()
            && self.sets.is_empty()
            && self.checks.is_empty()
            && self.autoscalers.is_empty()
            && self.classes.is_empty()
            && self.class_parameters.is_empty()
            && self.machines.is_empty()
            && self.unreadable.is_empty()
            && self.credentials.is_empty()
            && self.attempts.values().all(|attempt| !attempt.running)
    }

    /// Once it has been restored, a staged snapshot is only a plain copy of the cluster's data.
    pub fn needs_staged_backup(&self) -> bool {
        let Some(staged) = &self.staged else { return false };
        let Some(cluster) = self.cluster() else { return false };
        let unfinished = cluster.restore().filter(|restore| !restore.done).cloned();
        let mut restores = unfinished.into_iter().chain(cluster.requested_restore());
        restores.any(|restore| restore.request() == staged.request)
    }

    /// Returns `None` if the Machine of that name is a later one.
    pub fn machine(&self, id: &MachineId) -> Option<&Machine> {
        let machine = self.machines.get(&id.name)?;
        (*machine.machine_uid() == id.uid).then_some(machine)
    }

    pub fn etcd_members(&self) -> impl Iterator<Item = &Machine> {
        self.etcd_members.iter().filter_map(|name| self.machines.get(name))
    }

    /// An object that has no namespace is not stored here.
    pub fn insert(&mut self, object: Object) {
        let key = object.key();
        self.unreadable.remove(&key);
        let name = key.name;
        match object {
            Object::Site(site) => {
                let owners = site.status.unwrap_or_default().infrastructure_owners;
                self.infrastructure.retain(|(owner, at), _| *at != name || owners.contains(owner));
            }
            Object::BackupPolicy(_)
            | Object::Tenant(_)
            | Object::ClusterTemplate(_)
            | Object::IssuedCredential(_)
            | Object::DeletedCluster(_) => {}
            Object::Cluster(cluster) => self.clusters.insert(name, *cluster),
            Object::NodePool(pool) => self.pools.insert(name, *pool),
            Object::ControlPlaneMachineSet(set) => self.control_planes.insert(name, *set),
            Object::MachineSet(set) => self.sets.insert(name, *set),
            Object::Machine(machine) => {
                if machine.etcd_membership().is_some() {
                    self.etcd_members.insert(name.clone());
                } else {
                    self.etcd_members.remove(&name);
                }
                self.unseen_machines.remove(&name);
                self.machines.insert(name, *machine);
            }
            Object::MachineHealthCheck(check) => self.checks.insert(name, *check),
            Object::MachineAutoscaler(autoscaler) => self.autoscalers.insert(name, *autoscaler),
            Object::ResourceClass(class) => self.classes.insert(name, *class),
            Object::ResourceClassParameters(parameters) => {
                self.class_parameters.insert(name, *parameters);
            }
        }
    }

    /// Removes an object with all that was known about it. For a Machine, returns its uid.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<MachineUid> {
        let name = &key.name;
        self.unreadable.remove(key);
        match key.kind {
            Kind::Site
            | Kind::BackupPolicy
            | Kind::Tenant
            | Kind::ClusterTemplate
            | Kind::IssuedCredential
            | Kind::DeletedCluster => {}
            Kind::Cluster => {
                self.clusters.remove(name);
                self.infrastructure.retain(|(owner, _), _| owner.name != *name);
                self.addon_reports.clear();
                self.addon_surveys.clear();
                self.revisions = RevisionStanding::default();
                self.member_list = None;
                self.upgrade_survey = None;
                self.staged = None;
                self.safeguards.clear();
                self.inheritance = None;
                self.restored_volumes = None;
                self.restored_namespace = None;
                // The next Cluster of this namespace counts its restores from the start.
                self.addons = None;
                self.rewritten_secrets = None;
            }
            Kind::NodePool => drop(self.pools.remove(name)),
            Kind::ControlPlaneMachineSet => drop(self.control_planes.remove(name)),
            Kind::MachineSet => drop(self.sets.remove(name)),
            Kind::MachineHealthCheck => drop(self.checks.remove(name)),
            Kind::MachineAutoscaler => drop(self.autoscalers.remove(name)),
            Kind::ResourceClassParameters => drop(self.class_parameters.remove(name)),
            Kind::ResourceClass => {
                let class = self.classes.remove(name)?;
                self.kept.remove(class.metadata.uid.as_ref()?);
            }
            Kind::Machine => {
                self.etcd_members.remove(name);
                let uid = self.machines.remove(name)?.machine_uid().clone();
                self.agents.remove(&uid);
                self.stopped.remove(&uid);
                self.agent_logs.remove(&uid);
                self.pods.remove(&uid);
                self.node_readings.remove(&uid);
                self.remediations.remove(&uid);
                return Some(uid);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{control_plane, worker};

    #[test]
    fn the_etcd_members_follow_the_machines() {
        let names = |scope: &Scope| Vec::from_iter(scope.etcd_members().map(Machine::name_any));
        let mut scope = Scope::default();
        for name in ["a", "b", "c"] {
            scope.insert(control_plane(name, 2, json!({ "status": null })).into());
        }
        scope.insert(worker("w", 3, json!({})).into());
        assert!(names(&scope).is_empty());

        let resolved = ["a", "b", "c"].map(|name| Object::from(control_plane(name, 2, json!({}))));
        resolved.iter().for_each(|machine| scope.insert(machine.clone()));
        assert_eq!(names(&scope), ["a", "b", "c"]);

        scope.remove(&resolved[0].key());
        scope.insert(worker("b", 3, json!({})).into());
        assert_eq!(names(&scope), ["c"]);
    }
}
