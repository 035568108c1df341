//! The fleet and one cluster, from the manager's snapshot.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{
    BackupPolicy, Cluster, Kind, NodePool, ObjectKey, ScopeKey, Site, TenantRole, keys, validation,
};
use stockman_gateways::{
    Call, Cause, Result,
    model::{Stored, outside_name},
};
use stockman_planner::{Scope, Snapshot};

use crate::{
    deleted,
    machines::{self, Filter},
    planning::PlannerQueue,
    templates,
    visibility::{cluster_in, cluster_of, may_on, no_such_cluster},
};

/// With the name by which `why` is asked about it.
fn standing(object: &impl Stored) -> Value {
    let waiting = object.ready().filter(|ready| !ready.holds()).map(|ready| &ready.message);
    let is_asleep =
        !object.is_deleting() && object.ready().is_some_and(|ready| ready.reason == "Hibernated");
    let standing =
        if is_asleep { "Hibernated".to_owned() } else { format!("{:?}", object.standing()) };
    json!({
        "name": outside_name(object),
        "id": object.name_any(),
        "standing": standing, "waiting": waiting,
    })
}

fn pool(pool: &NodePool) -> Value {
    let (mut view, status) = (standing(pool), pool.status.clone().unwrap_or_default());
    view["machineType"] = json!(pool.spec.machine_type);
    view["autoscaling"] = json!(pool.spec.autoscaling);
    view["desired"] = json!(pool.size().unwrap_or(status.desired_replicas));
    view["ready"] = json!(status.ready_replicas);
    view
}

fn summary(call: &Call, scope: &Scope, cluster: &Cluster) -> Value {
    let mut view = standing(cluster);
    view["namespace"] = json!(cluster.namespace());
    view["tenant"] = json!(cluster.labels().get(keys::TENANT_LABEL));
    view["site"] = json!(cluster.spec.site);
    view["version"] = json!(cluster.foundation().map(|own| own.version));
    view["upgradingTo"] = json!(cluster.upgrade().map(|own| own.to));
    view["template"] = json!(cluster.spec.template);
    view["cost"] = json!(cluster.status.as_ref().and_then(|status| status.cost));
    view["pools"] = scope.pools.values().map(pool).collect();
    view["lacksLastBackup"] =
        json!(cluster.ready().is_some_and(|ready| ready.reason == "NoLastBackup"));
    view["mayEdit"] = json!(may_on(call, cluster, TenantRole::Editor));
    view
}

/// What every page shows.
fn frame(call: &Call, snapshot: &Snapshot) -> Value {
    json!({
        "subject": call.caller.subject,
        "tenant": call.caller.tenant().map(|tenant| tenant.name_any()),
        "hold": snapshot.hold().map(|hold| hold.to_string()),
    })
}

pub fn fleet(call: &Call) -> Value {
    let snapshot = &call.gateway.view.snapshot();
    let all = snapshot.scopes.values().filter_map(|scope| Some((scope, scope.cluster()?)));
    let own = all.filter(|(_, cluster)| may_on(call, cluster, TenantRole::Viewer));
    let site = |(name, site): (&String, &Site)| {
        let types: Vec<_> = site.spec.machine_types.iter().map(|own| &own.name).collect();
        json!({ "name": name, "provider": site.spec.provider, "machineTypes": types })
    };
    let mut view = frame(call, snapshot);
    view["clusters"] = own.map(|(scope, cluster)| summary(call, scope, cluster)).collect();
    view["deleted"] = deleted::list(call, snapshot);
    let is_at_risk =
        call.caller.is_operator() && !snapshot.policies.values().any(BackupPolicy::is_off_disk);
    view["backupNotice"] = json!(is_at_risk.then_some(BackupPolicy::SAME_DISK));
    view["sites"] = call.sites().filter(|(_, site)| call.is_admitted_to(site)).map(site).collect();
    view["rollouts"] = templates::rollouts(call, snapshot);
    view["templates"] = templates::offered(call, snapshot);
    view["needsTemplate"] = json!(!call.held_to_templates().is_empty());
    view["releases"] = json!(call.offer.releases);
    view["mayCreate"] =
        json!(call.caller.may(TenantRole::Editor, None) && view["sites"] != json!([]));
    view
}

