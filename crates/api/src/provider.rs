//! What each provider declares about itself. Nothing asks which provider a Site has, only what it can do.
//!
//! The declarations live with the providers, above this crate. Their registry hands them down when
//! the program is linked, so they are constants, and the planner stays a pure function.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{agent::NoticeProtocol, native::NativeSpec};

pub struct Declaration {
    /// What a Site writes in `spec.provider`.
    pub name: &'static str,
    pub capabilities: Capabilities,
    /// The fields of `spec.access` that a Site must have.
    pub required_access: &'static [AccessField],
    /// How it reads OpenShift's `providerSpec` for its cloud, if there is one.
    pub native_spec: Option<NativeSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    /// Its machines are not on the manager's host. They call the Site's `managerUrl`, and any
    /// manager of the store can reach them.
    pub is_remote: bool,
    /// Its machines run no program. They hold no data, and cannot be a control plane.
    pub is_simulated: bool,
    /// Its machines share their host's kernel and disk, so the kubelet sees more than it has.
    pub shares_kernel: bool,
    /// It makes machines only in the sizes that the Site lists, and none of `custom-CPUS-MIB`.
    pub has_fixed_sizes: bool,
    /// A machine takes one of the servers in the Site's `hosts`, and none is ever made.
    pub takes_listed_hosts: bool,
    /// Each zone is a host in the Site's `access.hypervisors`, and Stockman hands out the addresses.
    pub runs_on_hypervisors: bool,
    /// Its network drops packets from pods' addresses, so they are all sent through VXLAN.
    pub filters_source_addresses: bool,
    /// An address can move between its machines, so a cluster's endpoint needs no load balancer.
    pub has_virtual_addresses: bool,
    /// Any machine can answer ARP for any address of its subnet, and so hold a Service's.
    pub has_layer_2_network: bool,
    /// Stockman stands in for a cloud there, and gives clusters volumes.
    pub provides_volumes: bool,
    /// It can make a cluster's firewall rules in its cloud.
    pub makes_firewalls: bool,
    /// It can make a load balancer for a control plane.
    pub makes_load_balancers: bool,
    /// Such a load balancer admits only its `clients`, whoever makes the firewall.
    pub load_balancers_filter_clients: bool,
    /// Set if it has spot machines: how one of them learns that it is about to be taken away.
    pub interruption_notices: Option<NoticeProtocol>,
}

impl Capabilities {
    /// A cloud of virtual machines. A provider starts from this, and says where it differs.
    pub const CLOUD: Self = Self {
        is_remote: true,
        is_simulated: false,
        shares_kernel: false,
        has_fixed_sizes: true,
        takes_listed_hosts: false,
        runs_on_hypervisors: false,
        filters_source_addresses: true,
        has_virtual_addresses: true,
        has_layer_2_network: false,
        provides_volumes: false,
        makes_firewalls: false,
        makes_load_balancers: false,
        load_balancers_filter_clients: false,
        interruption_notices: None,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessField {
    Secret,
    /// It becomes part of host names, so it has to be a DNS label.
    Region,
    Endpoint,
    Tenant,
    Workspace,
}

/// Lists every provider. Only the providers' registry submits one.
pub struct Declarations(pub fn() -> Vec<&'static Declaration>);

inventory::collect!(Declarations);

/// One of the providers that are linked into this program.
#[derive(Clone, Copy)]
pub struct ProviderKind(pub &'static Declaration);

impl ProviderKind {
    pub fn all() -> impl Iterator<Item = Self> {
        inventory::iter::<Declarations>().flat_map(|listed| listed.0()).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub fn capabilities(self) -> Capabilities {
        self.0.capabilities
    }
}

impl PartialEq for ProviderKind {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for ProviderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for ProviderKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for ProviderKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        if let Some(found) = Self::all().find(|provider| provider.name() == name) {
            return Ok(found);
        }
        let known: Vec<_> = Self::all().map(|provider| format!("`{}`", provider.name())).collect();
        if known.is_empty() {
            // Only a test can meet this, since the product always links its providers.
            return Err(Error::custom("no provider is linked; add `use stockman_providers as _;`"));
        }
        Err(Error::custom(format!(
            "unknown variant `{name}`, expected one of {}",
            known.join(", ")
        )))
    }
}

impl JsonSchema for ProviderKind {
    fn schema_name() -> Cow<'static, str> {
        "ProviderKind".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names: Vec<_> = Self::all().map(Self::name).collect();
        json_schema!({
            "description": "`local` runs machines in namespaces on the manager's host, and `sim` simulates them.",
            "type": "string",
            "enum": names,
        })
    }
}
