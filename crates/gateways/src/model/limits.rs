//! How much a tenant may have, and a cluster can hold.

use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use stockman_api::{Cluster, DeletedCluster, NodePool, Quota, Range, Tenant, keys, validation};
use stockman_planner::Scope;

use super::{Offer, Stored, TenantRecord};
use crate::{
    call::Call,
    failure::{Cause, Result},
};

const MOST_POOLS: usize = 500;
const DEFAULT_DELETED_MIB: u32 = 10_240;
const MIB: u64 = 1 << 20;

/// What quotas count.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Usage {
    clusters: u64,
    pub(super) machines: u64,
    pools: u64,
    store_bytes: u64,
    hosted_cpus: u64,
    hosted_memory_mib: u64,
    hosted_disk_gib: u64,
}

/// One field of a Tenant's `quota`.
struct Bound {
    field: &'static str,
    unit: &'static str,
    default: u32,
    given: fn(&Quota) -> Option<u32>,
    used: fn(&Usage) -> u64,
    /// How many of what `used` returns make one `unit`.
    per_unit: u64,
}

const fn bound(
    field: &'static str,
    unit: &'static str,
    default: u32,
    given: fn(&Quota) -> Option<u32>,
    used: fn(&Usage) -> u64,
) -> Bound {
    Bound { field, unit, default, given, used, per_unit: 1 }
}

#[rustfmt::skip]
const BOUNDS: [Bound; 7] = [
    bound("clusters", "clusters", 10, |quota| quota.clusters, |usage| usage.clusters),
    bound("machines", "machines", 500, |quota| quota.machines, |usage| usage.machines),
    bound("pools", "pools", 100, |quota| quota.pools, |usage| usage.pools),
    bound("hostedCpus", "CPUs of hosted control planes", 32,
        |quota| quota.hosted_cpus, |usage| usage.hosted_cpus),
    bound("hostedMemoryMiB", "MiB of hosted control planes' memory", 65_536,
        |quota| quota.hosted_memory_mib, |usage| usage.hosted_memory_mib),
    bound("hostedDiskGiB", "GiB of hosted control planes' disks", 128,
        |quota| quota.hosted_disk_gib, |usage| usage.hosted_disk_gib),
    Bound {
        per_unit: MIB,
        ..bound("storeMiB", "MiB in the store", 32, |quota| quota.store_mib, |usage| usage.store_bytes)
    },
];

impl Usage {
    pub(super) fn of_cluster(cluster: &Cluster, offer: &Offer) -> Self {
        let plane = &cluster.spec.control_plane;
        let machines = u64::from(plane.replicas);
        let store_bytes = cluster.stored_bytes() as u64;
        let mut usage = Self { clusters: 1, machines, store_bytes, ..Self::default() };
        let site = match cluster.endpoint() {
            Some(endpoint) => offer.site(&endpoint.site).ok(),
            None => offer.control_plane_site(cluster).ok(),
        };
        if let Some(site) = site.filter(|site| site.capabilities().shares_kernel)
            && let Ok(size) = validation::control_plane_type(site, plane.machine_type.as_deref())
        {
            usage.hosted_cpus = machines * u64::from(size.cpus);
            usage.hosted_memory_mib = machines * u64::from(size.memory_mib);
            usage.hosted_disk_gib = machines * Quota::HOSTED_MACHINE_DISK_GIB;
        }
        usage
    }

    pub(super) fn of_pool(pool: &NodePool) -> Self {
        // Those that are still leaving count, since a tenant can block their drains.
        let present = pool.status.as_ref().map_or(0, |status| status.replicas);
        let machines = u64::from(pool.largest_size().max(present));
        let in_each_machine = json!([pool.spec.labels, pool.spec.taints]).to_string().len() as u64;
        let store_bytes = pool.stored_bytes() as u64 + machines * in_each_machine;
        Self { pools: 1, machines, store_bytes, ..Self::default() }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            clusters: with(self.clusters, other.clusters),
            machines: with(self.machines, other.machines),
            pools: with(self.pools, other.pools),
            store_bytes: with(self.store_bytes, other.store_bytes),
            hosted_cpus: with(self.hosted_cpus, other.hosted_cpus),
            hosted_memory_mib: with(self.hosted_memory_mib, other.hosted_memory_mib),
            hosted_disk_gib: with(self.hosted_disk_gib, other.hosted_disk_gib),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Returns what this adds to `before`.
    pub(super) fn beyond(self, before: Option<Self>) -> Self {
        self.combine(before.unwrap_or_default(), u64::saturating_sub)
    }
}

/// How much of one of its quotas a tenant has used.
#[derive(Serialize)]
pub struct QuotaUse {
    field: &'static str,
    unit: &'static str,
    used: u64,
    most: u32,
}

impl Call {
    /// By what the manager knows, for showing. Only the store can count a tenant's bytes in it.
    pub fn quota_use<'a>(
        &self,
        tenant: &Tenant,
        scopes: impl Iterator<Item = &'a Scope>,
    ) -> Vec<QuotaUse> {
        let mut usage = Usage::default();
        for (scope, cluster) in scopes.filter_map(|scope| Some((scope, scope.cluster()?))) {
            if cluster.tenant_name() == tenant.metadata.name.as_deref() {
                usage = usage.plus(Usage::of_cluster(cluster, &self.offer));
                usage = scope.pools.values().map(Usage::of_pool).fold(usage, Usage::plus);
            }
        }
        let of_bound = |Bound { field, unit, default, given, used, .. }| QuotaUse {
            field,
            unit,
            used: used(&usage),
            most: given(&tenant.spec.quota).unwrap_or(default),
        };
        BOUNDS.into_iter().filter(|bound| bound.per_unit == 1).map(of_bound).collect()
    }

