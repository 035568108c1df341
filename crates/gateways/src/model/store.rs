//! Reads and writes go to the store itself, so a client always sees its own changes.

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use stockman_api::{Cluster, NodePool, StringMap, keys, validation};

use super::{Address, Stored, limits::Usage, outside_name};
use crate::{
    audit::{self, Change},
    call::Call,
    failure::{Cause, Failure, Result, raced},
    gateway::Gateway,
};

/// The manager writes statuses all the while, and each of those fails a write that read before it.
const TRIES: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    IfChanged,
    /// So that of several writers with one version in their condition, only one succeeds.
    Always,
    /// Checks it and changes nothing.
    Never,
}

fn params(write: Write) -> PostParams {
    PostParams { dry_run: write == Write::Never, field_manager: Some("stockman-api".to_owned()) }
}

fn users_part(object: &impl Stored) -> (StringMap, StringMap) {
    (object.labels().clone(), object.annotations().clone())
}

/// The store would refuse too, in words that are an operator's.
pub(crate) fn ensure_unprotected(cluster: &Cluster) -> Result<()> {
    if cluster.spec.deletion_protection && !cluster.is_deleting() {
        let name = outside_name(cluster);
        return Err(Cause::WrongState
            .with(format!("the operator has protected cluster {name:?} from deletion")));
    }
    Ok(())
}

/// `object` is `cluster`, or one of its pools.
pub fn ensure_deletable(cluster: &Cluster, object: &impl Stored) -> Result<()> {
    if object.uid() == cluster.uid() {
        return ensure_unprotected(cluster);
    }
    match object.labels().get(keys::TEMPLATE_LABEL).filter(|_| !cluster.is_deleting()) {
        Some(template) => Err(Cause::WrongState
            .with(format!("template {template} would make it again; resize it to 0 instead"))),
        None => Ok(()),
    }
}

impl Gateway {
    pub fn api<K: Stored>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.view.store.clone(), namespace)
    }

    /// By Site and then by name.
    pub(crate) async fn clusters(&self, tenant: &str) -> Result<Vec<(Address, Cluster)>> {
        let selector = ListParams::default().labels(&format!("{}={tenant}", keys::TENANT_LABEL));
        let listed = Api::<Cluster>::all(self.view.store.clone()).list(&selector).await?;
        let mut found: Vec<_> =
            listed.into_iter().filter_map(|c| Some((Address::of(&c)?, c))).collect();
        found.sort_by_key(|(address, _)| (address.site.clone(), address.name.clone()));
        Ok(found)
    }

    pub(crate) async fn cluster(&self, address: &Address) -> Result<Option<Cluster>> {
        let stored = self.api(&address.namespace()).get_opt(&address.cluster_name()).await?;
        Ok(stored.filter(|cluster| Address::of(cluster).as_ref() == Some(address)))
    }

    /// By outside name, whichever API they came through.
    pub async fn pools(&self, cluster: &Cluster) -> Result<Vec<NodePool>> {
        let api = self.api(&cluster.namespace().unwrap_or_default());
        let mut pools = api.list(&ListParams::default()).await?.items;
        pools.sort_by_cached_key(outside_name);
        Ok(pools)
    }

    pub(crate) async fn pool(&self, cluster: &Cluster, name: &str) -> Result<Option<NodePool>> {
        Ok(self.pools(cluster).await?.into_iter().find(|pool| outside_name(pool) == name))
    }

    /// Charges a write to its tenant, and notes it for the audit log unless it has surely failed.
    pub(super) fn account_for<T>(
        &self,
        tenant: Option<&str>,
        bytes: usize,
        change: Option<Change>,
        result: Result<T>,
    ) -> Result<T> {
        let change = match &result {
            Ok(_) => change,
            Err(failure) if failure.cause == Cause::Unavailable => change.map(Change::unconfirmed),
            Err(_) => return result,
        };
        change.into_iter().for_each(audit::note);
        tenant.into_iter().for_each(|tenant| self.rate_limits.wrote(tenant, bytes));
        result
    }

    /// `object` is `cluster`, or one of its pools.
    pub async fn delete<K: Stored>(&self, cluster: &Cluster, object: &K) -> Result<()> {
        ensure_deletable(cluster, object)?;
        let only = Preconditions { uid: object.uid(), resource_version: None };
        let params = DeleteParams::background().preconditions(only);
        let api = self.api::<K>(&object.namespace().unwrap_or_default());
        let deleted = match api.delete(&object.name_any(), &params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            Ok(_) if object.is_deleting() => return Ok(()),
            other => other.map(drop).map_err(Failure::from),
        };
        let change = Change::deletion(object).on_cluster(outside_name(cluster));
        self.account_for(cluster.tenant_name(), object.stored_bytes(), Some(change), deleted)
    }

    /// With no check of its own. `after` is `cluster`, or one of its pools.
    pub(crate) async fn save<K: Stored>(
        &self,
        cluster: &Cluster,
        before: Option<&K>,
        after: K,
        write: Write,
    ) -> Result<K> {
        if let Some(before) = before {
            if before.is_deleting() {
                return Err(Cause::WrongState.with("it is being deleted; wait until it is gone"));
            }
            if write != Write::Always
                && after.has_spec_of(before)
                && users_part(&after) == users_part(before)
            {
                return Ok(after);
            }
        }
        if write == Write::Never {
            return self.write(before, after, write).await;
        }
        let change = Change::between(before, &after).on_cluster(outside_name(cluster));
        let bytes = after.stored_bytes();
        let saved = self.write(before, after, write).await;
        self.account_for(cluster.tenant_name(), bytes, Some(change), saved)
    }

    async fn write<K: Stored>(&self, before: Option<&K>, mut after: K, write: Write) -> Result<K> {
        let (api, name) = (self.api::<K>(&after.namespace().unwrap_or_default()), after.name_any());
        let Some(before) = before else {
            return match write {
                Write::Never => Ok(after),
                _ => Ok(api.create(&params(write), &after).await?),
            };
        };
        after.touch(before);
        for _ in 0..TRIES {
            match api.replace(&name, &params(write), &after).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                other => return Ok(other?),
            }
            let now = api.get_opt(&name).await?.ok_or_else(raced)?;
            let mark = |object: &K| (object.uid(), object.meta().generation, users_part(object));
            if mark(&now) != mark(before) {
                break;
            }
            let ObjectMeta { labels, annotations, .. } = after.meta().clone();
            *after.meta_mut() = ObjectMeta { labels, annotations, ..now.meta().clone() };
        }
        Err(raced())
    }

    async fn make_namespace(&self, cluster: &Cluster) -> Result<()> {
        let api = Api::<Namespace>::all(self.view.store.clone());
        let name = cluster.namespace().unwrap_or_default();
        match api.get_opt(&name).await? {
            Some(old) if old.metadata.deletion_timestamp.is_some() => Err(Cause::WrongState
                .with("an earlier cluster of this name is being cleared away; try again shortly")),
            Some(_) => Ok(()),
            None => {
                let labels = Address::of(cluster).as_ref().map(Address::labels);
                let metadata = ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() };
                let namespace = Namespace { metadata, ..Namespace::default() };
                Ok(api.create(&params(Write::Always), &namespace).await.map(drop)?)
            }
        }
    }
}

