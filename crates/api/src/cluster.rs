//! A Cluster as the code sees it: with the spec that is in effect.

use std::{net::Ipv4Addr, sync::Arc};

use ipnet::IpNet;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    CustomResourceExt,
    core::{ApiResource, ObjectMeta},
};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::{
    AddressRange, ClusterId, ClusterSpec, ClusterStatus, ClusterUid, Endpoint, FollowedTemplate,
    Foundation, HibernationStage, ManagedInfrastructure, Restore, StoredCluster, Upgrade, Version,
    client_range, inheritance, keys,
};

/// The store holds only what a user wrote. Reading a Cluster lays that over its template's revision,
/// which its status holds, and over the defaults. Writing it stores what the user wrote again, with
/// any edit of `spec` added, so no write turns an inherited value into an override.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = StoredCluster)]
#[serde(try_from = "Value")]
pub struct Cluster {
    pub metadata: ObjectMeta,
    pub spec: ClusterSpec,
    pub status: Option<ClusterStatus>,
    /// `None` for a Cluster that was not read from anywhere.
    pub layers: Option<Arc<SpecLayers>>,
}

/// What a Cluster's spec was made of when it was read.
#[derive(Debug)]
pub struct SpecLayers {
    pub written: Value,
    pub inherited: Value,
    in_effect: Value,
}

impl TryFrom<Value> for Cluster {
    type Error = serde_json::Error;

    fn try_from(mut object: Value) -> Result<Self, Self::Error> {
        let StoredCluster { metadata, status, .. } = StoredCluster::deserialize(&object)?;
        Self::from_parts(metadata, object["spec"].take(), status)
    }
}

impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (metadata, status) = (self.metadata.clone(), self.status.clone());
        let mut object = json!(StoredCluster { metadata, spec: ClusterSpec::default(), status });
        object["spec"] = self.written_spec();
        object.serialize(to)
    }
}

impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        (&self.metadata, &self.spec, &self.status) == (&other.metadata, &other.spec, &other.status)
    }
}

