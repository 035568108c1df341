//! Instances that carry this store's tags, but whose Machine is gone.
//!
//! One is swept only when it is known to hold no data. Any other is kept until a person names it.

use std::collections::BTreeSet;

use kube::ResourceExt;
use stockman_api::{Instance, Kind, Site, keys};

use crate::{Scope, Snapshot, Task, Waiting, Workload, local_volumes::LocalVolumes, pass::Pass};

pub fn plan(pass: &mut Pass<'_>) {
    let snapshot = pass.snapshot;
    for site in snapshot.sites.values() {
        for instance in orphans(snapshot, &site.name_any()) {
            if reason_to_keep(snapshot, site, instance).is_none() {
                pass.start(Task::SweepInstance {
                    site: site.name_any(),
                    instance: instance.clone(),
                });
            }
        }
    }
}

/// The first of a Site's instances that waits for a person.
pub fn kept(pass: &Pass<'_>, site: &str) -> Option<Waiting> {
    let stored = pass.snapshot.sites.get(site)?;
    orphans(pass.snapshot, site).find_map(|instance| {
        Some(Waiting::InstanceKept {
            cause: reason_to_keep(pass.snapshot, stored, instance)?,
            instance: instance.provider_id.clone(),
            uid: instance.owner.machine.uid.clone(),
        })
    })
}

/// The Machines' names that a namespace's kept instances still bear. In some clouds no second
/// instance can have one, so a new Machine must not.
pub fn kept_names<'a>(pass: &Pass<'a>, namespace: &str) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for (name, site) in pass.snapshot.sites.iter() {
        for instance in orphans(pass.snapshot, name) {
            let machine = &instance.owner.machine;
            if machine.namespace == namespace
                && reason_to_keep(pass.snapshot, site, instance).is_some()
            {
                names.insert(machine.name.as_str());
            }
        }
    }
    names
}

fn orphans<'a>(snapshot: &'a Snapshot, site: &str) -> impl Iterator<Item = &'a Instance> + use<'a> {
    let listed = snapshot.inventory(site).into_iter().flat_map(|found| found.instances.values());
    let ours =
        listed.filter_map(|all| all.iter().find(|found| found.owner.store == snapshot.store));
    ours.filter(|instance| {
        let id = &instance.owner.machine;
        let is_claimed = |scope: &Scope| {
            scope.machines.get(&id.name).is_some_and(|machine| *machine.machine_uid() == id.uid)
                // Until the cluster has been tried, the instance's Node could not go with it.
                || scope.workload == Workload::NotTried && scope.cluster().is_some()
                || scope.is_unreadable(Kind::Machine, Some(&id.name))
        };
        !snapshot.scopes.get(&id.namespace).is_some_and(is_claimed)
    })
}

fn reason_to_keep(snapshot: &Snapshot, site: &Site, instance: &Instance) -> Option<&'static str> {
    let id = &instance.owner.machine;
    let discarded = site.annotations().get(keys::DISCARD_INSTANCES);
    let is_discarded =
        discarded.is_some_and(|uids| uids.split(',').any(|uid| uid.trim() == id.uid.as_str()));
    if is_discarded || site.capabilities().is_simulated {
        return None;
    }
    if is_named_for_a_control_plane(&id.name) {
        return Some("it may hold etcd's data");
    }
    let scope = snapshot.scopes.get(&id.namespace).filter(|scope| scope.contents.is_some());
    let Some((scope, cluster)) = scope.and_then(|scope| Some((scope, scope.cluster()?))) else {
        return Some("its cluster cannot say whether a volume lives on its disk");
    };
    let held_one = cluster.status.iter().any(|status| status.lost_with_volumes.contains(&id.uid));
    (held_one || LocalVolumes::new(scope).on_node(&id.name).is_some())
        .then_some("a volume lived on its disk")
}

