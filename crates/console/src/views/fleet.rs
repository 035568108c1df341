//! The fleet: its clusters, what needs attention, and what can be ordered.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{BackupPolicy, ClusterTemplate, Conditions, Kind, Site, TenantRole};
use stockman_gateways::Call;
use stockman_planner::Snapshot;

use super::{
    backups,
    summary::{frame, needs_a_look, summary, unmet},
};
use crate::visibility::may_on;

pub fn fleet(call: &Call) -> Value {
    let snapshot = &call.gateway.view.snapshot();
    let all = snapshot.scopes.values().filter_map(|scope| Some((scope, scope.cluster()?)));
    let own = all.filter(|(_, cluster)| may_on(call, cluster, TenantRole::Viewer));
    let mut view = frame(call, snapshot);
    view["clusters"] = own.map(|(scope, cluster)| summary(call, scope, cluster)).collect();
    view["deleted"] = backups::deleted(call, snapshot);
    view["sites"] = call
        .sites()
        .filter(|(_, site)| call.is_admitted_to(site))
        .map(|(_, own)| site(own))
        .collect();
    view["templates"] = offered_templates(call, snapshot);
    view["needsTemplate"] = json!(!call.held_to_templates().is_empty());
    view["releases"] = json!(call.offer.releases);
    view["mayCreate"] =
        json!(call.caller.may(TenantRole::Editor, None) && view["sites"] != json!([]));
    let is_operator = call.caller.is_operator();
    let is_at_risk = is_operator && !snapshot.policies.values().any(BackupPolicy::is_off_disk);
    view["backupNotice"] = json!(is_at_risk.then_some(BackupPolicy::SAME_DISK));
    view["rollouts"] = snapshot.templates.values().filter(|_| is_operator).map(rollout).collect();
    view["troubles"] = troubles(snapshot).filter(|_| is_operator).collect();
    view
}

pub fn site(site: &Site) -> Value {
    let types: Vec<_> = site.spec.machine_types.iter().map(|own| &own.name).collect();
    json!({ "name": site.name_any(), "machineTypes": types, "zones": site.spec.zones })
}

/// What needs a look, and belongs to no cluster.
fn troubles(snapshot: &Snapshot) -> impl Iterator<Item = Value> {
    let trouble = |kind: Kind, name: &String, conditions: Option<&Conditions>| {
        let ready = unmet(conditions).filter(|own| needs_a_look(own))?;
        Some(json!({ "kind": kind.to_string(), "name": name, "waiting": ready.message }))
    };
    macro_rules! among {
        ($kind:ident, $all:expr) => {
            $all.iter().filter_map(move |(name, own)| {
                trouble(Kind::$kind, name, own.status.as_ref().map(|status| &status.conditions))
            })
        };
    }
    among!(Site, snapshot.sites)
        .chain(among!(BackupPolicy, snapshot.policies))
        .chain(among!(ClusterTemplate, snapshot.templates))
        .chain(among!(Tenant, snapshot.tenants))
}

/// A tenant learns only the names of its own, and their Sites.
fn offered_templates(call: &Call, snapshot: &Snapshot) -> Value {
    let own = snapshot.templates.iter().filter(|(name, _)| call.may_use_template(name));
    own.map(|(name, template)| json!({ "name": name, "site": template.spec.cluster["site"] }))
        .collect()
}

fn rollout(template: &ClusterTemplate) -> Value {
    let status = template.status.clone().unwrap_or_default();
    let waiting = unmet(Some(&status.conditions));
    let standing = match waiting {
        None if status.conditions.is_empty() => "Pending",
        None => "Active",
        Some(ready) if needs_a_look(ready) => "Failed",
        Some(ready) if ready.is_up_to_the_user() => "Waiting",
        Some(_) => "Updating",
    };
    json!({
        "name": template.name_any(), "standing": standing, "waiting": waiting.map(|ready| &ready.message),
        "revision": status.revision, "wave": status.wave, "waves": status.waves,
        "paused": template.spec.paused, "mayUndo": template.revision_to_undo_to().is_some(),
    })
}
