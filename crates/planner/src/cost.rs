//! What machines cost, by the prices of their Sites' machine types.

use std::collections::BTreeMap;

use kube::ResourceExt;
use stockman_api::{Kind, Machine, Power, Tenant, validation};

use crate::{Scope, Snapshot, Verb, pass::Pass};

/// A type that its Site no longer lists keeps the price that it had.
fn price(snapshot: &Snapshot, machine: &Machine) -> Option<u32> {
    let resolved_spec = machine.resolved_spec()?;
    let (ordered, site) = (&resolved_spec.machine_type, snapshot.sites.get(&resolved_spec.site)?);
    let listed = site.spec.machine_types.iter().find(|listed| {
        listed.name == ordered.name
            || ordered.id.as_ref() == listed.id.as_ref().or(Some(&listed.name))
    });
    listed.map_or(ordered.price, |listed| listed.price)
}

/// A Machine counts from when it has an instance, and not while that is stopped. Returns `None` if
/// no Machine has a price.
pub fn of_cluster(snapshot: &Snapshot, scope: &Scope) -> Option<u32> {
    let cost = |machine: &Machine| {
        let price = price(snapshot, machine)?;
        let inventory = snapshot.inventories.get(&machine.resolved_spec()?.site);
        let instances = inventory.and_then(|found| found.instances.get(machine.machine_uid()));
        let is_stopped =
            instances.is_some_and(|all| all.iter().all(|own| own.power == Power::Stopped));
        Some(if machine.spec.provider_id.is_none() || is_stopped { 0 } else { price })
    };
    scope.machines.values().filter_map(cost).reduce(u32::saturating_add)
}

pub fn report_tenants(pass: &mut Pass<'_>) {
    let mut costs: BTreeMap<&str, u32> = BTreeMap::new();
    for cluster in pass.snapshot.scopes.values().filter_map(Scope::cluster) {
        let cost = cluster.status.as_ref().and_then(|status| status.cost);
        if let Some((tenant, cost)) = cluster.tenant_name().zip(cost) {
            let sum = costs.entry(tenant).or_default();
            *sum = sum.saturating_add(cost);
        }
    }
    for tenant in pass.snapshot.tenants.values() {
        let mut status = tenant.status.clone().unwrap_or_default();
        let cost = costs.get(&*tenant.name_any()).copied();
        (status.cost, status.observed_generation) = (cost, tenant.metadata.generation);
        let outcome = validation::tenant(tenant).map_err(Into::into);
        pass.conclude(Kind::Tenant, tenant, &mut status.conditions, &outcome);
        if tenant.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, Tenant { status: Some(status), ..tenant.clone() });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    #[test]
    fn only_running_machines_with_a_price_count() {
        let mut fleet = Fleet::new();
        let cost = |fleet: &Fleet| of_cluster(&fleet.snapshot, fleet.pass().scope);
        fleet.add_running(worker("one", 3, json!({})));
        fleet.add_running(worker("two", 4, json!({})));
        assert_eq!(cost(&fleet), None);
        let priced = json!({ "name": "small", "cpus": 2, "memoryMiB": 4096, "price": 7 });
        fleet.add(site(json!({ "spec": { "machineTypes": [priced] } })));
        assert_eq!(cost(&fleet), Some(14));
        fleet.add_instance("two").power = Power::Stopped;
        assert_eq!(cost(&fleet), Some(7));
    }
}