/// With its Machine gone, the name in its tags is all that tells its role. A control plane's end in
/// their index, and a set's in five characters.
fn is_named_for_a_control_plane(name: &str) -> bool {
    name.rsplit('-').next().is_some_and(|end| end.len() < 5 && end.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_api::Object;

    use super::*;
    use crate::{TaskKind, Verb, Volume, fixtures::*, objects::Managed};

    fn with_orphan(name: &str) -> Fleet {
        let mut fleet = Fleet::new();
        fleet.add_instance(name);
        fleet
    }

    fn is_swept(fleet: &Fleet) -> bool {
        steps(&fleet.plan_global()).contains(&TaskKind::SweepInstance)
    }

    fn kept_because(fleet: &Fleet) -> &'static str {
        assert!(!is_swept(fleet));
        let Some(Waiting::InstanceKept { cause, .. }) = kept(&fleet.pass(), SITE) else {
            panic!("none is kept")
        };
        cause
    }

    #[test]
    fn only_this_stores_instance_with_no_machine_is_swept() {
        let mut fleet = with_orphan("w-12345");
        assert!(is_swept(&fleet));
        fleet.add_instance("w-12345").owner.store.id = "another".into();
        assert!(!is_swept(&fleet));

        let mut fleet = with_orphan("w");
        let machine = worker("w", 3, json!({}));
        fleet.add(machine.clone());
        assert!(!is_swept(&fleet));
        fleet.add(worker("w", 3, json!({ "metadata": { "uid": "a-later-machine" } })));
        assert!(is_swept(&fleet));
        fleet.scope().unreadable.insert(machine.key(Kind::Machine), Default::default());
        assert!(!is_swept(&fleet));
    }

    #[test]
    fn no_new_machine_takes_the_name_of_one_that_is_kept() {
        let created = |fleet: &Fleet| {
            let writes = fleet.plan(NAMESPACE).writes;
            let mut objects = writes.values().filter(|write| write.verb == Verb::Create);
            objects.find_map(|write| match &write.object {
                Object::Machine(machine) => Some(machine.name_any()),
                _ => None,
            })
        };
        let mut fleet = Fleet::new();
        let workers = vec![worker("w", 3, json!({}))];
        fleet.add_pool(pool(json!({ "spec": { "replicas": 1 } })), workers);
        fleet.scope().machines.remove("w");
        let first = created(&fleet).unwrap();
        fleet.add_instance(&first);
        assert_eq!(created(&fleet).unwrap(), first, "one that is swept frees its name");
        fleet.add(cluster(json!({ "status": { "lostWithVolumes": [machine_id(&first).uid] } })));
        assert_ne!(created(&fleet).unwrap(), first);
    }

    #[test]
    fn one_that_may_hold_etcd_is_kept_until_a_person_names_it() {
        let mut fleet = with_orphan("demo-master-abcde-0");
        assert_eq!(kept_because(&fleet), "it may hold etcd's data");
        let named = json!({ keys::DISCARD_INSTANCES: "other, demo-master-abcde-0-uid" });
        fleet.add(site(json!({ "metadata": { "annotations": named } })));
        assert!(is_swept(&fleet));
    }

    #[test]
    fn one_that_may_hold_a_volume_is_kept() {
        let mut fleet = with_orphan("w");
        let pin = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": ["w"] });
        let nodes = parse(json!({ "nodeSelectorTerms": [{ "matchExpressions": [pin] }] }));
        let volume = Volume { claim: Some("shop/data".to_owned()), nodes, ..Volume::default() };
        fleet.scope().contents.as_mut().unwrap().volumes.insert("data".to_owned(), volume);
        assert_eq!(kept_because(&fleet), "a volume lived on its disk");

        fleet.scope().contents = None;
        assert!(kept_because(&fleet).contains("cannot say"));

        let mut fleet = with_orphan("w");
        fleet.add(cluster(json!({ "status": { "lostWithVolumes": ["w-uid"] } })));
        assert_eq!(kept_because(&fleet), "a volume lived on its disk");
    }
}
