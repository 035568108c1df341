//! Read-only views of what a Site offers: SKUs, networks, subnets and security groups.

use std::collections::BTreeSet;

use axum::response::Response;
use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{IngressRule, MachineType, Network, SecurityGroup, Subnet, Version, VolumeType};

use super::{
    document, listing,
    place::{Place, Provider, stamp_of},
    status,
};
use crate::failure::Result;

/// The specification requires figures that Stockman does not promise. This is the least it allows.
const NO_PROMISE: u32 = 1;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterSku {
    /// Its patch does not count.
    pub version: Version,
    pub dedicated: bool,
}

impl ClusterSku {
    pub fn all(releases: &[Version]) -> BTreeSet<Self> {
        let both = |release: &Version| {
            [true, false]
                .map(|dedicated| Self { version: Version { patch: 0, ..*release }, dedicated })
        };
        releases.iter().flat_map(both).collect()
    }

    pub fn minor(&self) -> String {
        format!("{}.{}", self.version.major, self.version.minor)
    }

    fn kind(&self) -> &'static str {
        if self.dedicated { "dedicated" } else { "shared" }
    }

    pub fn name(&self) -> String {
        format!("k8s-{}-{}", self.minor(), self.kind())
    }
}

pub fn skus(place: &Place<'_>, name: Option<&str>) -> Result<Response> {
    let site = &place.site.spec;
    let sku = |kind: &str, name: &str, spec: Value| json!({ "metadata": place.metadata(kind, &format!("skus/{name}"), None), "spec": spec });
    let cluster = |own: &ClusterSku| {
        let spec =
            json!({ "version": own.minor(), "type": own.kind(), "automaticUpdatePolicy": "none" });
        sku("cluster-sku", &own.name(), spec)
    };
    let instance = |own: &MachineType| {
        sku(
            "instance-sku",
            &own.name,
            json!({ "vCPU": own.cpus, "ram": own.memory_mib.div_ceil(1024) }),
        )
    };
    let storage = |own: &VolumeType| {
        let spec = json!({ "type": "local-ephemeral", "minVolumeSize": 20, "iops": NO_PROMISE });
        sku("storage-sku", &own.name, spec)
    };
    let items = match place.provider {
        Provider::Kubernetes => {
            ClusterSku::all(&place.call.offer.releases).iter().map(cluster).collect()
        }
        Provider::Compute => site.machine_types.iter().map(instance).collect(),
        Provider::Storage => site.volume_types.iter().map(storage).collect(),
        Provider::Network => vec![sku(
            "network-sku",
            "standard",
            json!({ "bandwidth": NO_PROMISE, "packets": NO_PROMISE }),
        )],
        _ => return Err(super::errors::unknown_path()),
    };
    listing::read_only(place.call, place.provider, &place.resource("skus"), items, name)
}

/// Every workspace of a region sees the same networks, subnets and security groups.
pub fn networks(place: &Place<'_>, name: Option<&str>) -> Result<Response> {
    let items = place.site.spec.networks.iter().map(|item| network(place, item)).collect();
    listing::read_only(place.call, place.provider, &place.resource("networks"), items, name)
}

pub fn subnets(place: &Place<'_>, parent: &str, name: Option<&str>) -> Result<Response> {
    let items = match place.site.spec.networks.iter().find(|network| network.name == parent) {
        Some(network) => network.subnets.iter().map(|item| subnet(place, parent, item)).collect(),
        None if name.is_some() => return Err(document::missing("network", parent)),
        None => Vec::new(),
    };
    let resource = place.resource(&format!("networks/{parent}/subnets"));
    listing::read_only(place.call, place.provider, &resource, items, name)
}

pub fn security_groups(place: &Place<'_>, name: Option<&str>) -> Result<Response> {
    let groups = place.site.spec.security_groups.iter();
    let items = groups.map(|group| security_group(place, group)).collect();
    listing::read_only(place.call, place.provider, &place.resource("security-groups"), items, name)
}

fn view(place: &Place<'_>, kind: &str, below: &str, spec: Value) -> Value {
    let stamp = stamp_of(place.site);
    let status = status::plain("active", stamp.map_or_else(Timestamp::now, |stamp| stamp.created));
    json!({ "metadata": place.metadata(kind, below, stamp), "spec": spec, "status": status })
}

fn network(place: &Place<'_>, own: &Network) -> Value {
    let spec = json!({ "cidr": { "ipv4": own.cidr }, "skuRef": { "resource": "skus/standard" } });
    let mut view = view(place, "network", &format!("networks/{}", own.name), spec);
    view["status"]["cidr"] = json!({ "ipv4": own.cidr });
    view
}

fn subnet(place: &Place<'_>, network: &str, own: &Subnet) -> Value {
    let spec = json!({
        "cidr": { "ipv4": own.cidr },
        "zone": place.site.spec.zones.first(),
        "routeTableRef": { "resource": format!("networks/{network}/route-tables/default") },
    });
    let mut view = view(place, "subnet", &format!("networks/{network}/subnets/{}", own.name), spec);
    view["metadata"]["network"] = json!(network);
    view
}

fn security_group(place: &Place<'_>, own: &SecurityGroup) -> Value {
    let rule = |rule: &IngressRule| {
        json!({
            "direction": "ingress",
            "protocol": rule.protocol,
            "ports": { "from": rule.port, "to": rule.end_port.unwrap_or(rule.port) },
            "sourceRef": rule.from.iter().map(|range| json!({ "resource": range })).collect::<Value>(),
        })
    };
    let spec = json!({ "rules": own.ingress.iter().map(rule).collect::<Value>() });
    view(place, "security-group", &format!("security-groups/{}", own.name), spec)
}