    pub(super) fn check_admission(&self, cluster: &Cluster) -> Result<()> {
        let name = &cluster.spec.site;
        if self.is_admitted_to(self.site("site", name)?) {
            return Ok(());
        }
        Err(Cause::Forbidden.with(format!(
            "this tenant keeps its clusters on {name:?}, and needs the operator to admit it there before it can have a new one"
        )))
    }

    /// For a new cluster and its first pool together, so that neither is made without the other.
    pub async fn check_quota_for(&self, cluster: &Cluster, pool: &NodePool) -> Result<()> {
        self.check_quota(Usage::of_cluster(cluster, &self.offer).plus(Usage::of_pool(pool))).await
    }

    /// A deleted cluster that comes back is held to all that a new one is, and frees what it had kept.
    pub async fn check_revival(&self, cluster: &Cluster, pools: &[NodePool]) -> Result<()> {
        self.check_admission(cluster)?;
        let usage = pools
            .iter()
            .map(Usage::of_pool)
            .fold(Usage::of_cluster(cluster, &self.offer), Usage::plus);
        self.check_quota(usage).await
    }

    /// A deletion is never refused for this. The tenant's next cluster is.
    pub(super) fn check_what_is_kept(&self) -> Result<()> {
        let Some(tenant) = self.caller.tenant() else { return Ok(()) };
        let most = tenant.spec.quota.deleted_mib.unwrap_or(DEFAULT_DELETED_MIB);
        let (name, fleet) = (tenant.name_any(), self.gateway.view.unscoped());
        let is_tenants =
            |record: &&DeletedCluster| record.spec.labels.get(keys::TENANT_LABEL) == Some(&name);
        let kept =
            fleet.deleted.values().filter(is_tenants).filter(|record| record.is_restorable());
        let has: u64 = kept.map(|record| u64::from(record.spec.size_mib.max(1))).sum();
        if has > most.into() {
            return Err(Cause::OverQuota.with(format!(
                "this is past the tenant's quota of {most} MiB of deleted clusters' backups: it has {has}; purge one in the console, or the operator can raise quota.deletedMiB"
            )));
        }
        Ok(())
    }

    pub(crate) async fn check_quota_for_record<R: TenantRecord>(
        &self,
        before: Option<&R>,
        after: &R,
    ) -> Result<()> {
        if before.is_none() {
            self.gateway.ensure_room_for::<R>(after.tenant()).await?;
        }
        let usage = |record: &R| Usage {
            store_bytes: json!(record).to_string().len() as u64,
            ..Usage::default()
        };
        self.check_quota(usage(after).beyond(before.map(usage))).await
    }

    /// A tenant that is over a quota may still change what does not add to that one.
    pub(super) async fn check_quota(&self, growth: Usage) -> Result<()> {
        let Some(tenant) = self.caller.tenant().filter(|_| growth != Usage::default()) else {
            return Ok(());
        };
        let usage = self.usage(&tenant.name_any(), growth.store_bytes > 0).await?;
        for Bound { field, unit, default, given, used, per_unit } in BOUNDS {
            let most = given(&tenant.spec.quota).unwrap_or(default);
            let (has, more) = (used(&usage), used(&growth));
            if more > 0 && has + more > u64::from(most) * per_unit {
                let (has, more) = (has / per_unit, more.div_ceil(per_unit));
                return Err(Cause::OverQuota.with(format!(
                    "this is past the tenant's quota of {most} {unit}: it has {has}, and this adds {more}; the operator can raise quota.{field}"
                )));
            }
        }
        Ok(())
    }

    async fn usage(&self, tenant: &str, with_records: bool) -> Result<Usage> {
        let mut usage = Usage::default();
        if with_records {
            usage.store_bytes = self.gateway.bytes_of_records(tenant).await?;
        }
        for (_, cluster) in self.gateway.clusters(tenant).await? {
            usage = usage.plus(Usage::of_cluster(&cluster, &self.offer));
            let pools = self.gateway.pools(&cluster).await?;
            usage = pools.iter().map(Usage::of_pool).fold(usage, Usage::plus);
        }
        Ok(usage)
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
