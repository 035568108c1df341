//! Holds a tenant's Cluster to the Sites that admit that tenant, however it reached the store.
//!
//! These rules only keep things from being made. A cluster that has been founded keeps its own
//! Sites, so that a repair or a rollout never deletes a machine that cannot be replaced.

use stockman_api::{Cluster, ResolvedSpec, Role, validation::Problem};

use crate::Snapshot;

pub fn may_be_founded(snapshot: &Snapshot, cluster: &Cluster) -> Result<(), Problem> {
    admission(snapshot, cluster, "spec.site", &cluster.spec.site)?;
    // One that comes from a backup had been founded before.
    let is_revived = cluster.requested_restore().is_some();
    if is_revived { Ok(()) } else { may_take_template(snapshot, cluster) }
}

pub fn may_take_template(snapshot: &Snapshot, cluster: &Cluster) -> Result<(), Problem> {
    let Some(tenant) = cluster.tenant_name() else { return Ok(()) };
    let held_to = snapshot.tenants.get(tenant).map_or(&[][..], |tenant| &tenant.spec.templates);
    if held_to.is_empty() || cluster.spec.template.iter().any(|name| held_to.contains(name)) {
        return Ok(());
    }
    let message =
        format!("tenant {tenant} is held to templates; use one of: {}", held_to.join(", "));
    Err(Problem::new("spec.template", message))
}

/// For a new Machine of a cluster that has been founded.
pub fn may_place(
    snapshot: &Snapshot,
    cluster: &Cluster,
    machine: &ResolvedSpec,
) -> Result<(), Problem> {
    // A hosted control plane runs no pods, so its Site is open to it and not to the workers.
    let is_at_home = match machine.role {
        Role::ControlPlane => cluster.uses_site(&machine.site),
        Role::Worker => cluster.spec.site == machine.site,
    };
    if is_at_home {
        return Ok(());
    }
    admission(snapshot, cluster, "spec.providerSpec.value.site", &machine.site)
}

fn admission(
    snapshot: &Snapshot,
    cluster: &Cluster,
    field: &str,
    site_name: &str,
) -> Result<(), Problem> {
    let Some(tenant) = cluster.tenant_name() else { return Ok(()) };
    let spec = snapshot.tenants.get(tenant).map(|tenant| &tenant.spec);
    // Validation names a Site that is unknown.
    if snapshot.sites.get(site_name).is_none_or(|site| site.admits(tenant, spec)) {
        return Ok(());
    }
    let fix = format!("`stockman token create --tenant {tenant} --site {site_name}` admits it");
    Err(Problem::new(field, format!("Site {site_name} does not admit tenant {tenant}; {fix}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use stockman_api::{Object, Phase, Tenant, keys};

    use super::*;
    use crate::fixtures::*;

    fn tenants_cluster(patch: Value) -> Cluster {
        let label = json!({ "metadata": { "labels": { keys::TENANT_LABEL: "acme" } } });
        patched(cluster(label), patch)
    }

    fn admit(fleet: &mut Fleet) {
        fleet.add(Tenant::new("acme", parse(json!({ "sites": [SITE] }))));
    }

    #[test]
    fn a_tenants_cluster_is_founded_on_the_managers_kernel_only_once_the_tenant_is_named() {
        let status = |fleet: &Fleet| {
            let planned = fleet.plan(NAMESPACE).writes.into_values().find_map(|write| {
                let Object::Cluster(cluster) = write.object else { return None };
                cluster.status
            });
            planned.unwrap()
        };
        let mut fleet = Fleet::new();
        fleet.add(tenants_cluster(json!({ "status": null })));
        let held = status(&fleet);
        assert_eq!(held.foundation, None);
        let message = &held.conditions.get("Ready").unwrap().message;
        assert!(message.contains("--tenant acme --site lab"), "{message}");

        admit(&mut fleet);
        assert!(status(&fleet).foundation.is_some());
        fleet.add(site(json!({ "spec": { "tenants": [] } })));
        assert_eq!(status(&fleet).foundation, None);
    }

    #[test]
    fn a_founded_cluster_keeps_its_own_site_and_gets_no_worker_where_it_is_only_hosted() {
        let phase = |fleet: &mut Fleet, own_site: &str| {
            fleet.add(tenants_cluster(json!({ "spec": { "site": own_site } })));
            written(&fleet.plan(NAMESPACE), "new").unwrap().phase()
        };
        let mut fleet = Fleet::new();
        let value = stockman_api::Placement {
            site: SITE.to_owned(),
            machine_type: "small".to_owned(),
            ..Default::default()
        };
        let mut new = worker("new", 3, json!({ "status": null, "spec": { "providerID": null } }));
        new.spec.provider_spec = value.to_provider_spec();
        fleet.add(new);
        fleet.add(site(json!({ "metadata": { "name": "far" }, "spec": { "provider": "sim" } })));
        fleet.snapshot.inventories.get_or_default("far".to_owned());
        assert_eq!(phase(&mut fleet, SITE), Some(Phase::Provisioning));
        assert_eq!(phase(&mut fleet, "far"), Some(Phase::Failed));
        admit(&mut fleet);
        assert_eq!(phase(&mut fleet, "far"), Some(Phase::Provisioning));
    }
}
