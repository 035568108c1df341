//! The APIs that a chart finds in `.Capabilities.APIVersions`.

use std::collections::BTreeSet;

use kube::{Client, Discovery};
use serde_json::Value;

use crate::error::Result;

/// What each cluster serves from its start. With no cluster, Helm knows the groups but no kinds.
const BUILT_IN: [(&str, &str); 20] = [
    (
        "v1",
        "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("coordination.k8s.io/v1", "Lease"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("events.k8s.io/v1", "Event"),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"),
    ("metrics.k8s.io/v1beta1", "NodeMetrics PodMetrics"),
    ("networking.k8s.io/v1", "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR"),
    ("node.k8s.io/v1", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("storage.k8s.io/v1", "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment"),
];
/// They become arguments of Helm's, and a cluster can serve any number.
const MOST_NAMES: usize = 5000;

/// Each as `group/version`, and as `group/version/Kind`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Apis(BTreeSet<String>);

impl Apis {
    pub fn built_in() -> Self {
        let mut apis = Self::default();
        for (version, kinds) in BUILT_IN {
            kinds.split(' ').for_each(|kind| apis.add(version, kind));
        }
        apis
    }

    /// Asks the cluster, in a way that an aggregated API which is down cannot fail.
    pub async fn served_by(client: &Client) -> Result<Self> {
        let discovery = Discovery::new(client.clone()).run_aggregated().await?;
        let mut apis = Self::default();
        for group in discovery.groups() {
            for (resource, _) in
                group.versions().flat_map(|version| group.versioned_resources(version))
            {
                apis.add(&resource.api_version, &resource.kind);
            }
        }
        Ok(apis)
    }

    pub(crate) fn defined_by(objects: &[Value]) -> Self {
        let mut apis = Self::default();
        for spec in objects
            .iter()
            .filter(|object| object["kind"] == "CustomResourceDefinition")
            .map(|object| &object["spec"])
        {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let versions = spec["versions"].as_array().into_iter().flatten();
            for version in versions.filter(|version| version["served"] == true) {
                let version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                apis.add(&version, &text(&spec["names"]["kind"]));
            }
        }
        apis
    }

    fn add(&mut self, version: &str, kind: &str) {
        // Helm reads the argument as a line of comma-separated values.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "./-".contains(c);
        let names = [version.to_owned(), format!("{version}/{kind}")];
        self.0.extend(
            names.into_iter().filter(|name| name.len() < 320 && name.chars().all(is_plain)),
        );
    }

    /// Returns true if any of them is new.
    pub fn extend(&mut self, more: Self) -> bool {
        let before = self.0.len();
        self.0.extend(more.0);
        self.0.len() > before
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().take(MOST_NAMES)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_definition_adds_the_versions_that_it_serves() {
        let versions = json!([{ "name": "v1", "served": true }, { "name": "v0", "served": false }, { "name": "a,\"b", "served": true }]);
        let spec =
            json!({ "group": "example.com", "names": { "kind": "Widget" }, "versions": versions });
        let apis = Apis::defined_by(&[
            json!({ "kind": "CustomResourceDefinition", "spec": spec }),
            json!({ "kind": "Other", "spec": { "group": "other", "versions": versions } }),
        ]);
        assert_eq!(Vec::from_iter(apis.names()), ["example.com/v1", "example.com/v1/Widget"]);
    }
}
