//! Keeps the state true to the store, whichever of a watch and a write's reply arrives first.

use std::sync::atomic::Ordering;

use stockman_api::{Kind, MachineUid, Object, ObjectKey, ScopeKey};
use stockman_planner::{Scope, Snapshot, Unreadable};

use crate::{cluster::ClusterState, state::State};

impl State {
    /// Takes in a watch's event. `parse` is called only if the object is news, and under no lock.
    pub fn saw(
        &self,
        key: &ObjectKey,
        version: u64,
        parse: impl FnOnce() -> Result<Object, Unreadable>,
    ) {
        let is_news = |cluster: &mut ClusterState| {
            cluster.versions.get(key).is_none_or(|held| *held < version)
        };
        // Most events are of the manager's own writes, whose replies it has read already.
        let parsed = self.with_scope(&key.scope, is_news).unwrap_or(true).then(parse);
        let mut removed_machine = None;
        let concerns_agents = self.edit_object(key, |cluster, unscoped| {
            self.advance_watch(key.kind, version);
            if let Some(parsed) = parsed.filter(|_| is_news(cluster)) {
                cluster.versions.insert(key.clone(), version);
                match parsed {
                    Ok(object) => insert(cluster, unscoped, object),
                    // What it said before is no guide to what it says now.
                    Err(unreadable) => {
                        removed_machine = remove(cluster, unscoped, key);
                        cluster.scope_mut().unreadable.insert(key.clone(), unreadable);
                    }
                }
            }
            concerns_agents(&cluster.scope, key)
        });
        self.announce(key, concerns_agents, removed_machine);
    }

    /// `version` is `None` for an object that a fresh listing lacks.
    pub fn saw_gone(&self, key: &ObjectKey, version: Option<u64>) {
        let mut removed_machine = None;
        let concerns_agents = self.edit_object(key, |cluster, unscoped| {
            self.advance_watch(key.kind, version.unwrap_or(0));
            let concerns_agents = concerns_agents(&cluster.scope, key);
            // A later object of the same name may have come by a write's reply.
            let is_the_same = |held: &u64| version.is_none_or(|version| *held <= version);
            if cluster.versions.get(key).is_some_and(is_the_same) {
                cluster.versions.remove(key);
                removed_machine = remove(cluster, unscoped, key);
            }
            concerns_agents
        });
        self.announce(key, concerns_agents, removed_machine);
    }

    /// Takes in the reply to a write, unless the watch has got there first. So no pass works from
    /// a cache that is older than the last pass's writes. The watch's event does the waking.
    pub fn wrote(&self, object: Object) {
        let key = object.key();
        let version = object.meta().resource_version.as_ref().and_then(|text| text.parse().ok());
        let version: u64 = version.unwrap_or(0);
        self.edit_object(&key, |cluster, unscoped| {
            let held = cluster.versions.get(&key).copied();
            let watched = self.watched.get(&key.kind).map_or(0, |at| at.load(Ordering::SeqCst));
            // The write that ends an object leaves its version as it was.
            let has_ended = object.meta().deletion_timestamp.is_some() && held == Some(version);
            if has_ended || version > watched.max(held.unwrap_or(0)) {
                cluster.versions.insert(key.clone(), version);
                insert(cluster, unscoped, object);
            }
        });
    }

    /// Every object of that kind that is held, whether or not it can be read.
    pub fn keys(&self, kind: Kind) -> Vec<ObjectKey> {
        let mut keys = Vec::new();
        for cell in self.fleet.read().cells() {
            keys.extend(cell.state.lock().versions.keys().filter(|key| key.kind == kind).cloned());
        }
        keys
    }

    /// It has to be called under the lock of the object that the event is about. Otherwise a reply
    /// could be dropped as old while the event that overtook it is not in the state yet.
    fn advance_watch(&self, kind: Kind, version: u64) {
        if let Some(watched) = self.watched.get(&kind) {
            watched.fetch_max(version, Ordering::SeqCst);
        }
    }

    /// An object that has no namespace is changed in two places at once.
    fn edit_object<T>(
        &self,
        key: &ObjectKey,
        edit: impl FnOnce(&mut ClusterState, Option<&mut Snapshot>) -> T,
    ) -> T {
        if let Some(namespace) = key.scope.namespace().filter(|_| key.kind.is_namespaced()) {
            return self.with_new_or_known_cluster(namespace, |cluster| edit(cluster, None));
        }
        let fleet = &mut *self.fleet.write();
        edit(fleet.global.state.get_mut(), Some(&mut fleet.unscoped))
    }

    /// Wakes only the clusters that have a revision to take, since a rollout writes its status often.
    fn wake_followers(&self, template: &str) {
        let snapshot = self.snapshot();
        let status = snapshot.templates.get(template).and_then(|own| own.status.as_ref());
        for (cluster, _) in snapshot.followers(template) {
            let Some(namespace) = &cluster.metadata.namespace else { continue };
            let has_joined = cluster.followed_template().is_some_and(|own| own.name == template);
            if !has_joined || status.is_some_and(|status| status.admitted.contains(namespace)) {
                self.wake_planner(namespace);
            }
        }
    }

    fn announce(
        &self,
        key: &ObjectKey,
        concerns_agents: bool,
        removed_machine: Option<MachineUid>,
    ) {
        if let Some(uid) = removed_machine {
            self.update_unscoped(|fleet| fleet.forget_absence(&uid));
        }
        if key.kind == Kind::Site {
            self.sites_changed.send_replace(());
            return self.wake_all();
        }
        if key.kind == Kind::IssuedCredential {
            self.issued_changed.send_replace(());
        }
        // A cluster's backups and kubeconfigs are planned there.
        if key.kind == Kind::Cluster {
            self.wake_loop(&ScopeKey::Global);
        }
        if key.kind == Kind::ClusterTemplate {
            self.wake_followers(&key.name);
        }
        if key.kind == Kind::DeletedCluster
            && let Some((namespace, _)) = key.name.split_once('.')
        {
            self.wake_planner(namespace);
        }
        self.wake_loop(&key.scope);
        let Some(namespace) = key.scope.namespace() else { return };
        if concerns_agents {
            self.wake_agents(namespace);
        }
        if key.kind == Kind::Machine {
            self.wake_agent(namespace, &key.name);
        }
    }
}

fn insert(cluster: &mut ClusterState, unscoped: Option<&mut Snapshot>, object: Object) {
    if let Some(unscoped) = unscoped {
        unscoped.insert_unscoped(&object);
    }
    cluster.scope_mut().insert(object);
}

/// For a Machine, returns its uid.
fn remove(
    cluster: &mut ClusterState,
    unscoped: Option<&mut Snapshot>,
    key: &ObjectKey,
) -> Option<MachineUid> {
    if let Some(unscoped) = unscoped {
        unscoped.remove_unscoped(key);
    }
    cluster.scope_mut().remove(key)
}

/// Returns true if any node configuration of the cluster may rest on the object. A simulated Machine
/// sends no packets, so it is in no other machine's firewall.
fn concerns_agents(scope: &Scope, key: &ObjectKey) -> bool {
    if key.kind != Kind::Machine {
        return matches!(key.kind, Kind::Cluster | Kind::NodePool | Kind::ResourceClass);
    }
    let resolved_spec = scope.machines.get(&key.name).and_then(|machine| machine.resolved_spec());
    resolved_spec.is_some_and(|resolved_spec| !resolved_spec.simulated)
}
