//! Bounds for the autoscaler, and what it has decided.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Period, Standing, StringMap, Taint, schema};

/// The most machines that a pool or a set may ask for.
pub const MAX_REPLICAS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    #[serde(default)]
    #[schemars(range(max = MAX_REPLICAS))]
    pub min: u32,
    #[schemars(range(max = MAX_REPLICAS))]
    pub max: u32,
    /// How long a Node must be unneeded before it is removed.
    #[serde(default = "schema::ten_minutes")]
    pub scale_down_after: Period,
    /// Keeps as much CPU and memory free as this many of its machines have, for new pods.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    #[schemars(range(max = MAX_REPLICAS))]
    pub spare: u32,
    /// Also moves pods off Nodes that are in use, if fewer or cheaper ones would hold them.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub consolidate: bool,
}

impl Autoscaling {
    pub fn between(min: u32, max: u32) -> Self {
        Self { min, max, scale_down_after: schema::ten_minutes(), spare: 0, consolidate: false }
    }

    pub fn limit(&self, size: u32) -> u32 {
        size.max(self.min).min(self.max)
    }
}

/// It is kept in the status, so that nothing which applies the spec fights the autoscaler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scaling {
    /// The size, in place of `spec.replicas`.
    pub target: u32,
    /// Where the pods need those machines.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: BTreeMap<String, u32>,
    /// The Machines that the latest fall of the target is meant for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<String>,
    /// By Machine: since when the cluster could do without it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unneeded: BTreeMap<String, Time>,
    /// Since when fewer or cheaper Nodes would have done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasteful_since: Option<Time>,
    /// By Machine: since when its Node is to take no new pod, so that it can be looked at once more.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub closing: BTreeMap<String, Time>,
    /// By their controller's uid: pods that a new Node did not take, and that order no more.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub declined: BTreeMap<String, Declined>,
    /// By zone: when it last failed to give a machine.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed: BTreeMap<String, Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<ExpectedNode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consolidation: Option<Consolidation>,
}

/// The cluster's latest move to fewer or cheaper Nodes. It is kept by the pool that supplies the new
/// machine, or else by that of the first Machine to go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Consolidation {
    /// Counts the cluster's moves.
    pub number: u32,
    /// The Machines that are still to go, in any pool. None once the move is over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<String>,
    pub began: Time,
    /// A digest of the cluster's pods, whichever Nodes they are on.
    pub workload: String,
    /// What the autoscaled machines cost when it began, in thousandths.
    pub cost: i64,
}

/// What the autoscaler expects of a new Node in the first zone, apart from its host name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExpectedNode {
    pub labels: StringMap,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    pub allocatable: StringMap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Declined {
    /// A digest of what was expected of that Node.
    pub of: String,
    /// When its Machine was made. A pod that is younger gets a try of its own.
    pub at: Time,
    pub cause: String,
}

/// What a real Node offered, which is less than its machine has. It outlasts a size of zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Measured {
    /// A digest of what the machine was made from.
    pub of: String,
    pub allocatable: StringMap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "autoscaling.openshift.io", version = "v1beta1", kind = "MachineAutoscaler")]
#[kube(namespaced, status = "Standing", derive = "PartialEq", category = "stockman")]
#[kube(doc = "Lets the autoscaler size a MachineSet.")]
#[kube(
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.scaleTargetRef.name"),
    printcolumn(name = "Min", type_ = "integer", json_path = ".spec.minReplicas"),
    printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct MachineAutoscalerSpec {
    #[schemars(range(max = MAX_REPLICAS))]
    pub min_replicas: u32,
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub max_replicas: u32,
    pub scale_target_ref: ScaleTarget,
}

/// A MachineSet in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleTarget {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    pub kind: String,
    pub name: String,
}

impl crate::NodePool {
    /// How many machines it should have. `None` until the autoscaler has taken it up.
    pub fn size(&self) -> Option<u32> {
        match &self.spec.autoscaling {
            None => Some(self.spec.replicas),
            Some(bounds) => Some(bounds.limit(self.scaling()?.target)),
        }
    }

    pub fn scaling(&self) -> Option<&Scaling> {
        self.status.as_ref()?.autoscaling.as_ref().filter(|_| self.spec.autoscaling.is_some())
    }

    pub fn largest_size(&self) -> u32 {
        self.spec.autoscaling.as_ref().map_or(self.spec.replicas, |bounds| bounds.max)
    }
}
