//! One cluster, with the part of it that the page shows.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, TenantRole, keys, validation};
use stockman_gateways::{Call, Cause, Result};
use stockman_planner::{Scope, Snapshot};

use super::{
    access, backups, events, fleet, logs,
    machines::{self, Filter},
    summary::{frame, summary},
};
use crate::visibility::{cluster_of, may_restart, no_such_cluster};

pub async fn cluster(call: &Call, namespace: &str) -> Result<Value> {
    let query = call.query(&["part", "name", "search", "state", "from"], str::to_owned)?;
    let snapshot = &call.gateway.view.snapshot();
    let scope = snapshot.scopes.get(namespace).ok_or_else(no_such_cluster)?;
    let cluster = cluster_of(call, scope, TenantRole::Viewer)?;
    let running = cluster.foundation().map(|own| own.version);
    let is_next = |to: &&_| {
        running.is_some_and(|own| **to > own)
            && validation::upgrade(cluster, **to, &call.offer.releases).is_ok()
    };
    let mut own = summary(call, scope, cluster);
    own["endpoint"] = json!(cluster.endpoint().map(|own| own.url()));
    own["upgrades"] = json!(call.offer.releases.iter().filter(is_next).collect::<Vec<_>>());
    own["site"] = json!(call.offer.sites.get(&cluster.spec.site).map(fleet::site));
    own["awaitedWave"] =
        json!(stockman_planner::awaited_wave(snapshot, cluster).map(|own| own.to_string()));
    own["hasFixedPools"] =
        json!(cluster.spec.template.is_some() && !call.held_to_templates().is_empty());

    let name = query.text("name");
    let (search, state) = (query.text("search").unwrap_or_default(), query.text("state"));
    let filter = Filter { pool: name, search, state, from: query.number("from")?.unwrap_or(0) };
    let part = match (query.text("part"), name) {
        (Some("machines"), None) => machines::page(snapshot, scope, cluster, &filter),
        (Some("machines"), Some(name)) => machine(call, snapshot, namespace, cluster, name).await?,
        (Some("pools"), Some(name)) => {
            scope.pools.get(name).ok_or(Cause::NotFound.with("there is no such pool"))?;
            let is_its = |object: &str| {
                let machine =
                    object.strip_prefix("machine/").and_then(|own| scope.machines.get(own));
                let pool = machine.and_then(|own| own.labels().get(keys::POOL_LABEL));
                pool.map(String::as_str).or(object.strip_prefix("nodepool/")) == Some(name)
            };
            json!({
                "zones": machines::by_pool_and_zone(snapshot, scope, cluster),
                "machines": machines::page(snapshot, scope, cluster, &filter),
                "events": events::of(call, namespace, is_its).await?,
            })
        }
        (Some("control-plane"), _) => control_plane(snapshot, scope, cluster),
        (Some("backups"), _) => backups::of_cluster(call, snapshot, cluster),
        (Some("devices"), _) => devices(scope),
        (Some("access"), _) => access::credentials(call, snapshot, Some(namespace)),
        (Some("events"), _) => events::of(call, namespace, |_| true).await?,
        _ => machines::by_pool_and_zone(snapshot, scope, cluster),
    };
    let mut view = frame(call, snapshot);
    (view["cluster"], view["part"]) = (own, part);
    Ok(view)
}

async fn machine(
    call: &Call,
    snapshot: &Snapshot,
    namespace: &str,
    cluster: &Cluster,
    name: &str,
) -> Result<Value> {
    let gone = || Cause::NotFound.with("there is no such machine; it may have been replaced");
    let scope = snapshot.scopes.get(namespace).ok_or_else(gone)?;
    let machine = scope.machines.get(name).ok_or_else(gone)?;
    let mut view = machines::one(snapshot, scope, cluster, name).ok_or_else(gone)?;
    view["mayRestart"] = json!(may_restart(call, machine));
    view["logs"] = json!(logs::components(call, machine));
    view["events"] = events::of(call, namespace, |own| own == format!("machine/{name}")).await?;
    Ok(view)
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
