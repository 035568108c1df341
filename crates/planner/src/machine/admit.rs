//! Fixes what a Machine is, and stores that, before anything is created for it.

use kube::ResourceExt;
use stockman_api::{
    Cluster, Condition, Machine, MachineStatus, Phase, Placement, Role, Seat, Site, Stamp, keys,
    validation,
};

use super::{adopt, fail, is_control_plane, native_site};
use crate::{Waiting, control_plane, objects::Managed, pass::Pass, revision};

pub fn admit(pass: &Pass<'_>, machine: &Machine, status: &mut MachineStatus) -> Waiting {
    let Some(cluster) = pass.live_cluster() else { return Waiting::NoCluster };
    let mut invalid = |message: String| fail(status, Some("InvalidConfiguration"), message);
    let checked = match native_site(pass, &machine.spec) {
        _ if adopt::is_asked(machine) => Ok(adopt::admission(pass, machine).ok()),
        Some(site) => validation::native_machine(machine, site).map(Some),
        None => validation::machine(machine, &pass.snapshot.sites),
    };
    let mut admission = match checked {
        Ok(Some(admission)) => admission,
        Ok(None) => return Waiting::Provisioning,
        Err(problem) => return invalid(problem.to_string()),
    };
    let Some(current) = cluster.foundation().map(|own| own.version) else {
        return Waiting::Provisioning;
    };
    let version = *admission.version.get_or_insert(current);
    if is_control_plane(machine) {
        admission.role = Role::ControlPlane;
        admission.seat = seat(pass, cluster, machine);
        if admission.seat.is_none() {
            return Waiting::Provisioning;
        }
    } else if !current.supports_node(version) {
        return invalid(format!("a control plane of {current} supports no node of {version}"));
    } else if machine.labels().get(keys::ROLE_LABEL).is_some_and(|role| role == "master") {
        return invalid("only a Cluster's ControlPlaneMachineSet makes such machines".to_owned());
    }
    let site = pass.snapshot.sites.get(&admission.site);
    if site.is_some_and(Managed::is_deleting) {
        return invalid(format!("Site {} is being deleted", admission.site));
    }
    if site.is_some_and(Site::was_never_reached) {
        return pass.inventory(&admission.site).err().unwrap_or(Waiting::Provisioning);
    }
    admission.revision = revision::first(pass, &admission).cloned().map(Box::new);
    status.phase = Some(Phase::Provisioning);
    status.provider_status = Some(admission.into());
    let absent =
        Condition::new("InstanceExists", false, "InstanceNotCreated", String::new(), pass.now);
    status.conditions.set(absent);
    Waiting::Provisioning
}

/// A second etcd would take over the endpoint and hide the cluster's data, so only one machine
/// ever founds it, and the others wait until it has.
fn seat(pass: &Pass<'_>, cluster: &Cluster, machine: &Machine) -> Option<Seat> {
    let rank = |m: &Machine| (m.admission().is_none(), m.name_any());
    let founder = !cluster.is_founded();
    if founder && control_plane::machines(pass).any(|other| rank(other) < rank(machine)) {
        return None;
    }
    let spec = &machine.spec.provider_spec;
    let asked = match Stamp::of(spec) {
        Some(stamp) => Some(stamp.authority),
        None => Placement::parse(spec)?.ok()?.authority,
    };
    let authority = asked.unwrap_or(cluster.trusted_authority());
    Some(Seat { founder, lineage: cluster.lineage(), authority })
}
