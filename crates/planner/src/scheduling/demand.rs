//! What the autoscaler knows of the inside of a cluster, besides its Nodes.

use std::sync::Arc;

use kube::core::Selector;
use serde_json::{Value, json};
use stockman_api::{NodeRequirement, NodeSelector, NodeTerm, StringMap};
use stockman_devices::{Device, items, text};

use super::{
    claim::{Claim, selectors},
    pod::{Pod, read, selector},
};
use crate::ByName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Source {
    Pod,
    DaemonSet,
    Namespace,
    PodDisruptionBudget,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    ResourceClaim,
    DeviceClass,
    ResourceSlice,
}

impl Source {
    pub const ALL: &[Source] = <Self as strum::VariantArray>::VARIANTS;

    /// Its group, which is served as v1, and its plural.
    pub fn resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Pod => ("", "pods"),
            Self::DaemonSet => ("apps", "daemonsets"),
            Self::Namespace => ("", "namespaces"),
            Self::PodDisruptionBudget => ("policy", "poddisruptionbudgets"),
            Self::PersistentVolumeClaim => ("", "persistentvolumeclaims"),
            Self::PersistentVolume => ("", "persistentvolumes"),
            Self::StorageClass => ("storage.k8s.io", "storageclasses"),
            Self::ResourceClaim => ("resource.k8s.io", "resourceclaims"),
            Self::DeviceClass => ("resource.k8s.io", "deviceclasses"),
            Self::ResourceSlice => ("resource.k8s.io", "resourceslices"),
        }
    }
}

/// Each by its name, after its namespace and a slash if it has one.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The pods that have not ended.
    pub pods: ByName<Pod>,
    pub daemons: ByName<Pod>,
    pub namespaces: ByName<StringMap>,
    pub budgets: ByName<Budget>,
    pub(super) volume_claims: ByName<VolumeClaim>,
    pub(super) volumes: ByName<Option<NodeSelector>>,
    /// The StorageClasses that make a volume once its pod has a node, each with the nodes where it
    /// can.
    pub(super) storage_classes: ByName<Option<NodeSelector>>,
    pub(super) claims: ByName<Claim>,
    pub(super) classes: ByName<Vec<stockman_devices::Selector>>,
    pub(super) slices: ByName<Slice>,
}

#[derive(Clone, Debug)]
pub struct Budget {
    pub namespace: String,
    pub pods: Selector,
    pub allows: u64,
}

#[derive(Clone, Debug)]
pub(super) enum VolumeClaim {
    Bound(String),
    OfClass(String),
}

#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub node: String,
    pub devices: Vec<Arc<Device>>,
}

fn topologies(class: &Value) -> Option<NodeSelector> {
    let requirement = |expression: &Value| NodeRequirement {
        key: text(&expression["key"]).to_owned(),
        operator: "In".to_owned(),
        values: read(&expression["values"]),
    };
    let term = |topology: &Value| NodeTerm {
        match_expressions: items(&topology["matchLabelExpressions"]).map(requirement).collect(),
        match_fields: Vec::new(),
    };
    let terms: Vec<NodeTerm> = items(&class["allowedTopologies"]).map(term).collect();
    (!terms.is_empty()).then_some(NodeSelector { node_selector_terms: terms })
}

impl Demand {
    /// Takes in an object, or with `exists` false its deletion.
    pub fn see(&mut self, source: Source, object: &Value, exists: bool) {
        let meta = &object["metadata"];
        let spec = &object["spec"];
        let namespace = text(&meta["namespace"]);
        let name = text(&meta["name"]);
        let key =
            if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") };
        fn keep<T: Clone>(all: &mut ByName<T>, key: String, value: Option<T>) {
            match value {
                Some(value) => all.insert(key, value),
                None => drop(all.remove(&key)),
            }
        }
        match source {
            Source::Pod => {
                let has_ended = ["Succeeded", "Failed"].contains(&text(&object["status"]["phase"]));
                keep(&mut self.pods, key, (exists && !has_ended).then(|| Pod::read(object)));
            }
            Source::DaemonSet => {
                let metadata = json!({ "namespace": namespace, "name": name, "labels": spec["template"]["metadata"]["labels"] });
                let pod =
                    Pod::read(&json!({ "metadata": metadata, "spec": spec["template"]["spec"] }));
                keep(
                    &mut self.daemons,
                    key,
                    exists.then_some(Pod { belongs_to_node: true, ..pod }),
                );
            }
            Source::Namespace => {
                keep(&mut self.namespaces, key, exists.then(|| read(&meta["labels"])))
            }
            Source::PodDisruptionBudget => {
                let allows = object["status"]["disruptionsAllowed"].as_u64().unwrap_or(0);
                let budget = |pods| Budget { namespace: namespace.to_owned(), pods, allows };
                keep(
                    &mut self.budgets,
                    key,
                    selector(&spec["selector"]).filter(|_| exists).map(budget),
                );
            }
            Source::PersistentVolumeClaim => {
                let claim = match text(&spec["volumeName"]) {
                    "" => VolumeClaim::OfClass(text(&spec["storageClassName"]).to_owned()),
                    volume => VolumeClaim::Bound(volume.to_owned()),
                };
                keep(&mut self.volume_claims, key, exists.then_some(claim));
            }
            Source::PersistentVolume => keep(
                &mut self.volumes,
                key,
                exists.then(|| read(&spec["nodeAffinity"]["required"])),
            ),
            Source::StorageClass => {
                let waits = object["volumeBindingMode"] == "WaitForFirstConsumer"
                    && object["provisioner"] != "kubernetes.io/no-provisioner";
                keep(&mut self.storage_classes, key, (exists && waits).then(|| topologies(object)));
            }
            Source::ResourceClaim => {
                keep(&mut self.claims, key, exists.then(|| Claim::read(object)))
            }
            Source::DeviceClass => keep(&mut self.classes, key, exists.then(|| selectors(spec))),
            Source::ResourceSlice => {
                let slice = |node: &str| Slice {
                    node: node.to_owned(),
                    devices: Device::all_of(object).into_iter().map(Arc::new).collect(),
                };
                keep(
                    &mut self.slices,
                    key,
                    spec["nodeName"].as_str().filter(|_| exists).map(slice),
                );
            }
        }
    }
}
