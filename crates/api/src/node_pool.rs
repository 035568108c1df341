//! NodePool: a number of like worker machines.

use std::net::Ipv4Addr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Autoscaling, BootSettings, Conditions, MAX_REPLICAS, NodeSettings, Period, Scaling,
    StringMap, Taint, schema,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "NodePool", category = "stockman")]
#[kube(namespaced, status = "NodePoolStatus", derive = "PartialEq", shortname = "pool")]
#[kube(doc = "A number of like worker machines for the Cluster in its namespace.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.labelSelector"
))]
#[kube(
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.machineType"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredReplicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolSpec {
    #[serde(default = "schema::one")]
    #[schemars(range(max = MAX_REPLICAS))]
    pub replicas: u32,
    /// Lets the pool follow its pods. `replicas` then has no effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
    /// One of the Site's machine types. Changing it replaces the machines.
    pub machine_type: String,
    /// The zones to spread over. Default: all of the Site's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    /// On bare metal: the addresses of the only hosts that it takes, whatever their type and zone.
    /// Taking one out replaces its machine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Ipv4Addr>,
    /// Default: the Site's first subnet. Changing it replaces the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    /// The operating system, by the cloud's name for its image. Default: the one in the Site's
    /// template. Changing it replaces the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// Changing it replaces the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<RootVolume>,
    /// Orders spot machines, which cost less and which the cloud may take away. Changing it replaces
    /// the machines.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub spot: bool,
    /// One of the Site's. It changes in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub security_group: Option<String>,
    /// Labels for the Nodes. They change in place.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub labels: StringMap,
    /// Taints for the Nodes. They change in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Taints that a new Node registers with, for something in the cluster to remove. The Node
    /// counts as ready once they are gone, and Stockman does not put them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub startup_taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub node: NodeSettings,
    /// Lets machines go although persistent volumes live on their disks.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub discard_volumes: bool,
    #[serde(default)]
    pub rollout: Rollout,
    /// A machine that is older is replaced, unless a volume lives on its disk. At least 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Period>,
    /// A drain that takes longer is given up, and its machine deleted. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_timeout: Option<Period>,
    #[serde(default)]
    pub repair: Repair,
    /// Holds back rollouts and repairs. The pool still follows `replicas`.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RootVolume {
    /// One of the Site's volume types. Default: its first.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub type_: Option<String>,
    #[serde(rename = "sizeGB")]
    #[schemars(range(min = 1, max = RootVolume::LARGEST_GB))]
    pub size_gb: u32,
}

impl RootVolume {
    pub const LARGEST_GB: u32 = 1_000_000;
}

/// How fast, and when, machines are replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// How a machine gets a new Kubernetes version. Any other change replaces it. Default: `Replace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<RolloutStrategy>,
    /// Machines beyond `replicas`. A percentage rounds up.
    pub max_surge: Amount,
    /// Ready machines short of `replicas`. A percentage rounds down.
    pub max_unavailable: Amount,
    /// Default: at any time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutStrategy {
    Replace,
    InPlace,
}

/// A time that comes every week.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<Day>,
    /// Like `"22:30"`.
    pub start: String,
    pub duration: Period,
    /// Like `Europe/Berlin`. Default: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// The settings of the pool's own MachineHealthCheck.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repair {
    pub enabled: bool,
    /// How long a Node may be not Ready before it is rebooted, and again before it is replaced.
    pub unhealthy_after: Period,
    /// How long a new machine may go without a Node.
    pub startup_timeout: Period,
    /// With more unhealthy machines than this, none is repaired.
    pub max_unhealthy: Amount,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            strategy: None,
            max_surge: Amount::Number(1),
            max_unavailable: Amount::Number(0),
            windows: Vec::new(),
        }
    }
}

impl Default for Repair {
    fn default() -> Self {
        Self {
            enabled: true,
            unhealthy_after: "5m".into(),
            startup_timeout: schema::ten_minutes(),
            max_unhealthy: schema::all(),
        }
    }
}

/// The fields whose change replaces machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRevision {
    pub machine_type: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<RootVolume>,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub spot: bool,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub node: BootSettings,
}

impl NodePoolSpec {
    pub fn upgrades_in_place(&self) -> bool {
        self.rollout.strategy == Some(RolloutStrategy::InPlace)
    }

    pub fn revision(&self) -> PoolRevision {
        let Self { machine_type, zones, subnet, image, root_volume, spot, node, .. } = self.clone();
        PoolRevision { machine_type, zones, subnet, image, root_volume, spot, node: node.boot }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePoolStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Machines, counting those that are still leaving.
    pub replicas: u32,
    /// Machines that match the spec.
    pub updated_replicas: u32,
    pub ready_replicas: u32,
    /// `spec.replicas`, or the autoscaler's target.
    pub desired_replicas: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Scaling>,
    /// It has been Ready at least once.
    #[serde(skip_serializing_if = "schema::is_default")]
    pub provisioned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<PoolRevision>,
    /// What `stockman undo` goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<PoolRevision>,
    /// Selects the pool's Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
