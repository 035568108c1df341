//! The API's messages, as far as code reads or writes their fields by name.
//!
//! A resource's settings stay an untyped tree around these parts. Update masks and `shapes.yaml`
//! address them by path, the two flavours put the same part at different paths, and the many fields
//! that Stockman only keeps must come back exactly as they were sent.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A cluster, a node pool or an admin cluster. Every field but `settings` is output only.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    #[serde(flatten)]
    pub settings: Value,
    pub name: String,
    pub uid: String,
    pub etag: String,
    pub create_time: Timestamp,
    pub update_time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_time: Option<Timestamp>,
    pub state: ResourceState,
    pub reconciling: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ResourceStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_cluster_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetMembership>,
}

#[derive(Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ResourceState {
    Provisioning,
    Running,
    Reconciling,
    Degraded,
    Stopping,
    Error,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceStatus {
    pub conditions: Vec<ResourceCondition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub state: &'static str,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Time,
}

#[derive(Serialize)]
pub struct FleetMembership {
    pub membership: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    /// This holds one list, under its collection's name.
    #[serde(flatten)]
    pub items: BTreeMap<String, Vec<T>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    pub name: String,
    pub location_id: String,
}

#[derive(Serialize)]
pub struct Kubeconfig {
    pub kubeconfig: String,
}

#[derive(Serialize)]
pub struct VersionConfig {
    pub versions: Vec<VersionInfo>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionInfo {
    pub version: String,
    pub has_dependencies: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_installed: Option<bool>,
}

#[derive(Serialize)]
pub struct Operation {
    pub name: String,
    pub done: bool,
    pub metadata: OperationMetadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<OperationError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<OperationResponse>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    Create,
    Update,
    Upgrade,
    Delete,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OperationMetadata {
    #[serde(rename = "@type")]
    pub type_url: String,
    pub api_version: &'static str,
    pub create_time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Timestamp>,
    pub target: String,
    #[serde(rename = "type")]
    pub action: Action,
    pub verb: &'static str,
    pub status_message: String,
}

#[derive(Serialize)]
pub struct OperationError {
    pub code: u8,
    pub message: String,
}

#[derive(Serialize)]
pub struct OperationResponse {
    #[serde(rename = "@type")]
    pub type_url: String,
    #[serde(flatten)]
    pub result: OperationResult,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum OperationResult {
    Empty {},
    Named { name: String },
    Resource(Box<Resource>),
}

#[derive(Default, Deserialize)]
pub struct EnrollRequest {
    pub membership: String,
    #[serde(rename = "vmwareAdminClusterId", alias = "bareMetalAdminClusterId")]
    pub id: Option<String>,
}

/// One host of a bare-metal control plane or pool.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ip: Option<String>,
    #[serde(flatten)]
    pub kept: Map<String, Value>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct NodeTaint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TaintEffect {
    EffectUnspecified,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolAutoscaling {
    pub min_replicas: i64,
    pub max_replicas: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Switch {
    pub enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradePolicy {
    pub control_plane_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadBalancer {
    pub vip_config: VipConfig,
    pub port_config: PortConfig,
    pub manual_lb_config: Switch,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VipConfig {
    pub control_plane_vip: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortConfig {
    pub control_plane_load_balancer_port: Option<i32>,
}
