//! Takes over a Machine that another controller made, with its server and its Node as they are.

use kube::ResourceExt;
use stockman_api::{FaultKind, Machine, ResolvedSpec, keys, validation};

use super::{foreign::is_own_worker, hooks, lifecycle::Lifecycle};
use crate::{
    Outcome, Task, Waiting,
    facts::{is_control_plane, native_site},
    objects::Managed,
    pass::Pass,
};

/// Returns the resolved spec that the Machine would get. Its server must have a Node in the
/// cluster, since nothing else shows that the server belongs to this cluster.
pub fn resolved_spec(pass: &Pass<'_>, machine: &Machine) -> Result<ResolvedSpec, Waiting> {
    let refuse = |cause: &str| Waiting::NotAdoptable(cause.to_owned());
    pass.live_cluster().ok_or(Waiting::NoCluster)?;
    let site = native_site(pass, &machine.spec)
        .ok_or(refuse("its providerSpec is not for the cloud of the Cluster's Site"))?;
    if site.was_never_reached() {
        return Err(pass.inventory(&site.name_any()).err().unwrap_or(Waiting::Preparing));
    }
    if is_control_plane(machine)
        || machine.labels().get(keys::ROLE_LABEL).is_some_and(|role| role == "master")
    {
        return Err(refuse("it is part of a control plane that Stockman did not start"));
    }
    let id = machine.spec.provider_id.as_ref().ok_or(refuse("it has no spec.providerID"))?;
    let is_twin = |other: &&Machine| {
        other.spec.provider_id.as_ref() == Some(id) && other.name_any() != machine.name_any()
    };
    if let Some(twin) = pass.scope.machines.values().find(is_twin) {
        return Err(refuse(&format!("machine {} names the same server", twin.name_any())));
    }
    let mut found = pass
        .nodes()?
        .iter()
        .filter(|(name, node)| node.provider_id.as_ref() == Some(id) && !is_own_worker(pass, name));
    let found = found.next().filter(|_| found.next().is_none());
    let (node, _) = found.ok_or(refuse("no one Node of the cluster has its providerID"))?;
    Ok(ResolvedSpec {
        adopted_node: Some(node.clone()),
        ..validation::native_machine(machine, site)?
    })
}

impl Lifecycle<'_, '_> {
    /// Waits until an adopted Machine's server carries this store's tags.
    pub(super) fn take_over(&mut self) -> Outcome {
        if self.resolved_spec.adopted_node.is_none() || self.status.conditions.holds(keys::ADOPTED)
        {
            return Ok(());
        }
        let Some(provider_id) = self.machine.spec.provider_id.clone() else { return Ok(()) };
        if self.instances()?.iter().any(|instance| instance.provider_id == provider_id) {
            self.note(keys::ADOPTED, true, "");
            return Err(Waiting::Adopting);
        }
        let task = Task::TakeOverServer {
            machine: self.machine.id(),
            cluster: self.pass.cluster.map(ResourceExt::name_any).unwrap_or_default(),
            site: self.resolved_spec.site.clone(),
            provider_id,
        };
        match self.pass.wait_for(task, "take over the server", Waiting::Adopting) {
            // The server is gone or somebody else's, so the Machine may go, and touches nothing.
            Waiting::StepFailed { fault, .. }
                if fault.kind == FaultKind::Invalid && self.machine.is_deleting() =>
            {
                hooks::release_unresolved(self.pass, self.machine)
            }
            waiting => Err(waiting),
        }
    }

    pub(super) fn node_name(&self) -> String {
        self.resolved_spec.adopted_node.clone().unwrap_or_else(|| self.machine.name_any())
    }
}
