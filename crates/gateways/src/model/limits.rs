//! How much a tenant may have, and a cluster can hold.

use kube::ResourceExt;
use stockman_api::{Cluster, NodePool, Range, validation};

use crate::{
    call::Call,
    failure::{Cause, Result},
};

const MOST_POOLS: usize = 500;

/// With those that are still leaving, since a tenant can block their drains.
fn machines(pool: &NodePool) -> u64 {
    pool.largest_size().max(pool.status.as_ref().map_or(0, |status| status.replicas)).into()
}

impl Call {
    /// A tenant that is over its quota may still change what does not grow.
    pub async fn check_quota(&self, new_cluster: bool, more_machines: u32) -> Result<()> {
        let Some(tenant) = self.caller.tenant() else { return Ok(()) };
        let most_clusters = tenant.spec.quota.clusters.filter(|_| new_cluster);
        let most = tenant.spec.quota.machines.filter(|_| more_machines > 0);
        if most_clusters.is_none() && most.is_none() {
            return Ok(());
        }
        let clusters = self.gateway.clusters(&tenant.name_any()).await?;
        if let Some(most) = most_clusters.filter(|most| clusters.len() >= *most as usize) {
            return Err(
                Cause::OverQuota.with(format!("the tenant's quota of {most} clusters is used up"))
            );
        }
        let Some(most) = most else { return Ok(()) };
        let mut used = 0;
        for (_, cluster) in &clusters {
            used += u64::from(cluster.spec.control_plane.replicas);
            used += self.gateway.pools(cluster).await?.iter().map(machines).sum::<u64>();
        }
        if used + u64::from(more_machines) > most.into() {
            return Err(Cause::OverQuota.with(format!(
                "the tenant's quota is {most} machines; it has {used}, and this adds {more_machines}"
            )));
        }
        Ok(())
    }

    pub(super) fn check_fleet_has_room(&self) -> Result<()> {
        let snapshot = self.gateway.view.snapshot();
        let clusters = snapshot.scopes.values().map(|scope| scope.clusters.len()).sum();
        validation::room_for_cluster(clusters).map_err(|full| Cause::OverQuota.with(full.message))
    }

    pub(super) async fn check_room(
        &self,
        cluster: &Cluster,
        new_pool: bool,
        more: u32,
    ) -> Result<()> {
        let pools = self.gateway.pools(cluster).await?;
        if new_pool && pools.len() >= MOST_POOLS {
            return Err(Cause::OverQuota.with(format!("a cluster has at most {MOST_POOLS} pools")));
        }
        let ranges = match cluster.foundation() {
            Some(foundation) => foundation.pod_ranges(),
            None => validation::cluster(cluster, &self.offer.sites, &self.offer.releases)?
                .foundation
                .pod_ranges(),
        };
        let room_in = |first: &Range| {
            let family = ranges.iter().filter(|own| own.is_ipv6() == first.is_ipv6());
            (family.map(Range::room_for_nodes).sum::<u64>(), first.to_string())
        };
        let (parts, pods) =
            stockman_api::first_of_each(&ranges).iter().map(room_in).min().unwrap_or_default();
        // One node's part stays free, so that a machine can be replaced.
        let room = parts.saturating_sub(1);
        let nodes =
            pools.iter().map(|pool| u64::from(pool.largest_size())).sum::<u64>() + u64::from(more);
        if more > 0 && nodes > room {
            return Err(Cause::Invalid.at(
                "spec.replicas",
                format!("the cluster's pod range {pods} has room for {room} nodes, and this makes {nodes}"),
            ));
        }
        Ok(())
    }
}