pub fn cluster(call: &Call, namespace: &str) -> Result<Value> {
    let query = call.query(&["part", "search", "state", "from"], str::to_owned)?;
    let snapshot = &call.gateway.view.snapshot();
    let scope = snapshot.scopes.get(namespace).ok_or_else(no_such_cluster)?;
    let cluster = cluster_of(call, scope, TenantRole::Viewer)?;
    let mut view = frame(call, snapshot);
    let running = cluster.foundation().map(|own| own.version);
    let is_next = |to: &&_| {
        running.is_some_and(|own| **to > own)
            && validation::upgrade(cluster, **to, &call.offer.releases).is_ok()
    };
    view["cluster"] = summary(call, scope, cluster);
    view["cluster"]["endpoint"] = json!(cluster.endpoint().map(|own| own.url()));
    view["cluster"]["upgrades"] =
        json!(call.offer.releases.iter().filter(is_next).collect::<Vec<_>>());
    view["part"] = match query.text("part") {
        Some("machines") => {
            let (search, state) = (query.text("search").unwrap_or_default(), query.text("state"));
            let filter = Filter { search, state, from: query.number("from")?.unwrap_or(0) };
            machines::page(snapshot, scope, cluster, &filter)
        }
        Some("control-plane") => control_plane(snapshot, scope, cluster),
        Some("backups") => backups(call, snapshot, cluster),
        Some("devices") => devices(scope),
        Some("events") => json!(call.gateway.view.events(namespace)),
        _ => machines::by_pool_and_zone(snapshot, scope, cluster),
    };
    Ok(view)
}

pub async fn why(
    call: &Call,
    planner: &PlannerQueue,
    namespace: String,
    kind: &str,
    name: String,
) -> Result<Value> {
    cluster_in(call, &namespace, TenantRole::Viewer)?;
    let kind = Kind::ALL.iter().find(|known| known.is_namespaced() && known.to_string() == kind);
    let kind = *kind.ok_or(Cause::NotFound.with("there is no such kind"))?;
    let key = ObjectKey { kind, scope: ScopeKey::Namespace(namespace), name };
    planner
        .run(move |view| json!(stockman_planner::explain(&view.snapshot(), &key, Timestamp::now())))
        .await
}

pub async fn kubeconfig(call: &Call, namespace: &str) -> Result<Value> {
    let cluster = cluster_in(call, namespace, TenantRole::Editor)?;
    let none =
        Cause::WrongState.with("its API server has not answered yet, or is not Stockman's own");
    Ok(json!({ "kubeconfig": call.kubeconfig(&cluster).await?.ok_or(none)? }))
}

fn control_plane(snapshot: &Snapshot, scope: &Scope, cluster: &Cluster) -> Value {
    let members = scope.member_list.iter().flat_map(|read| {
        read.member_list.members.iter().map(|own| {
            let role = match own.id == read.member_list.leader {
                true => "leader",
                false if own.learner => "learner",
                false => "voter",
            };
            json!({ "name": own.name, "address": own.address, "role": role, "healthy": own.healthy, "bytes": own.size })
        })
    });
    json!({
        "machines": machines::control_plane(snapshot, scope, cluster),
        "members": members.collect::<Value>(),
        "readAt": scope.member_list.as_ref().map(|read| read.at),
    })
}

fn backups(call: &Call, snapshot: &Snapshot, cluster: &Cluster) -> Value {
    let (folder, mut all) = (cluster.backup_folder(), Vec::new());
    for (name, policy) in &snapshot.policies {
        if stockman_planner::backups::covered(snapshot, policy).contains_key(&folder) {
            let status = policy.status.clone().unwrap_or_default();
            // Its message may name the destination, and other tenants' folders.
            let failing = status
                .conditions
                .get("Ready")
                .filter(|own| !own.holds() && call.caller.is_operator());
            all.push(json!({
                "policy": name, "every": policy.spec.every, "keep": policy.spec.keep,
                "latest": status.latest.get(&folder), "isOffDisk": status.off_disk,
                "verified": status.verified.get(&folder).and_then(|found| found.passed()).map(|backup| backup.taken),
                "waiting": failing.map(|own| &own.message),
            }));
        }
    }
    all.into()
}

fn devices(scope: &Scope) -> Value {
    let mut groups = std::collections::BTreeMap::new();
    for size in scope.machines.values().filter_map(|own| Some(&own.resolved_spec()?.machine_type)) {
        for own in &size.devices {
            groups.entry((&size.name, &own.name, own.count)).or_insert((own, 0)).1 += 1;
        }
    }
    let groups = groups.into_iter().map(|((size, ..), (own, machines))| {
        json!({
            "machineType": size, "name": own.name, "driver": own.driver(), "capacity": own.capacity,
            "each": own.count, "machines": machines,
        })
    });
    let classes = scope.classes.iter().map(|(name, own)| {
        let ready = own.status.as_ref().and_then(|status| status.conditions.get("Ready"));
        let waiting = ready.filter(|ready| !ready.holds()).map(|ready| &ready.message);
        json!({ "name": name, "driver": own.spec.driver_name, "waiting": waiting })
    });
    json!({ "groups": groups.collect::<Value>(), "classes": classes.collect::<Value>() })
}
