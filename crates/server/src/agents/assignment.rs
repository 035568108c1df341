//! What a machine is told to run, gathered from its Machine, its Cluster and the catalogue.

use kube::ResourceExt;
use stockman_api::{
    Digest, MachineId, ProviderKind, Role,
    agent::{Assignment, Duty, Revision, WorkerDuty},
};

use crate::Server;

/// `None` until every part is known.
pub fn current(server: &Server, id: &MachineId) -> Option<Revision> {
    let state = server.fleet.state();
    let scope = state.snapshot.scopes.get(&id.namespace)?;
    let machine = scope.machines.get(&id.name).filter(|machine| machine.id() == *id)?;
    let (cluster, admission) = (scope.cluster()?, machine.admission()?);
    let (foundation, (api_server, cluster_ca)) = (cluster.foundation()?, state.server(cluster)?);
    let programs = state.programs.get(&foundation.version)?;
    let duty = match admission.role {
        Role::ControlPlane => Duty::ControlPlane(
            state.credentials(cluster)?.duty(state.snapshot.node_grace_seconds(cluster)),
        ),
        Role::Worker => {
            let loaded = server.fleet.settings.images.list(&cluster.uid()?).ok()?;
            Duty::Worker(WorkerDuty {
                provider_id: machine.spec.provider_id.clone()?,
                machine_type: admission.machine_type,
                shares_host: state.snapshot.sites.get(&admission.site)?.spec.provider
                    == ProviderKind::Local,
                runs_proxy: !cluster.is_external() || cluster.has_built_in_network(),
                taints: stockman_planner::first_taints(),
                images: programs
                    .images()
                    .into_iter()
                    .chain(loaded.iter().map(|image| image.archive))
                    .collect(),
            })
        }
    };
    let assignment = Assignment {
        name: id.name.clone(),
        address: machine.internal_address()?,
        cluster: foundation.clone(),
        server: api_server,
        cluster_ca,
        built_in_network: cluster.has_built_in_network(),
        files: programs.for_role(admission.role),
        duty,
    };
    Some(Revision { id: Digest::of_json(&assignment), assignment })
}
