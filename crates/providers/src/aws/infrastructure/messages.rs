//! The parts of the replies that only a cluster's infrastructure needs.

use serde::Deserialize;

use crate::aws::messages::Set;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteTable {
    association_set: Set<Association>,
    route_set: Set<Route>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Association {
    main: String,
    subnet_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Route {
    gateway_id: String,
    destination_cidr_block: String,
}

impl RouteTable {
    pub fn serves(&self, subnet_id: &str) -> bool {
        self.association_set.items.iter().any(|association| association.subnet_id == subnet_id)
    }

    pub fn is_main(&self) -> bool {
        self.association_set.items.iter().any(|association| association.main == "true")
    }

    /// A default route to an endpoint leads there through a network firewall.
    pub fn leads_to_internet(&self) -> bool {
        self.route_set.items.iter().any(|route| {
            let is_default = route.destination_cidr_block == "0.0.0.0/0";
            route.gateway_id.starts_with("igw-")
                || is_default && route.gateway_id.starts_with("vpce-")
        })
    }
}

/// The reply to any of Elastic Load Balancing's `Describe` calls, each of which gives one list.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Described<T> {
    #[serde(
        rename = "DescribeLoadBalancersResult",
        alias = "DescribeLoadBalancerAttributesResult",
        alias = "DescribeListenersResult",
        alias = "DescribeTagsResult",
        alias = "DescribeTargetGroupsResult",
        alias = "DescribeTargetGroupAttributesResult",
        alias = "DescribeTargetHealthResult"
    )]
    pub result: Listed<T>,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Listed<T> {
    #[serde(
        default,
        rename = "LoadBalancers",
        alias = "Attributes",
        alias = "Listeners",
        alias = "TagDescriptions",
        alias = "TargetGroups",
        alias = "TargetHealthDescriptions"
    )]
    pub found: Set<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Balancer {
    pub load_balancer_arn: String,
    #[serde(rename = "DNSName")]
    pub dns_name: String,
    pub state: BalancerState,
    pub availability_zones: Set<Zone>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct BalancerState {
    pub code: String,
    pub reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Zone {
    pub zone_name: String,
    pub subnet_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Listener {
    pub port: String,
}

/// A tag, or an attribute.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Pair {
    pub key: String,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TagDescription {
    pub tags: Set<Pair>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TargetDescription {
    pub target: Target,
    pub target_health: TargetHealth,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Target {
    pub id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TargetHealth {
    pub state: String,
    pub reason: String,
}