impl Cluster {
    pub fn new(name: &str, spec: ClusterSpec) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { metadata, spec, status: None, layers: None }
    }

    pub fn crd() -> CustomResourceDefinition {
        StoredCluster::crd()
    }

    pub fn api_resource() -> ApiResource {
        StoredCluster::api_resource()
    }

    pub fn from_parts(
        metadata: ObjectMeta,
        written: Value,
        status: Option<ClusterStatus>,
    ) -> serde_json::Result<Self> {
        let inherited = inherited(&written, status.as_ref());
        let spec = ClusterSpec::deserialize(inheritance::overlay(&inherited, &written))?;
        let layers = SpecLayers { written, inherited, in_effect: json!(spec) };
        Ok(Self { metadata, spec, status, layers: Some(Arc::new(layers)) })
    }

    /// The Cluster as it would be read once it had been stored with that status.
    pub fn with_status(&self, status: Option<ClusterStatus>) -> serde_json::Result<Self> {
        Self::from_parts(self.metadata.clone(), self.written_spec(), status)
    }

    /// What the user wrote, with the edits that `spec` has had since it was read.
    pub fn written_spec(&self) -> Value {
        let edited = json!(self.spec);
        match self.layers.as_deref() {
            Some(SpecLayers { written, inherited, in_effect }) => {
                inheritance::with_edits(written, inherited, in_effect, &edited)
            }
            None => {
                let (nothing, defaults) = (json!({}), json!(ClusterSpec::default()));
                inheritance::with_edits(&nothing, &nothing, &defaults, &edited)
            }
        }
    }

    /// Its name, after its namespace if that differs.
    pub fn title(&self) -> String {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        match self.metadata.namespace.as_deref().filter(|namespace| *namespace != name) {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name.to_owned(),
        }
    }

    /// The revision that it has taken. It may be of a template that the spec no longer names.
    pub fn followed_template(&self) -> Option<&FollowedTemplate> {
        self.status.as_ref()?.template.as_ref()
    }

    /// It names a template and has no revision yet, so its spec is not known in full.
    pub fn awaits_template(&self) -> bool {
        self.spec.template.is_some()
            && self.followed_template().is_none_or(|followed| followed.revision.is_empty())
    }

    pub fn hibernation_stage(&self) -> Option<HibernationStage> {
        Some(self.status.as_ref()?.hibernation.as_ref()?.stage)
    }

    /// Its machines are stopped, or are being stopped.
    pub fn is_hibernating(&self) -> bool {
        self.hibernation_stage().is_some_and(|stage| stage != HibernationStage::Waking)
    }

    /// The newest release whose API server has served.
    pub fn newest_version(&self) -> Option<Version> {
        self.status.as_ref()?.newest_version()
    }

    pub fn cluster_uid(&self) -> &ClusterUid {
        ClusterUid::of(&self.metadata)
    }

    pub fn id(&self) -> ClusterId {
        let meta = &self.metadata;
        ClusterId {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            uid: self.cluster_uid().clone(),
        }
    }

    pub fn managed_infrastructure(&self) -> &[ManagedInfrastructure] {
        self.status.as_ref().map_or(&[], |status| &status.infrastructure)
    }

    pub fn has_managed_firewall(&self, site: &str) -> bool {
        self.managed_infrastructure().iter().any(|own| own.firewall && own.site == site)
    }

    pub fn foundation(&self) -> Option<&Foundation> {
        self.status.as_ref()?.foundation.as_ref()
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.foundation()?.endpoint.as_ref()
    }

    /// `None` while anyone may reach its API servers. An entry that does not parse allows nothing.
    pub fn allowed_clients(&self) -> Option<Vec<IpNet>> {
        let asked = &self.spec.control_plane.allow_from;
        let applies = !asked.is_empty() && self.endpoint().is_some_and(|own| !own.supplied);
        applies.then(|| asked.iter().filter_map(|text| client_range(text)).collect())
    }

    /// Its endpoint's, and its Services'.
    pub fn virtual_addresses(&self) -> impl Iterator<Item = Ipv4Addr> + Clone {
        let balancers = self.status.iter().flat_map(|status| &status.load_balancers);
        self.endpoint()
            .and_then(Endpoint::virtual_address)
            .into_iter()
            .chain(balancers.map(|own| own.address))
    }

    /// The addresses that its spec keeps for its own Services, whether or not they are in use.
    pub fn reserved_ranges(&self) -> impl Iterator<Item = AddressRange> {
        let pooled = self.spec.address_pools.iter().flat_map(|pool| &pool.addresses).copied();
        pooled.chain(self.spec.ingress_address.map(AddressRange::One))
    }

    /// It is being handed to its owner, and nothing of it may be destroyed any more.
    pub fn is_detaching(&self) -> bool {
        let asked = self.metadata.annotations.as_ref().and_then(|all| all.get(keys::DETACH));
        asked.is_some() && asked == self.metadata.uid.as_ref()
    }

    /// Someone else runs its control plane.
    pub fn is_external(&self) -> bool {
        self.spec.kubeconfig_secret.is_some()
    }

    pub fn has_built_in_network(&self) -> bool {
        self.spec.network.built_in.unwrap_or(!self.is_external())
    }

    pub fn upgrade(&self) -> Option<&Upgrade> {
        self.status.as_ref()?.upgrade.as_ref()
    }

    pub fn restore(&self) -> Option<&Restore> {
        self.status.as_ref()?.restore.as_ref()
    }

    /// How many restores have begun. Each starts a new etcd, which the old members are no part of.
    pub fn restore_generation(&self) -> u32 {
        self.restore().map_or(0, |restore| restore.number)
    }

    /// A restore has yet to put its volumes in place, and no API server may run until it has.
    pub fn awaits_volumes(&self) -> bool {
        self.restore().is_some_and(|restore| restore.awaits_volumes)
    }

    /// Its etcd exists, so a new machine must join it and never start one.
    pub fn is_founded(&self) -> bool {
        self.restore().map_or(self.is_initialized(), |restore| restore.done)
    }

    pub fn trusted_authority(&self) -> u32 {
        self.status.as_ref().and_then(|status| status.authority).unwrap_or(1)
    }

    /// Returns the name of the tenant that it belongs to, if any.
    pub fn tenant_name(&self) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(keys::TENANT_LABEL).map(String::as_str)
    }

    pub fn uses_site(&self, site: &str) -> bool {
        self.spec.site == site
            || self.endpoint().is_some_and(|endpoint| endpoint.site == site)
            || self.managed_infrastructure().iter().any(|own| own.site == site)
    }

    pub fn is_initialized(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.initialized)
    }
}

/// A cluster that has left its template keeps only what was fixed when it was created. A template
/// never downgrades, so that a change with an upgrade in it can be undone.
fn inherited(written: &Value, status: Option<&ClusterStatus>) -> Value {
    let Some((status, followed)) = status.and_then(|own| Some((own, own.template.as_ref()?)))
    else {
        return json!({});
    };
    if written["template"].is_null() {
        return inheritance::fixed_part(&followed.cluster);
    }
    let mut inherited = followed.cluster.clone();
    if let Some((asked, newest)) = inherited["version"].as_str().zip(status.newest_version())
        && newest.is_newer_than(asked)
    {
        inherited["version"] = json!(newest);
    }
    inherited
}
