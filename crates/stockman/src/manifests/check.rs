//! Holds manifests against the fleet as it would be with them, before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use stockman_store::documents;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use stockman_api::{
    Cluster, Object, ScopeKey, Version, keys,
    validation::{self, Problem, Sites},
};

use super::{collection::Manifests, known::Known};

impl Manifests {
    /// Returns the releases that their clusters need.
    pub fn check(&mut self, known: &Known) -> Result<BTreeSet<Version>> {
        // With a store, the dry run does this.
        if !known.has_store {
            self.refuse_exports_for_new_store()?;
        }
        self.follow_templates(known)?;
        let clusters = &known.clusters;
        let sites = &known.offer.sites;
        let releases = &known.offer.releases;
        let mut cluster_by_namespace = BTreeMap::new();
        for cluster in clusters.iter().chain(self.clusters()) {
            let namespace_cluster =
                cluster_by_namespace.entry(ScopeKey::of(&cluster.metadata)).or_insert(cluster);
            if namespace_cluster.name_any() == cluster.name_any()
                && namespace_cluster.metadata.deletion_timestamp.is_none()
            {
                *namespace_cluster = cluster;
            }
        }

        let mut seen = BTreeMap::new();
        let mut needed = BTreeSet::new();
        let mut taken: BTreeSet<_> = clusters.iter().map(ResourceExt::namespace).collect();
        // Sites first and pools last, so that a mistake is reported where it was made.
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|entry| entry.document.object.as_ref().map(Object::kind));
        for entry in entries {
            let document = &entry.document;
            let object = &document.object;
            if let Some(first) = seen.insert(documents::title(document), &entry.file) {
                let place = if *first == entry.file {
                    String::new()
                } else {
                    format!(", here and in {first}")
                };
                bail!("{}: metadata.name: it is defined twice{place}; remove one", entry.place());
            }
            let result = match &object {
                Some(object) => check(
                    object,
                    sites,
                    cluster_by_namespace.get(&object.key().scope).copied(),
                    releases,
                ),
                None => Ok(None),
            };
            if let Some(Object::Cluster(cluster)) = &object
                && taken.insert(cluster.namespace())
            {
                validation::room_for_cluster(taken.len() - 1).with_context(|| entry.place())?;
            }
            needed.extend(result.with_context(|| entry.place())?);
            if let Some(Object::Cluster(cluster)) = &object {
                // Another cluster has both its stored addresses and those that it is given here.
                let others = clusters.iter().chain(self.clusters());
                validation::address_pools(cluster, sites, others).with_context(|| entry.place())?;
            }
        }
        needed.extend(
            self.followers.iter().filter_map(|cluster| validation::version(cluster, releases).ok()),
        );
        Ok(needed)
    }
}

fn check(
    object: &Object,
    sites: &Sites,
    namespace_cluster: Option<&Cluster>,
    releases: &[Version],
) -> Result<Option<Version>, Problem> {
    let namespace = object.meta().namespace.clone().unwrap_or_default();
    let misplaced = |message: String| Problem::new("metadata.namespace", message);
    if object.kind().is_namespaced() {
        validation::dns_label("metadata.namespace", &namespace, 63)?;
    }
    if let Some(namespace_cluster) =
        namespace_cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_some())
    {
        return Err(misplaced(format!(
            "Cluster {} is being deleted there; wait until it is gone",
            namespace_cluster.name_any()
        )));
    }
    let site = namespace_cluster.and_then(|cluster| sites.get(&cluster.spec.site));
    let check_native =
        |at, spec| site.map_or(Ok(()), |site| validation::native_provider_spec(at, spec, site));
    match object {
        Object::Site(site) => validation::site(site, sites)?,
        Object::Cluster(_) if namespace == keys::SYSTEM_NAMESPACE => {
            return Err(misplaced(format!("{namespace} is the manager's own; use another")));
        }
        Object::Cluster(cluster) => {
            if let Some(other) = namespace_cluster
                .map(ResourceExt::name_any)
                .filter(|name| *name != cluster.name_any())
            {
                return Err(misplaced(format!(
                    "{namespace} holds Cluster {other} already; use a namespace for each"
                )));
            }
            let addons = &cluster.spec.addons;
            (0..addons.len()).try_for_each(|index| validation::addon(addons, index))?;
            return Ok(Some(validation::cluster(cluster, sites, releases)?.version));
        }
        Object::NodePool(pool) => {
            let no_cluster = || {
                misplaced(format!(
                    "{namespace} has no Cluster; use a cluster's namespace, or add one"
                ))
            };
            validation::node_pool(pool, namespace_cluster.ok_or_else(no_cluster)?, sites)?;
            validation::proxy_and_registries("spec.node", &pool.spec.node.proxy_and_registries)?;
        }
        Object::MachineSet(set) => {
            validation::machine_set(set, sites)?;
            check_native("spec.template.spec", &set.spec.template.spec)?;
        }
        Object::Machine(machine) => {
            validation::machine(machine, sites)?;
            check_native("spec", &machine.spec)?;
        }
        Object::MachineHealthCheck(check) => drop(validation::health_check(check)?),
        Object::BackupPolicy(policy) => drop(validation::backup_policy(policy)?),
        Object::Tenant(tenant) => validation::tenant(tenant)?,
        Object::MachineAutoscaler(autoscaler) => validation::machine_autoscaler(autoscaler)?,
        Object::ResourceClass(class) => validation::resource_class(class)?,
        Object::ResourceClassParameters(parameters) => {
            drop(stockman_devices::class::filters(parameters)?)
        }
        // Applying an old export would bring back what has been revoked since.
        Object::IssuedCredential(_) => {
            return Err(Problem::new("kind", "only `stockman kubeconfig` makes these; remove it"));
        }
        Object::DeletedCluster(_) => {
            return Err(Problem::new("kind", "only a deletion makes these; remove it"));
        }
        // A template has been checked with its clusters.
        Object::ControlPlaneMachineSet(_) | Object::ClusterTemplate(_) => {}
    }
    Ok(None)
}
