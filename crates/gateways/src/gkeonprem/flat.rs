//! The flat Anthos cluster document. It says less than a Cluster and its pools do, so applying it
//! changes only what it says.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, ClusterSpec, NodePool, validation};

use super::{
    flavour::{Flavour, spell},
    output,
    schema::{Schema, get, set},
};
use crate::{
    failure::{Cause, Result},
    model::Offer,
    model::{Address, OriginApi, Stored, new_pool, outside_name},
};

const VMWARE: Flavour = Flavour::VMWARE;
/// Each as the document and as the API have it.
const POOL_FIELDS: [(&str, &str); 5] = [
    ("displayName", "displayName"),
    ("cpus", "config.cpus"),
    ("memoryMb", "config.memoryMb"),
    ("replicas", "config.replicas"),
    ("imageType", "config.imageType"),
];
const CLUSTER_FIELDS: [&str; 8] = [
    "description",
    "adminClusterMembership",
    VMWARE.version,
    VMWARE.pods,
    VMWARE.services,
    "controlPlaneNode.cpus",
    "controlPlaneNode.memory",
    "controlPlaneNode.replicas",
];

/// What the store holds.
pub struct Fleet<'a> {
    pub offer: &'a Offer,
    pub clusters: &'a [Cluster],
    pub pools: &'a [NodePool],
}

pub fn is_flat(document: &Value) -> bool {
    let has = |name: &&str| document.get(name).is_some();
    !["apiVersion", "kind", "metadata", "spec"].iter().any(has)
        && ["name", VMWARE.version, "nodePools", "controlPlaneNode"].iter().any(has)
}

fn flavour_of(address: &Address) -> Option<Flavour> {
    Flavour::ALL.into_iter().find(|flavour| flavour.origin == address.origin)
}

fn name(cluster: &Cluster) -> String {
    let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
    match Address::of(cluster)
        .and_then(|address| Some(flavour_of(&address)?.cluster_name(&address)))
    {
        Some(full) => full,
        None if name == namespace => name,
        None => format!("namespaces/{namespace}/clusters/{name}"),
    }
}

