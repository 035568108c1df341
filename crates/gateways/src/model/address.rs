//! Where an outside name lives in the store. Outside names are longer than Kubernetes allows, and
//! repeat among tenants.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
pub use stockman_api::keys::API_LABEL;
use stockman_api::{
    Cluster, ClusterSpec, Digest, NodePool, NodePoolSpec, StringMap, keys, validation,
};

const NAME: &str = "stockman.dev/name";
const WORKSPACE: &str = "stockman.dev/workspace";

/// How a cluster was ordered. An API shows only its own, and the console shows all.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OriginApi {
    Seca,
    Vmware,
    BareMetal,
    Console,
}

impl OriginApi {
    fn label(self) -> &'static str {
        match self {
            OriginApi::Seca => "seca",
            OriginApi::Vmware => "vmware",
            OriginApi::BareMetal => "bare-metal",
            OriginApi::Console => "console",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub origin: OriginApi,
    pub tenant: String,
    pub site: String,
    pub workspace: Option<String>,
    pub name: String,
}

fn slug(text: &str, longest: usize) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let slug: String = text.chars().map(plain).take(longest).collect();
    slug.trim_matches('-').to_owned()
}

/// The name itself where Kubernetes allows it.
fn inner_name(name: &str, longest: usize) -> String {
    if validation::dns_label("", name, longest).is_ok() {
        return name.to_owned();
    }
    format!("{}-{:.8}", slug(name, longest - 9), Digest::of(name).to_string())
}

pub fn outside_name(object: &impl ResourceExt) -> String {
    object.annotations().get(NAME).cloned().unwrap_or_else(|| object.name_any())
}

fn note_name(object: &mut impl ResourceExt, name: &str) {
    if object.name_any() != name {
        object.annotations_mut().insert(NAME.to_owned(), name.to_owned());
    }
}

impl Address {
    /// Stored clusters are found by this, so it must give the same in every release.
    pub fn namespace(&self) -> String {
        let Self { origin, tenant, site, workspace, name } = self;
        let hash = Digest::of_json(&(origin.label(), tenant, site, workspace, name)).to_string();
        format!("{}-{}-{hash:.16}", slug(tenant, 16), slug(name, 29))
    }

    /// `None` for a cluster that no tenant ordered, or for a copy of one elsewhere.
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let label = cluster.labels().get(API_LABEL)?;
        let address = Self {
            origin: [OriginApi::Seca, OriginApi::Vmware, OriginApi::BareMetal, OriginApi::Console]
                .into_iter()
                .find(|origin| origin.label() == label)?,
            tenant: cluster.labels().get(keys::TENANT_LABEL)?.clone(),
            site: cluster.spec.site.clone(),
            workspace: cluster.annotations().get(WORKSPACE).cloned(),
            name: outside_name(cluster),
        };
        (cluster.namespace()? == address.namespace()).then_some(address)
    }

    pub fn labels(&self) -> StringMap {
        let labels = [(API_LABEL, self.origin.label()), (keys::TENANT_LABEL, &self.tenant)];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn cluster_name(&self) -> String {
        inner_name(&self.name, 48)
    }

    /// With no version yet.
    pub fn new_cluster(&self) -> Cluster {
        let spec = ClusterSpec { site: self.site.clone(), ..ClusterSpec::default() };
        let mut cluster = Cluster::new(&self.cluster_name(), spec);
        cluster.metadata.namespace = Some(self.namespace());
        cluster.metadata.labels = Some(self.labels());
        // At once, so that its pools go with it even if it is deleted before it is first planned.
        cluster.finalizers_mut().push(keys::FINALIZER.to_owned());
        cluster.annotations_mut().extend(self.workspace.clone().map(|w| (WORKSPACE.to_owned(), w)));
        note_name(&mut cluster, &self.name);
        cluster
    }
}

/// With no machine type yet.
pub fn new_pool(cluster: &Cluster, name: &str) -> NodePool {
    let spec = NodePoolSpec { replicas: 1, ..NodePoolSpec::default() };
    let mut pool = NodePool::new(&inner_name(name, 57), spec);
    pool.metadata.namespace = cluster.namespace();
    note_name(&mut pool, name);
    pool
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(tenant: &str, workspace: &str, name: &str) -> Address {
        let (tenant, workspace, name) = (tenant.into(), Some(workspace.into()), name.into());
        Address { origin: OriginApi::Seca, tenant, site: "local".into(), workspace, name }
    }

    #[test]
    fn a_namespace_never_changes() {
        assert_eq!(address("acme", "dev", "web").namespace(), "acme-web-afd6cefd7d71d369");
    }

    /// The expected names were worked out apart from this code, with another SHA-256.
    #[test]
    fn every_origin_keeps_its_namespace_and_its_stored_name() {
        let pinned = [
            (
                OriginApi::Seca,
                "seca",
                "tenant-with-a-lo-a-cluster-with-a-rather-long-d203513e9bcd2f21",
            ),
            (
                OriginApi::Vmware,
                "vmware",
                "tenant-with-a-lo-a-cluster-with-a-rather-long-8ba14615a937c7a1",
            ),
            (
                OriginApi::BareMetal,
                "bare-metal",
                "tenant-with-a-lo-a-cluster-with-a-rather-long-f4af1e66c733066c",
            ),
            (
                OriginApi::Console,
                "console",
                "tenant-with-a-lo-a-cluster-with-a-rather-long-e44cc80bd61a23b2",
            ),
        ];
        for (origin, stored, namespace) in pinned {
            let long = address("Tenant.With-A-Long-Name", "", "a-cluster.with-a-rather-long-name");
            assert_eq!(Address { origin, workspace: None, ..long }.namespace(), namespace);
            assert_eq!(serde_json::json!(origin), stored);
        }
    }

    #[test]
    fn any_outside_name_gets_valid_names_of_its_own_and_reads_back() {
        let long = "a.b-".repeat(31) + "name";
        let all = [
            address("a-b", "c", "d"),
            address("a", "b-c", "d"),
            address("a", "b", "c.d"),
            address("a", "b", "c-d"),
            address(&"t".repeat(63), &long, &long),
        ];
        for (index, own) in all.iter().enumerate() {
            let cluster = own.new_cluster();
            validation::dns_label("", &own.namespace(), 63).unwrap();
            validation::dns_label("", &cluster.name_any(), 48).unwrap();
            assert_eq!(Address::of(&cluster).as_ref(), Some(own));
            assert_eq!(outside_name(&new_pool(&cluster, &own.name)), own.name);
            assert!(all[..index].iter().all(|other| other.namespace() != own.namespace()));
        }
    }
}
