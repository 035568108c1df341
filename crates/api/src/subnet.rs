//! A Site's networks and their subnets.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AddressRange, Cidr};

/// Subnets that can reach each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    pub name: String,
    /// Holds all of the subnets.
    pub cidr: Cidr,
    #[schemars(length(min = 1))]
    pub subnets: Vec<Subnet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subnet {
    /// Unique in the Site.
    pub name: String,
    /// The cloud's id or name for it. Default: the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub cidr: Cidr,
    /// The part of the subnet that is kept for clusters' endpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoints: Option<Cidr>,
    /// Addresses for clusters' Services of type LoadBalancer. Keep DHCP out of them. Default on
    /// `local`: the `endpoints`.
    #[serde(default, rename = "loadBalancers", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub load_balancers: Vec<AddressRange>,
    /// On libvirt: the part of the subnet whose addresses Stockman gives to machines. Keep DHCP out
    /// of it. Default, in a subnet that Stockman makes: all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machines: Option<Cidr>,
    /// On libvirt: the router. Default: the subnet's first address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    /// On libvirt: the DNS servers. Default: the gateway.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub nameservers: Vec<Ipv4Addr>,
}

impl Subnet {
    pub fn new(name: &str, cidr: Cidr, endpoints: Option<Cidr>) -> Self {
        let name = name.to_owned();
        Self {
            name,
            id: None,
            cidr,
            endpoints,
            load_balancers: Vec::new(),
            machines: None,
            gateway: None,
            nameservers: Vec::new(),
        }
    }

    pub fn router(&self) -> Ipv4Addr {
        self.gateway.unwrap_or(Ipv4Addr::from_bits(self.cidr.network().to_bits() | 1))
    }
}
