//! Fixes what a Machine is, and stores that, before anything is created for it.

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Condition, Machine, MachineStatus, Phase, Role, keys, validation};

use super::{fail, is_control_plane};
use crate::{Waiting, objects::Managed, pass::Pass};

pub fn admit(pass: &Pass<'_>, machine: &Machine, status: &mut MachineStatus) -> Waiting {
    let Some(cluster) = pass.live_cluster() else { return Waiting::NoCluster };
    let mut invalid = |message: String| fail(status, Some("InvalidConfiguration"), message);
    let mut admission = match validation::machine(machine, &pass.snapshot.sites) {
        Ok(Some(admission)) => admission,
        Ok(None) => return Waiting::Provisioning,
        Err(problem) => return invalid(problem.to_string()),
    };
    if is_control_plane(machine) {
        // A second, empty etcd would take over the endpoint and hide the cluster's data.
        let rank = |m: &Machine| (m.admission().is_none(), m.name_any());
        let rival = |other: &Machine| is_control_plane(other) && rank(other) < rank(machine);
        if cluster.is_initialized() || pass.scope.machines.values().any(rival) {
            return invalid("the cluster has its control-plane machine already".to_owned());
        }
        admission.role = Role::ControlPlane;
    } else if machine.labels().get(keys::ROLE_LABEL).is_some_and(|role| role == "master") {
        return invalid("only a Cluster's ControlPlaneMachineSet makes such machines".to_owned());
    }
    if pass.snapshot.sites.get(&admission.site).is_some_and(Managed::is_deleting) {
        return invalid(format!("Site {} is being deleted", admission.site));
    }
    status.phase = Some(Phase::Provisioning);
    status.provider_status = Some(json!(admission));
    let absent =
        Condition::new("InstanceExists", false, "InstanceNotCreated", String::new(), pass.now);
    status.conditions.set(absent);
    Waiting::Provisioning
}
