//! Resolves a Machine's spec against its Site, and stores that before anything is created for it.

use kube::ResourceExt;
use stockman_api::{
    Cluster, Condition, EtcdMembership, Machine, MachineStatus, Phase, Placement, Role, Site,
    Stamp, keys, validation,
};

use super::{adopt, lifecycle::fail};
use crate::{
    Waiting,
    facts::{self, is_control_plane, native_site},
    objects::Managed,
    pass::Pass,
};

pub fn resolve(pass: &Pass<'_>, machine: &Machine, status: &mut MachineStatus) -> Waiting {
    let Some(cluster) = pass.live_cluster() else { return Waiting::NoCluster };
    let mut invalid = |message: String| fail(status, Some("InvalidConfiguration"), message);
    let checked = match native_site(pass, &machine.spec) {
        _ if facts::is_to_be_adopted(machine) => Ok(adopt::resolved_spec(pass, machine).ok()),
        Some(site) => validation::native_machine(machine, site).map(Some),
        None => validation::machine(machine, &pass.snapshot.sites),
    };
    let mut resolved_spec = match checked {
        Ok(Some(resolved_spec)) => resolved_spec,
        Ok(None) => return Waiting::Provisioning,
        Err(problem) => return invalid(problem.to_string()),
    };
    let Some(current) = cluster.foundation().map(|foundation| foundation.version) else {
        return Waiting::Provisioning;
    };
    let version = *resolved_spec.version.get_or_insert(current);
    if is_control_plane(machine) {
        resolved_spec.role = Role::ControlPlane;
        resolved_spec.etcd_membership = etcd_membership(pass, cluster, machine);
        if resolved_spec.etcd_membership.is_none() {
            return Waiting::Provisioning;
        }
    } else if !current.supports_node(version) {
        return invalid(format!("a control plane of {current} supports no node of {version}"));
    } else if machine.labels().get(keys::ROLE_LABEL).is_some_and(|role| role == "master") {
        return invalid("only a Cluster's ControlPlaneMachineSet makes such machines".to_owned());
    }
    if let Err(problem) = crate::tenancy::may_place(pass.snapshot, cluster, &resolved_spec) {
        return invalid(problem.to_string());
    }
    let site = pass.snapshot.sites.get(&resolved_spec.site);
    if site.is_some_and(Managed::is_deleting) {
        return invalid(format!("Site {} is being deleted", resolved_spec.site));
    }
    if site.is_some_and(Site::was_never_reached) {
        return pass.inventory(&resolved_spec.site).err().unwrap_or(Waiting::Provisioning);
    }
    if let Some(pool) = machine.pool_name().and_then(|name| pass.scope.pools.get(name)) {
        resolved_spec.startup_taints.clone_from(&pool.spec.startup_taints);
    }
    resolved_spec.revision = facts::first_revision(pass, &resolved_spec).cloned().map(Box::new);
    status.phase = Some(Phase::Provisioning);
    status.provider_status = Some(resolved_spec.into());
    let absent =
        Condition::new("InstanceExists", false, "InstanceNotCreated", String::new(), pass.now);
    status.conditions.set(absent);
    Waiting::Provisioning
}

/// Returns `None` while the Machine has to wait for the bootstrap member, or for a restore's
/// volumes. Only one machine may start etcd, since a second etcd would take over the endpoint and
/// hide the cluster's data.
fn etcd_membership(
    pass: &Pass<'_>,
    cluster: &Cluster,
    machine: &Machine,
) -> Option<EtcdMembership> {
    if cluster.awaits_volumes() {
        return None;
    }
    let rank = |candidate: &Machine| (candidate.resolved_spec().is_none(), candidate.name_any());
    let bootstrap_member = !cluster.is_founded();
    if bootstrap_member
        && facts::control_plane_machines(pass).any(|other| rank(other) < rank(machine))
    {
        return None;
    }
    let spec = &machine.spec.provider_spec;
    let (asked, key_stage) = match Stamp::of(spec) {
        Some(stamp) => (Some(stamp.authority), stamp.key_stage),
        None => {
            let placement = Placement::parse(spec)?.ok()?;
            // A Machine that a person wrote names neither, and gets what the cluster has now.
            let key_stage =
                placement.authority.map_or(cluster.key_stage(), |_| placement.key_stage);
            (placement.authority, key_stage)
        }
    };
    let authority = asked.unwrap_or(cluster.trusted_authority());
    Some(EtcdMembership {
        bootstrap_member,
        restore_generation: cluster.restore_generation(),
        authority,
        key_stage,
    })
}
