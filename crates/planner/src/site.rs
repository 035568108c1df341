//! A Site belongs to one home, and cannot go while anything uses it.

use kube::ResourceExt;
use stockman_api::{HostUse, Kind, MachineUid, Power, Site, SiteStatus, keys, validation};

use crate::{
    Outcome, Verb, Waiting, cluster::infrastructure, facts::absence, objects::Managed, orphans,
    pass::Pass,
};

pub fn plan(pass: &mut Pass<'_>) {
    for site in pass.snapshot.sites.values() {
        let mut status = site.status.clone().unwrap_or_default();
        let swept = infrastructure::track_owners(pass, site, &mut status.infrastructure_owners);
        let outcome = match site.is_deleting() {
            true => swept.and_then(|()| release(pass, site)),
            false => check(pass, site).and(swept),
        };
        status.observed_generation = site.metadata.generation;
        status.home.get_or_insert_with(|| pass.snapshot.home.clone());
        let reached =
            pass.inventory(&site.name_any()).ok().and_then(|inventory| inventory.account.clone());
        status.account = status.account.or(reached.filter(|_| !site.is_deleting()));
        record_hosts_in_use(pass, site, &mut status);
        pass.conclude(Kind::Site, site, &mut status.conditions, &outcome);
        let listed = pass.snapshot.inventories.contains_key(&site.name_any());
        if site.status.as_ref() != Some(&status) && (listed || site.home().is_none()) {
            pass.write(Verb::UpdateStatus, Site { status: Some(status), ..site.clone() });
        }
    }
}

/// A claim records its host's tenant. This does so for a host that runs with no such record, which
/// would otherwise go into quarantine as it is released.
fn record_hosts_in_use(pass: &Pass<'_>, site: &Site, status: &mut SiteStatus) {
    let Ok(inventory) = pass.inventory(&site.name_any()) else { return };
    for host in &site.spec.hosts {
        let claim = status.claims.get(&host.name);
        let Some(uid) = claim.and_then(|tags| tags.get(keys::MACHINE_TAG)) else { continue };
        if status.used_hosts.contains_key(&host.name) {
            continue;
        }
        let mut instances =
            inventory.instances.get(&MachineUid::from(uid.as_str())).into_iter().flatten();
        if let Some(instance) = instances.find(|instance| instance.power != Power::Unfinished)
            && let Some(scope) = pass.snapshot.scopes.get(&instance.owner.machine.namespace)
            && let Some(cluster) = scope.cluster()
        {
            let tenant = cluster.tenant_name().map(str::to_owned);
            let used = HostUse { address: host.address, tenant, quarantine: None };
            status.used_hosts.insert(host.name.clone(), used);
        }
    }
}

fn check(pass: &mut Pass<'_>, site: &Site) -> Outcome {
    if !site.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, site.with_finalizer(keys::FINALIZER));
    }
    validation::site(site, &pass.snapshot.sites)?;
    let name = site.name_any();
    if absence::are_many(pass.inventory(&name)?) {
        return Err(Waiting::ManyMissing(name));
    }
    orphans::kept(pass, &name).map_or(Ok(()), Err)?;
    let problem = pass.inventory(&name)?.shared_host.as_ref().and_then(|host| host.problem.clone());
    problem.map_or(Ok(()), |cause| Err(Waiting::Impaired(cause)))
}

fn release(pass: &mut Pass<'_>, site: &Site) -> Outcome {
    let name = site.name_any();
    for (namespace, scope) in &pass.snapshot.scopes {
        let in_use =
            |kind: Kind, user: &str| Err(Waiting::InUse(format!("{kind} {namespace}/{user}")));
        for (user, cluster) in &scope.clusters {
            if cluster.uses_site(&name) {
                return in_use(Kind::Cluster, user);
            }
        }
        for (user, machine) in &scope.machines {
            if machine.resolved_spec().is_some_and(|resolved| resolved.site == name) {
                return in_use(Kind::Machine, user);
            }
        }
        if let Some(unknown) = scope.unreadable.keys().next() {
            return in_use(unknown.kind, &unknown.name);
        }
    }
    if !site.was_never_reached()
        && let Some(instance) =
            pass.inventory(&name)?.instances.values().flatten().find(|instance| pass.owns(instance))
    {
        return Err(Waiting::InUse(format!("instance {}", instance.provider_id)));
    }
    if let Some(owner) = site.status.iter().flat_map(|own| &own.infrastructure_owners).next() {
        return Err(Waiting::InUse(format!("the firewall or load balancer of cluster {owner}")));
    }
    if site.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, site.without_finalizer(keys::FINALIZER));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_api::Object;

    use super::*;
    use crate::fixtures::*;

    #[test]
    fn a_host_that_runs_with_no_record_is_put_down_to_its_clusters_tenant() {
        let host = |n: u8| json!({ "name": format!("r{n}"), "address": format!("10.0.1.{n}"), "hostKey": "" });
        let mut fleet = Fleet::new();
        fleet.add(site(json!({
            "metadata": { "finalizers": [keys::FINALIZER] },
            "spec": { "provider": "baremetal", "hosts": [host(3), host(4)] },
            "status": { "claims": { "r3": { keys::MACHINE_TAG: "w-uid" } } },
        })));
        fleet.add(cluster(json!({ "metadata": { "labels": { keys::TENANT_LABEL: "acme" } } })));
        fleet.add_running(worker("w", 3, json!({})));
        let plan = fleet.plan_global();
        let used = plan.writes.values().find_map(|write| match &write.object {
            Object::Site(site) => Some(json!(site.status.as_ref()?.used_hosts)),
            _ => None,
        });
        assert_eq!(used, Some(json!({ "r3": { "address": "10.0.1.3", "tenant": "acme" } })));
    }
}
