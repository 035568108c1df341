//! The parts of AWS's replies that are read. Any element may be missing, and others are ignored.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use stockman_api::{ProviderId, StringMap};

/// A list, which EC2 wraps in `item` elements and the other services in `member` elements.
#[derive(Deserialize)]
pub struct Set<T> {
    #[serde(rename = "item", alias = "member", default = "Vec::new")]
    pub items: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

/// `None` for an element that is blank or cannot be read, so that it spoils no listing.
fn lenient<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(from)?;
    Ok(Some(text.trim()).filter(|text| !text.is_empty()).and_then(|text| text.parse().ok()))
}

/// A reply of which only its success matters.
#[derive(Deserialize)]
pub struct Done {}

/// One page of any `Describe` call.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    #[serde(
        default,
        rename = "reservationSet",
        alias = "imagesSet",
        alias = "subnetSet",
        alias = "securityGroupInfo",
        alias = "instanceTypeOfferingSet",
        alias = "instanceTypeSet",
        alias = "routeTableSet",
        alias = "vpcSet"
    )]
    pub found: Set<T>,
    #[serde(default, deserialize_with = "lenient")]
    pub next_token: Option<String>,
}

pub type InstanceTypeOffering = IgnoredAny;

/// Also the reply to `RunInstances`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reservation {
    pub instances_set: Set<Ec2Instance>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ec2Instance {
    pub instance_id: String,
    pub client_token: String,
    #[serde(deserialize_with = "lenient")]
    pub private_ip_address: Option<Ipv4Addr>,
    pub root_device_name: String,
    pub state_reason: StateReason,
    pub block_device_mapping: Set<BlockDevice>,
    pub group_set: Set<SecurityGroup>,
    subnet_id: String,
    vpc_id: String,
    instance_state: State,
    placement: Placement,
    tag_set: Set<Tag>,
}

impl Ec2Instance {
    pub fn provider_id(&self) -> ProviderId {
        format!("aws:///{}/{}", self.placement.availability_zone, self.instance_id).into()
    }

    pub fn tags(&self) -> StringMap {
        self.tag_set.items.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
    }

    /// As much of it as an instance tells.
    pub fn subnet(&self) -> Subnet {
        Subnet {
            subnet_id: self.subnet_id.clone(),
            vpc_id: self.vpc_id.clone(),
            availability_zone: self.placement.availability_zone.clone(),
            ..Subnet::default()
        }
    }

    pub fn is_running(&self) -> bool {
        self.instance_state.name == "running"
    }

    pub fn is_pending(&self) -> bool {
        self.instance_state.name == "pending"
    }

    pub fn has_finished_stopping(&self) -> bool {
        self.instance_state.name == "stopped"
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.instance_state.name.as_str(), "stopping" | "stopped")
    }

    /// Includes an instance that is on its way to `terminated`, since it cannot be brought back.
    pub fn has_ended(&self) -> bool {
        matches!(self.instance_state.name.as_str(), "shutting-down" | "terminated")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateReason {
    pub code: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    availability_zone: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tag {
    key: String,
    value: String,
}

impl Set<Tag> {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.items.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDevice {
    pub device_name: String,
    pub ebs: Ebs,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ebs {
    #[serde(deserialize_with = "lenient")]
    pub attach_time: Option<Timestamp>,
    #[serde(deserialize_with = "lenient")]
    pub delete_on_termination: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub image_id: String,
    pub name: String,
    pub platform: String,
    pub creation_date: String,
    pub root_device_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub subnet_id: String,
    pub vpc_id: String,
    pub availability_zone: String,
    /// A subnet for IPv6 alone has none.
    #[serde(deserialize_with = "lenient")]
    pub cidr_block: Option<Ipv4Net>,
    pub map_public_ip_on_launch: bool,
    pub tag_set: Set<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Vpc {
    pub vpc_id: String,
    pub is_default: bool,
    pub tag_set: Set<Tag>,
    cidr_block_association_set: Set<VpcRange>,
}

impl Vpc {
    pub fn ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        self.cidr_block_association_set.items.iter().filter_map(|range| range.cidr_block)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VpcRange {
    #[serde(deserialize_with = "lenient")]
    cidr_block: Option<Ipv4Net>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceType {
    pub instance_type: String,
    pub v_cpu_info: CpuInfo,
    pub memory_info: MemoryInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CpuInfo {
    #[serde(rename = "defaultVCpus")]
    pub count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MemoryInfo {
    #[serde(rename = "sizeInMiB")]
    pub mib: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityGroup {
    pub group_id: String,
    pub group_name: String,
    pub vpc_id: String,
    pub tag_set: Set<Tag>,
    pub ip_permissions: Set<Permission>,
    pub ip_permissions_egress: Set<Permission>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Permission {
    pub ip_protocol: String,
    #[serde(deserialize_with = "lenient")]
    pub from_port: Option<i32>,
    #[serde(deserialize_with = "lenient")]
    pub to_port: Option<i32>,
    pub ip_ranges: Set<PermittedSource>,
    pub groups: Set<PermittedSource>,
}

/// A range or a group.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PermittedSource {
    pub cidr_ip: String,
    pub group_id: String,
    pub description: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConsoleOutput {
    /// In base 64.
    pub output: String,
}

/// The services other than EC2 wrap their answer in an element that is named after the call.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wrapped<T> {
    #[serde(
        rename = "GetCallerIdentityResult",
        alias = "DescribeLoadBalancersResult",
        alias = "DescribeTargetGroupsResult"
    )]
    pub result: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CallerIdentity {
    #[serde(deserialize_with = "lenient")]
    pub account: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LoadBalancers {
    pub load_balancers: Set<LoadBalancer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LoadBalancer {
    pub load_balancer_arn: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TargetGroups {
    pub target_groups: Set<TargetGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TargetGroup {
    pub target_group_arn: String,
    pub target_type: String,
}

/// EC2 lists its errors in an `Errors` element, and the other services give one directly.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Failure {
    errors: Option<Box<Failure>>,
    error: Vec<ErrorDetail>,
}

impl Failure {
    pub fn first(self) -> Option<ErrorDetail> {
        self.errors.and_then(|nested| nested.first()).or(self.error.into_iter().next())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ErrorDetail {
    #[serde(deserialize_with = "lenient")]
    pub code: Option<String>,
    pub message: String,
}
