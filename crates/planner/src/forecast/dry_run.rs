//! Applies manifests to a copy of the snapshot, lets it settle, and compares.

use std::collections::BTreeSet;

use jiff::Timestamp;
use stockman_api::{Cluster, Kind, Object, ScopeKey};

use super::{
    change::Changes,
    change::CostChange,
    compare::{add_revisions, compare},
    infrastructure,
    world::World,
};
use crate::{Scope, Snapshot, Waiting, Workload, cost, facts, objects::Managed};

/// `applied` holds objects as the store would hold them. One that is to go is being deleted there.
pub fn forecast(snapshot: &Snapshot, applied: Vec<Object>, now: Timestamp) -> Changes {
    let mut namespaces = BTreeSet::new();
    for object in &applied {
        match object.key().scope {
            ScopeKey::Global if object.kind() == Kind::Site => {
                let site = object.key().name;
                let may_use =
                    |scope: &Scope| scope.cluster().is_none_or(|own| own.uses_site(&site));
                let users = snapshot.scopes.iter().filter(|(_, scope)| may_use(scope));
                namespaces.extend(users.map(|(namespace, _)| namespace.clone()));
            }
            // A template's clusters are among the objects, and no other kind concerns a machine.
            ScopeKey::Global => {}
            ScopeKey::Namespace(namespace) => drop(namespaces.insert(namespace)),
        }
    }
    let has_template = applied.iter().any(|object| object.kind() == Kind::ClusterTemplate);
    let mut world = World { snapshot: snapshot.clone(), now, made: 0 };
    world.snapshot.started = Timestamp::UNIX_EPOCH;
    world.snapshot.paused = false;
    applied.into_iter().for_each(|object| world.store(object));
    world.snapshot.templates.values_mut().for_each(|template| template.spec.paused = true);
    let wanted = world.snapshot.clone();

    let mut changes = Changes::default();
    for namespace in namespaces {
        let before = snapshot.scopes.get(&namespace).cloned().unwrap_or_default();
        let sleeps = before.cluster().is_some_and(Cluster::is_hibernating);
        if sleeps
            && wanted.cluster(&namespace).is_some_and(|cluster| facts::is_to_sleep(cluster, now))
        {
            changes
                .unseen
                .extend(has_template.then(|| (namespace, Waiting::Hibernated.to_string())));
            continue;
        }
        if let Workload::Unreachable(cause) = &before.workload
            && before.cluster().is_some_and(Cluster::is_initialized)
            && !sleeps
            && !wanted.cluster(&namespace).is_some_and(Managed::is_deleting)
        {
            // One cluster of a fleet is often away, and must not cost the others their plan.
            let unseen = Waiting::ClusterUnreachable(cause.clone());
            changes.unseen.push((namespace, unseen.to_string()));
            continue;
        }
        world.settle(&namespace);
        let asked = wanted.scopes.get(&namespace).unwrap_or(&before);
        let mut in_namespace = compare(&before, asked, world.snapshot.scope(&namespace), now);
        add_revisions(&wanted, &namespace, now, &mut in_namespace);
        let after = world.snapshot.scopes.get(&namespace).unwrap_or(&before);
        let costs = [cost::of_cluster(snapshot, &before), cost::of_cluster(&world.snapshot, after)];
        let [old, new] = costs.map(Option::unwrap_or_default);
        if old != new {
            let tenant = asked.cluster().and_then(Cluster::tenant_name).map(str::to_owned);
            changes.costs.push(CostChange {
                namespace: namespace.clone(),
                tenant,
                before: old,
                after: new,
            });
        }
        changes.machines.extend(in_namespace);
        changes.infrastructure.extend(infrastructure::compare(
            snapshot,
            &world.snapshot,
            &namespace,
        ));
    }
    changes.machines.sort();
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use serde_json::Value;

    use super::*;
    use crate::{Action, Change, fixtures::*};

    /// A cluster with one control-plane machine and two workers, made by the forecast's own world.
    fn settled() -> Snapshot {
        let mut fleet = Fleet::new();
        let sizes = [("small", 2), ("large", 8)]
            .map(|(name, cpus)| json!({ "name": name, "cpus": cpus, "memoryMiB": 4096 }));
        fleet.add(site(json!({ "spec": { "machineTypes": sizes } })));
        fleet.add(cluster(json!({ "status": null })));
        fleet.add(pool(json!({ "spec": { "replicas": 2 } })));
        let mut world = World { snapshot: fleet.snapshot, now: now(), made: 1000 };
        world.settle(NAMESPACE);
        world.snapshot
    }

    fn lines(snapshot: &Snapshot, applied: Object) -> Vec<String> {
        let line = |change: &Change| {
            format!("{:?} {} {}", change.action, change.cause, change.fields.join(","))
        };
        forecast(snapshot, vec![applied], now()).machines.iter().map(line).collect()
    }

    fn edited_pool(snapshot: &Snapshot, spec: Value) -> Object {
        let stored = &snapshot.scopes[NAMESPACE].pools["workers"];
        patched::<stockman_api::NodePool>(stored, json!({ "spec": spec })).into()
    }

    #[test]
    fn each_change_to_a_pool_names_the_field_that_causes_it() {
        let snapshot = settled();
        for (spec, line, machines) in [
            (json!({}), "", 0),
            (json!({ "replicas": 3 }), "Create nodepool/workers spec.replicas", 1),
            (json!({ "replicas": 1 }), "Delete nodepool/workers spec.replicas", 1),
            (json!({ "labels": { "team": "web" } }), "Update nodepool/workers spec.labels", 2),
            (json!({ "machineType": "large" }), "Replace nodepool/workers spec.machineType", 2),
        ] {
            assert_eq!(lines(&snapshot, edited_pool(&snapshot, spec)), vec![line; machines]);
        }
    }

    #[test]
    fn a_control_planes_settings_replace_only_its_own_machine() {
        let snapshot = settled();
        for (field, value) in
            [("machineType", json!("large")), ("certificateNames", json!(["api.example.com"]))]
        {
            let patch = json!({ "spec": { "controlPlane": { field: value } } });
            let edited: stockman_api::Cluster = patched(snapshot.cluster(NAMESPACE), patch);
            assert_eq!(
                lines(&snapshot, edited.into()),
                [format!("Replace cluster/demo spec.controlPlane.{field}")]
            );
        }
    }

    #[test]
    fn a_paused_pools_replacements_are_shown_as_held() {
        let snapshot = settled();
        let edited = edited_pool(&snapshot, json!({ "machineType": "large", "paused": true }));
        let changes = forecast(&snapshot, vec![edited], now()).machines;
        assert_eq!(
            (changes[0].action, changes[0].held.as_deref()),
            (Action::Replace, Some("the pool is paused"))
        );
    }

    #[test]
    fn nothing_is_forecast_for_a_cluster_that_is_out_of_sight() {
        let mut snapshot = settled();
        snapshot.scope(NAMESPACE).workload = Workload::Unreachable("it timed out".to_owned());
        let result = forecast(&snapshot, vec![edited_pool(&snapshot, json!({}))], now());
        let cause = Waiting::ClusterUnreachable("it timed out".to_owned()).to_string();
        let unseen = vec![(NAMESPACE.to_owned(), cause)];
        assert_eq!(result, Changes { unseen, ..Changes::default() });

        let policy = stockman_api::BackupPolicy::of_home("nightly").into();
        assert_eq!(forecast(&snapshot, vec![policy], now()), Changes::default());
    }
}