impl Fleet<'_> {
    fn pools_of(&self, cluster: &Cluster) -> impl Iterator<Item = &NodePool> {
        self.pools.iter().filter(|pool| pool.metadata.namespace == cluster.metadata.namespace)
    }

    pub fn show(&self, cluster: &Cluster) -> Value {
        let copy = |document: &mut Value, to: &str, shown: &Value, from: &str| {
            let value = get(shown, from);
            let is_count =
                ["cpus", "memory", "memoryMb", "replicas"].iter().any(|end| to.ends_with(end));
            let count =
                value.as_str().and_then(|text| text.parse::<u32>().ok()).filter(|_| is_count);
            if !value.is_null() {
                set(document, to, count.map_or_else(|| value.clone(), Value::from));
            }
        };
        let pool = |pool: &NodePool| {
            let shown = VMWARE.pool_to_wire(cluster, pool, self.offer);
            let mut document =
                json!({ "name": outside_name(pool), "state": output::state(pool.standing()) });
            POOL_FIELDS.iter().for_each(|(flat, own)| copy(&mut document, flat, &shown, own));
            document
        };
        let (shown, stamp) = (VMWARE.cluster_to_wire(cluster, self.offer), cluster.stamp());
        let mut document = json!({
            "name": name(cluster),
            "state": output::state(cluster.standing()),
            "createTime": stamp.created,
            "updateTime": stamp.modified,
            "nodePools": self.pools_of(cluster).map(pool).collect::<Value>(),
        });
        CLUSTER_FIELDS.iter().for_each(|path| copy(&mut document, path, &shown, path));
        if let Some(endpoint) = output::endpoint(cluster) {
            document["endpoint"] = json!(endpoint);
        }
        document
    }

    /// The manifests of the Cluster and the pools that the document asks for.
    pub fn expand(&self, document: Value, namespace: Option<&str>) -> Result<Vec<Value>> {
        let document = Schema::of("Flat").read("", document)?;
        Schema::of("Flat").lacks("", &document).into_iter().try_for_each(Err)?;
        let cluster =
            self.cluster(&document, namespace).map_err(|failure| VMWARE.rename(failure))?;
        let mut manifests = vec![manifest(json!(cluster))];
        for (index, given) in document["nodePools"].as_array().into_iter().flatten().enumerate() {
            let pool = self.pool(&cluster, given).map_err(|failure| {
                let names = POOL_FIELDS.map(|(flat, own)| (own, flat));
                let mut failure = VMWARE.rename(failure).renamed(&names);
                failure.field = Some(format!(
                    "nodePools[{index}].{}",
                    failure.field.as_deref().unwrap_or("name")
                ));
                failure
            })?;
            manifests.push(manifest(json!(pool)));
        }
        Ok(manifests)
    }

    /// The stored Cluster of that name, or a new one.
    fn locate(&self, given: &str, chosen: Option<&str>) -> Result<Cluster> {
        let plain = |namespace: &str, name: &str| {
            let mut cluster = Cluster::new(
                name,
                ClusterSpec { site: "local".to_owned(), ..ClusterSpec::default() },
            );
            cluster.metadata.namespace = Some(namespace.to_owned());
            validation::dns_label("name", name, 48).map(|()| cluster)
        };
        let in_project = |collection: &str| {
            Flavour::ALL.into_iter().find(|own| collection == format!("{}Clusters", own.prefix))
        };
        let (new, origin) = match given.split('/').collect::<Vec<_>>()[..] {
            [name] => (plain(chosen.unwrap_or(name), name)?, None),
            ["namespaces", namespace, "clusters", name] => (plain(namespace, name)?, None),
            ["projects", project, "locations", location, collection, name]
                if let Some(flavour) = in_project(collection) =>
            {
                [project, name]
                    .iter()
                    .try_for_each(|part| validation::dns_label("name", part, 63))?;
                self.offer.site(location)?;
                (flavour.address(project, location, name).new_cluster(), Some(flavour.origin))
            }
            _ => {
                let fix =
                    "write a plain name, or projects/TENANT/locations/SITE/vmwareClusters/NAME";
                return Err(Cause::Invalid.at("name", fix));
            }
        };
        let is_it = |stored: &&Cluster| {
            (stored.namespace(), stored.name_any()) == (new.namespace(), new.name_any())
        };
        match self.clusters.iter().find(is_it) {
            None if origin == Some(OriginApi::BareMetal) => {
                Err(Cause::Invalid.at("name", "a bare-metal cluster needs more than this document says; create it through the API"))
            }
            found => Ok(found.cloned().unwrap_or(new)),
        }
    }

    fn cluster(&self, document: &Value, namespace: Option<&str>) -> Result<Cluster> {
        let cluster = self.locate(document["name"].as_str().unwrap_or_default(), namespace)?;
        let mut wanted = match cluster.uid() {
            Some(_) => VMWARE.cluster_to_wire(&cluster, self.offer),
            None => json!({ VMWARE.version: self.offer.releases.iter().max().copied().map(spell) }),
        };
        CLUSTER_FIELDS.iter().try_for_each(|path| overlay(&mut wanted, path, document, path))?;
        let cluster = VMWARE.cluster_from_wire(cluster, wanted, self.offer)?;
        validation::cluster(&cluster, &self.offer.sites, &self.offer.releases)?;
        Ok(cluster)
    }

    fn pool(&self, cluster: &Cluster, given: &Value) -> Result<NodePool> {
        let name =
            given["name"].as_str().and_then(|name| name.rsplit('/').next()).unwrap_or_default();
        let stored = self.pools_of(cluster).find(|pool| outside_name(*pool) == name);
        if stored.is_none() {
            validation::dns_label("name", name, 63)?;
        }
        let mut wanted =
            stored.map_or(json!({}), |pool| VMWARE.pool_to_wire(cluster, pool, self.offer));
        POOL_FIELDS.iter().try_for_each(|(flat, own)| overlay(&mut wanted, own, given, flat))?;
        let pool = stored.cloned().unwrap_or_else(|| new_pool(cluster, name));
        let pool = VMWARE.pool_from_wire(cluster, pool, wanted, self.offer)?;
        validation::node_pool(&pool, cluster, &self.offer.sites)?;
        Ok(pool)
    }
}

fn overlay(wanted: &mut Value, to: &str, document: &Value, from: &str) -> Result<()> {
    match get(document, from) {
        Value::Null => {}
        // The API takes a zero for "unset". This document's schema does not.
        zero if zero == "0"
            && to != VMWARE.replicas
            && ["cpus", "memory", "replicas"].iter().any(|word| to.contains(word)) =>
        {
            return Err(Cause::Invalid.at(from, "write at least 1, or leave it out"));
        }
        value => set(wanted, to, value.clone()),
    }
    Ok(())
}

/// Without what controllers set, which applying it would lay claim to.
fn manifest(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|name, _| {
            ["name", "namespace", "labels", "annotations"].contains(&name.as_str())
        });
    }
    object
}
