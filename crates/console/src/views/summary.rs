//! What several pages say: who is signed in, which cluster this is, and how things stand.

use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use stockman_api::{Cluster, Condition, Conditions, NodePool, TenantRole, keys};
use stockman_gateways::{
    Call,
    model::{Address, OriginApi, Standing, Stored, outside_name},
};
use stockman_planner::{Scope, Snapshot};

use crate::visibility::may_on;

/// A machine that has worked no longer does, and its repair may be a while off.
const UNWELL: [&str; 2] = ["NodeNotReady", "ComponentFailing"];

/// All that it takes to tell a cluster from another of its name.
#[derive(Serialize)]
pub struct Place {
    pub name: String,
    pub namespace: String,
    tenant: Option<String>,
    site: String,
    api: Option<OriginApi>,
    workspace: Option<String>,
}

impl Place {
    pub fn of(cluster: &Cluster) -> Self {
        let address = Address::of(cluster);
        Self {
            name: outside_name(cluster),
            namespace: cluster.namespace().unwrap_or_default(),
            tenant: cluster.tenant_name().map(str::to_owned),
            site: cluster.spec.site.clone(),
            api: address.as_ref().map(|own| own.origin),
            workspace: address.and_then(|own| own.workspace),
        }
    }
}

/// Who is signed in, in words.
pub fn identity(call: &Call) -> String {
    match call.caller.tenant() {
        Some(tenant) => format!("{} of tenant {}", call.caller.subject, tenant.name_any()),
        None => call.caller.subject.clone(),
    }
}

/// What every page shows.
pub fn frame(call: &Call, snapshot: &Snapshot) -> Value {
    let tenant = call.caller.tenant();
    json!({
        "identity": identity(call),
        "tenant": tenant.map(|own| own.name_any()),
        "quota": tenant.map(|own| call.quota_use(own, snapshot.scopes.values())),
        "hold": snapshot.hold().map(|hold| hold.to_string()),
    })
}

pub fn needs_a_look(ready: &Condition) -> bool {
    !ready.holds() && (ready.is_a_fault() || ready.is_held_up() || UNWELL.contains(&&*ready.reason))
}

pub fn unmet(conditions: Option<&Conditions>) -> Option<&Condition> {
    conditions?.get(Condition::READY).filter(|ready| !ready.holds())
}

/// With the name by which `why` is asked about it.
fn standing(object: &impl Stored) -> Value {
    let unmet = object.ready().filter(|ready| !ready.holds());
    let standing = match (unmet, object.standing()) {
        (Some(ready), _) if needs_a_look(ready) => "Failed".to_owned(),
        (_, Standing::Deleting) => "Deleting".to_owned(),
        (Some(ready), _) if ready.reason == "Hibernated" => "Hibernated".to_owned(),
        (Some(ready), _) if ready.is_up_to_the_user() => "Waiting".to_owned(),
        (_, other) => format!("{other:?}"),
    };
    let waiting = unmet.map(|ready| &ready.message);
    json!({ "name": outside_name(object), "id": object.name_any(), "standing": standing, "waiting": waiting })
}

fn pool(pool: &NodePool) -> Value {
    let (mut view, status) = (standing(pool), pool.status.clone().unwrap_or_default());
    view["machineType"] = json!(pool.spec.machine_type);
    view["zones"] = json!(pool.spec.zones);
    view["autoscaling"] = json!(pool.spec.autoscaling);
    view["template"] = json!(pool.labels().get(keys::TEMPLATE_LABEL));
    view["isDeleting"] = json!(pool.is_deleting());
    let desired = pool.size().unwrap_or(status.desired_replicas);
    view["desired"] = json!(if pool.is_deleting() { 0 } else { desired });
    view["ready"] = json!(status.ready_replicas);
    view
}

/// A pool speaks for its own sets.
fn bare_sets_in_trouble(scope: &Scope) -> Value {
    let bare = scope.sets.iter().filter(|(_, set)| set.owner_references().is_empty());
    let in_trouble = bare.filter_map(|(name, set)| {
        let ready = unmet(set.status.as_ref().map(|own| &own.conditions))
            .filter(|own| needs_a_look(own))?;
        Some(json!({ "name": name, "id": name, "standing": "Failed", "waiting": ready.message }))
    });
    in_trouble.collect()
}

pub fn summary(call: &Call, scope: &Scope, cluster: &Cluster) -> Value {
    let mut view = standing(cluster);
    view["place"] = json!(Place::of(cluster));
    view["namespace"] = json!(cluster.namespace());
    view["version"] = json!(cluster.foundation().map(|own| own.version));
    view["upgradingTo"] = json!(cluster.upgrade().map(|own| own.to));
    view["template"] = json!(cluster.spec.template);
    view["cost"] = json!(cluster.status.as_ref().and_then(|status| status.cost));
    view["pools"] = scope.pools.values().map(pool).collect();
    view["sets"] = bare_sets_in_trouble(scope);
    view["isDeleting"] = json!(cluster.is_deleting());
    view["isAsleep"] = json!(cluster.spec.hibernation.hibernated || cluster.is_hibernating());
    view["lacksLastBackup"] =
        json!(cluster.ready().is_some_and(|ready| ready.reason == "NoLastBackup"));
    view["mayEdit"] = json!(may_on(call, cluster, TenantRole::Editor));
    view
}
