//! The Cluster that a backup becomes where none exists: the same one again, or a copy.

use kube::{ResourceExt, core::ObjectMeta};
use stockman_api::{
    Cluster, Endpoint, NodePool, StoreId, Version, keys,
    validation::{self, Problem},
};

use crate::{Snapshot, facts, tenancy};

/// `backed_up` had run at `version`, with authorities of that `generation`. What its spec asked for
/// beyond that is left out, so that a backup from before an upgrade or a rotation undoes it.
pub fn revival_of(backed_up: &Cluster, version: Version, generation: u32) -> Cluster {
    let mut spec = backed_up.spec.clone();
    if !version.is_named(&spec.version) {
        spec.version = version.to_string();
    }
    spec.certificates.authority = spec.certificates.authority.min(generation);
    spec.certificates.keys = spec.certificates.keys.min(backed_up.answered_keys());
    let mut annotations = backed_up.annotations().clone();
    for request in [keys::RESTORE, keys::RESTORE_NAMESPACE, keys::DELETION, keys::DETACH] {
        annotations.remove(request);
    }
    let metadata = ObjectMeta {
        name: backed_up.metadata.name.clone(),
        namespace: backed_up.namespace(),
        labels: backed_up.metadata.labels.clone(),
        annotations: Some(annotations),
        finalizers: Some(vec![keys::FINALIZER.to_owned()]),
        ..ObjectMeta::default()
    };
    // It has to run to be restored.
    spec.hibernation.hibernated = false;
    Cluster { metadata, spec, status: None, layers: backed_up.layers.clone() }
}

/// It has none of the original's addresses or hosts. It stays its tenant's, since it holds that
/// tenant's webhooks and pods, and no tenant's API shows it.
pub fn copy_of(revived: Cluster, name: &str, endpoint: Option<String>) -> Result<Cluster, Problem> {
    let mut copy = Cluster::new(name, revived.spec.clone());
    if copy.spec.control_plane.supplied_set {
        let cause =
            "its ControlPlaneMachineSet names the original's load balancer, so it cannot be copied";
        return Err(Problem::new("spec.controlPlane.suppliedSet", cause));
    }
    if endpoint.is_some() && endpoint == copy.spec.control_plane.endpoint {
        return Err(Problem::new("--endpoint", "it is the original's; name another load balancer"));
    }
    copy.metadata.namespace = Some(name.to_owned());
    copy.metadata.finalizers = revived.metadata.finalizers.clone();
    let tenant =
        revived.tenant_name().map(|tenant| (keys::TENANT_LABEL.to_owned(), tenant.to_owned()));
    copy.labels_mut().extend(tenant);
    let spec = &mut copy.spec;
    (spec.control_plane.endpoint, spec.control_plane.virtual_address) = (endpoint, None);
    spec.control_plane.hosts.clear();
    (spec.address_pools, spec.ingress_address) = (Vec::new(), None);
    (spec.certificates.authority, spec.certificates.keys) = (1, 1);
    spec.deletion_protection = false;
    // Its spec is the one that was in effect, in full.
    spec.template = None;
    Ok(copy)
}

/// A Cluster that is about to be made from a backup.
pub struct Arrival<'a> {
    pub cluster: &'a Cluster,
    pub pools: &'a [NodePool],
    /// Unless it is a copy: the Cluster as it was backed up, and the store that it was in.
    pub former: Option<(&'a Cluster, &'a StoreId)>,
}

/// Refuses what could not come up, or would come up beside itself. Returns true if it keeps its endpoint.
pub fn check_arrival(snapshot: &Snapshot, arrival: &Arrival<'_>) -> Result<bool, Problem> {
    const AS_COPY: &str = "or restore a copy with `--as NEW`";
    let cluster = arrival.cluster;
    let namespace = cluster.namespace().unwrap_or_default();
    let is_occupied = |scope: &crate::Scope| {
        !(scope.clusters.is_empty() && scope.machines.is_empty() && scope.unreadable.is_empty())
    };
    if namespace == keys::SYSTEM_NAMESPACE
        || snapshot.scopes.get(&namespace).is_some_and(is_occupied)
    {
        let cause = format!("namespace {namespace} is taken; delete the cluster in it, {AS_COPY}");
        return Err(Problem::new("metadata.name", cause));
    }
    let founded = snapshot.scopes.values().filter_map(|scope| scope.cluster()?.foundation());
    validation::room_for_cluster(founded.count())?;
    let layout = validation::cluster(cluster, &snapshot.sites, &snapshot.releases)?;
    tenancy::may_be_founded(snapshot, cluster)?;
    for pool in arrival.pools {
        validation::node_pool(pool, cluster, &snapshot.sites).map_err(|problem| {
            Problem::new(
                format!("nodepool/{}: {}", pool.name_any(), problem.field),
                problem.message,
            )
        })?;
    }
    let Some((former, store)) = arrival.former else { return Ok(false) };
    let listed = snapshot.inventories.values().flat_map(|inventory| inventory.instances.values());
    let runs_elsewhere = listed.flatten().any(|instance| {
        let owner = &instance.owner;
        owner.store.id == *store
            && *store != snapshot.store.id
            && owner.machine.namespace == namespace
    });
    if runs_elsewhere {
        let cause =
            format!("its machines still exist; take them over with `restore store`, {AS_COPY}");
        return Err(Problem::new("spec.site", cause));
    }
    let Some(address) = former.endpoint().and_then(Endpoint::virtual_address) else {
        return Ok(true);
    };
    if facts::taken_addresses(snapshot, cluster).contains(&address) {
        let cause = format!("another cluster has its address, {address}; delete that, {AS_COPY}");
        return Err(Problem::new("status.endpoint", cause));
    }
    Ok(layout.control_plane_subnet.endpoints.is_some_and(|range| range.contains(&address)))
}