impl Call {
    pub async fn save_cluster(
        &self,
        before: Option<&Cluster>,
        after: Cluster,
        write: Write,
    ) -> Result<Cluster> {
        let (after, template_pools) = match before {
            None => self.with_template(after)?,
            Some(before) => self.check_overrides(before, &after).map(|()| (after, Vec::new()))?,
        };
        validation::cluster(&after, &self.offer.sites, &self.offer.releases)?;
        let ranges = |cluster: &Cluster| Vec::from_iter(cluster.reserved_ranges());
        if ranges(&after) != before.map(ranges).unwrap_or_default() {
            let snapshot = self.gateway.view.snapshot();
            let others = snapshot.scopes.values().filter_map(|scope| scope.cluster());
            validation::address_pools(&after, &self.offer.sites, others)?;
        }
        if before.is_none() {
            self.check_admission(&after)?;
            self.check_fleet_has_room()?;
            self.check_what_is_kept()?;
        }
        let usage = |cluster| Usage::of_cluster(cluster, &self.offer);
        let with_pools = template_pools.iter().map(Usage::of_pool).fold(usage(&after), Usage::plus);
        self.check_quota(with_pools.beyond(before.map(usage))).await?;
        if before.is_none() && write != Write::Never {
            self.gateway.make_namespace(&after).await?;
        }
        let saved = self.gateway.save(&after, before, after.clone(), write).await?;
        // The store drops a new object's status, and the reply is to show the spec that will be in effect.
        let completed =
            saved.awaits_template().then(|| saved.with_status(after.status).ok()).flatten();
        Ok(completed.unwrap_or(saved))
    }

    pub async fn save_pool(
        &self,
        cluster: &Cluster,
        before: Option<&NodePool>,
        after: NodePool,
        write: Write,
    ) -> Result<NodePool> {
        if cluster.is_deleting() {
            return Err(Cause::WrongState.with("its cluster is being deleted"));
        }
        self.check_pool_change(cluster, before, &after)?;
        validation::node_pool(&after, cluster, &self.offer.sites)?;
        let more = after.largest_size().saturating_sub(before.map_or(0, NodePool::largest_size));
        if more > 0 || before.is_none() {
            self.check_room(cluster, before.is_none(), more).await?;
        }
        let mut growth = Usage::of_pool(&after).beyond(before.map(Usage::of_pool));
        // Machines that are still leaving are counted as used, and not as room to grow into.
        growth.machines = more.into();
        self.check_quota(growth).await?;
        self.gateway.save(cluster, before, after, write).await
    }
}
