//! A machine's whole configuration, gathered from its Machine, its Cluster and its Site.

use stockman_api::{
    Cluster, Digest, Kind, Machine, MachineId, Revision,
    agent::{NodeConfig, RoleConfig, VersionedNodeConfig},
};

use super::{certificates, control_plane, firewall, inputs::Inputs, worker};
use crate::{Scope, Snapshot, enrolment};

/// Returns `None` until every part is known. The agent then keeps what it has.
pub fn desired(
    snapshot: &Snapshot,
    inputs: &impl Inputs,
    id: &MachineId,
) -> Option<VersionedNodeConfig> {
    let scope = snapshot.scopes.get(&id.namespace)?;
    let machine = scope.machine(id)?;
    let cluster = scope.cluster()?;
    let resolved_spec = machine.resolved_spec()?;
    // A restored store may be behind its machines, and says nothing until a person confirms it.
    if snapshot.paused || has_unreadable_settings(snapshot, scope, cluster, machine) {
        return None;
    }

    let membership = resolved_spec.etcd_membership;
    let trusted = membership.map_or(cluster.trusted_authority(), |member| member.authority);
    let api_server = inputs.api_server(cluster, trusted)?;
    let role_config = match membership {
        Some(membership) => RoleConfig::ControlPlane(control_plane::config(
            snapshot, inputs, cluster, machine, membership,
        )?),
        None => RoleConfig::Worker(worker::config(snapshot, scope, inputs, machine)?),
    };
    let restore_generation =
        membership.map_or(cluster.restore_generation(), |member| member.restore_generation);
    let control_plane = scope.etcd_members().filter(|peer| {
        peer.etcd_membership().is_some_and(|member| member.restore_generation == restore_generation)
    });
    let managers = match snapshot.sites.get(&resolved_spec.site) {
        Some(site) if site.capabilities().is_remote => {
            Vec::from_iter(enrolment::advertised_manager(site))
        }
        _ => snapshot.managers.clone(),
    };
    let revision = resolved_spec.revision.as_deref();
    let node_config = NodeConfig {
        name: id.name.clone(),
        address: machine.internal_address()?,
        cluster: cluster.foundation()?.clone(),
        server: api_server.url,
        control_plane: control_plane.filter_map(Machine::internal_address).collect(),
        cluster_ca: api_server.ca,
        authority: scope.authority().map_or(1, |signing| signing.generation),
        certificate_seconds: certificates::lifetime_in(cluster).as_secs(),
        detached: cluster.is_detaching(),
        restores: finished_restores(cluster),
        managers,
        manager_ca: snapshot.manager_ca.clone(),
        revision: revision.map(Revision::id),
        agent: revision.map(|revision| revision.agent),
        built_in_network: cluster.has_built_in_network(),
        firewall: firewall::of(snapshot, scope, machine),
        machines: firewall::machines(scope, resolved_spec),
        files: revision.map(|revision| revision.files.clone()).unwrap_or_default(),
        role_config,
    };
    Some(VersionedNodeConfig { id: Digest::of_json(&node_config), node_config })
}

fn finished_restores(cluster: &Cluster) -> u32 {
    match cluster.restore() {
        None => 0,
        Some(restore) if restore.done => restore.number,
        Some(restore) => restore.number.saturating_sub(1),
    }
}

/// Settings that cannot be read would pass for settings that were removed.
fn has_unreadable_settings(
    snapshot: &Snapshot,
    scope: &Scope,
    cluster: &Cluster,
    machine: &Machine,
) -> bool {
    let global = &snapshot.global;
    let machines_site = machine.resolved_spec().map(|resolved_spec| resolved_spec.site.as_str());
    cluster.awaits_template()
        || scope.is_unreadable(Kind::NodePool, machine.pool_name())
        || global.is_unreadable(Kind::Site, machines_site)
        || global.is_unreadable(Kind::Site, Some(&cluster.spec.site))
}
