//! Which clusters a caller may see and change.

use kube::ResourceExt;
use stockman_api::{Cluster, Machine, TenantRole};
use stockman_gateways::{Call, Cause, Failure, Principal, Result, model::Address};
use stockman_planner::Scope;

pub fn may_on(call: &Call, cluster: &Cluster, role: TenantRole) -> bool {
    let Principal::Tenant(tenant) = &call.caller.principal else { return true };
    let Some(address) = Address::of(cluster) else { return false };
    address.tenant == tenant.name_any()
        && call.site("site", &address.site).is_ok()
        && call.caller.may(role, address.workspace.as_deref())
}

pub fn no_such_cluster() -> Failure {
    Cause::NotFound.with("there is no such cluster")
}

pub fn cluster_of<'s>(call: &Call, scope: &'s Scope, role: TenantRole) -> Result<&'s Cluster> {
    let cluster = scope.cluster().ok_or_else(no_such_cluster)?;
    ensure_may_on(call, cluster, role).map(|()| cluster)
}

/// Another tenant's cluster gets the same answer as one that does not exist.
pub fn ensure_may_on(call: &Call, cluster: &Cluster, role: TenantRole) -> Result<()> {
    if !may_on(call, cluster, TenantRole::Viewer) {
        return Err(no_such_cluster());
    }
    if !may_on(call, cluster, role) {
        return Err(Cause::Forbidden.with(format!("this needs the role {}", role.names()[0])));
    }
    Ok(())
}

pub fn cluster_in(call: &Call, namespace: &str, role: TenantRole) -> Result<Cluster> {
    let scope = call.gateway.view.scope(namespace).ok_or_else(no_such_cluster)?;
    cluster_of(call, &scope, role).cloned()
}

/// For a caller who may edit its cluster. A tenant's control plane is the operator's to run.
pub fn may_restart(call: &Call, machine: &Machine) -> bool {
    call.caller.is_operator() || machine.pool_name().is_some()
}
