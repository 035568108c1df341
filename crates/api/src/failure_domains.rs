//! Where a ControlPlaneMachineSet spreads its Machines, on each platform that OpenShift knows.
//!
//! The rules' messages are upstream's, because clients and their tests match on them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Rules that tie each field to one value of the field `tag`.
fn union(tag: &str, noun: &str, members: &[(&str, &str)]) -> Value {
    let rule = |(field, value): &(&str, &str)| {
        json!({
            "rule": format!("has(self.{field}) == (has(self.{tag}) && self.{tag} == '{value}')"),
            "message": format!("{field}{noun} is required when {tag} is {value}, and forbidden otherwise"),
        })
    };
    members.iter().map(rule).collect()
}

pub(crate) fn template_union() -> Value {
    let only = "machines_v1beta1_machine_openshift_io";
    union("machineType", " configuration", &[(only, only)])
}

fn platform_union() -> Value {
    let platforms = [
        ("aws", "AWS"),
        ("azure", "Azure"),
        ("gcp", "GCP"),
        ("nutanix", "Nutanix"),
        ("openstack", "OpenStack"),
        ("vsphere", "VSphere"),
    ];
    union("platform", " configuration", &platforms)
}

fn reference_union() -> Value {
    union("type", "", &[("id", "ID"), ("arn", "ARN"), ("filters", "Filters")])
}

/// The places to spread over. Only the list of the named platform may be set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = platform_union()))]
pub struct FailureDomains {
    #[schemars(extend("enum" = [
        "", "AWS", "AlibabaCloud", "Azure", "BareMetal", "EquinixMetal", "External", "GCP", "IBMCloud",
        "KubeVirt", "Libvirt", "None", "Nutanix", "OpenStack", "PowerVS", "VSphere", "oVirt",
    ]))]
    pub platform: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub aws: Option<Vec<AwsDomain>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<Vec<AzureDomain>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcp: Option<Vec<GcpDomain>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub nutanix: Option<Vec<NutanixDomain>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub openstack: Option<Vec<OpenStackDomain>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub vsphere: Option<Vec<VSphereDomain>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct AwsDomain {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<AwsPlacement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<AwsReference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsPlacement {
    pub availability_zone: String,
}

/// An AWS resource, by whichever field `type` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = reference_union()))]
pub struct AwsReference {
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["ID", "ARN", "Filters"]))]
    pub type_: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arn: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filters: Option<Vec<AwsFilter>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AwsFilter {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AzureDomain {
    pub zone: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 80), regex(pattern = r"^[a-zA-Z0-9]([\w.-]*\w)?$"))]
    pub subnet: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GcpDomain {
    pub zone: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NutanixDomain {
    #[schemars(length(min = 1, max = 64), regex(pattern = "[a-z0-9]"))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VSphereDomain {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "x-kubernetes-validations" = [{
    "rule": "!(has(self.availabilityZone) && has(self.rootVolume)) || has(self.rootVolume.availabilityZone)",
    "message": "rootVolume.availabilityZone is required when availabilityZone is set",
}]))]
pub struct OpenStackDomain {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[^: ]*$"))]
    pub availability_zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<OpenStackRootVolume>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenStackRootVolume {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[^ ]*$"))]
    pub availability_zone: Option<String>,
    #[schemars(length(min = 1, max = 255))]
    pub volume_type: String,
}
