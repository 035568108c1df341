//! Site: an infrastructure account and what it offers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::Ipv4Net;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    AddressRange, Capabilities, Cidr, ClusterId, Conditions, FirewallSource, HomeId, Host, HostUse,
    Hypervisor, MAX_HOSTS, MachineType, Network, ProviderKind, SecurityGroup, StringMap, Subnet,
    TenantSpec, native::Summary, schema, text::plain_url,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "Site", category = "stockman")]
#[kube(status = "SiteStatus", derive = "PartialEq")]
#[kube(
    doc = "An infrastructure account, and the zones, machine types and networks that it offers."
)]
#[kube(
    printcolumn(name = "Provider", type_ = "string", json_path = ".spec.provider"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct SiteSpec {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the provider is fixed; make another Site"
    }]))]
    pub provider: ProviderKind,
    /// The Site that runs the control planes of this Site's clusters. Default: this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_site: Option<String>,
    /// How to reach a cloud's API.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub access: Access,
    /// Where a cloud's machines reach the manager, as `https://HOST:PORT`. The manager listens on
    /// that port, for agents alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager_url: Option<String>,
    /// OpenShift's `providerSpec` for that cloud: what all of the Site's machines have in common.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub template: Option<Value>,
    /// On bare metal: the servers that machines may take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HOSTS))]
    pub hosts: Vec<Host>,
    #[schemars(length(min = 1, max = 64))]
    pub zones: Vec<String>,
    #[schemars(length(min = 1))]
    pub machine_types: Vec<MachineType>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_types: Vec<VolumeType>,
    #[schemars(length(min = 1))]
    pub networks: Vec<Network>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<SecurityGroup>,
    /// Whether Stockman makes the cloud's firewall rules for each new cluster. Default: `Managed`
    /// where the cloud has firewalls, the Site has one network, and it has a `template` that names no
    /// security group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firewall: Option<FirewallSource>,
    /// The only Tenants that may order machines here. An empty list admits none. Default: all, but
    /// where pods share the manager's kernel, only those whose `sites` name this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenants: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// A Secret in `stockman-system`, with the credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The entry of `clouds.yaml`, or the AWS profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// On GCP: the project. Default: that of the credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// On Azure: the subscription's id. Default: that of the credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscription: Option<String>,
    /// On a SECA cloud: your tenant there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// On a SECA cloud: the workspace that holds the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// The URL of vCenter, Prism Central or a SECA cloud's region API, or one that takes the place of
    /// a public cloud's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// A URL for each service that has one of its own, such as a VPC or FIPS endpoint.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub endpoints: ServiceEndpoints,
    /// On libvirt: the host of each zone. Default: the manager's own host, as the only zone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub hypervisors: Vec<Hypervisor>,
    /// On AWS, GCP and Azure: use the identity of the machine that the manager runs on.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub instance_metadata: bool,
}

/// Each takes the place of its service's usual URL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceEndpoints {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ec2: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sts: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elasticloadbalancing: Option<String>,
    /// On GCP, Azure and a SECA cloud: where credentials are exchanged for tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// The metadata service, for spot machines' notices, and on GCP and Azure for `instanceMetadata`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeType {
    pub name: String,
    /// The cloud's name for it. Default: the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SiteStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The id of the home that holds this Site's machines. No other home acts on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<HomeId>,
    /// The cloud account that it first reached. Credentials for any other are refused, since all of
    /// its machines would seem to have vanished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// The owner tags of each bare-metal host, or each address on libvirt, that is claimed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: Claims,
    /// On bare metal: whom each host has served since it was last installed or freed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub used_hosts: BTreeMap<String, HostUse>,
    /// The clusters that may have a firewall or a load balancer here. Each is listed before anything
    /// is made for it, and until all of that is gone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub infrastructure_owners: BTreeSet<ClusterId>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// By host, or by address.
pub type Claims = BTreeMap<String, StringMap>;

impl SiteStatus {
    /// There are two if hosts have swapped their names or addresses, and both then count.
    pub fn uses_of(&self, host: &Host) -> impl Iterator<Item = &HostUse> {
        let all = self.used_hosts.iter();
        all.filter(|(name, used)| **name == host.name || used.address == host.address)
            .map(|(_, used)| used)
    }

    /// Returns true if that tenant may take the host without its being installed afresh.
    pub fn host_admits(&self, host: &Host, tenant: Option<&str>) -> bool {
        self.uses_of(host).all(|used| used.admits(tenant))
    }

    pub fn forget_uses(&mut self, host: &Host) {
        self.used_hosts.retain(|name, used| *name != host.name && used.address != host.address);
    }
}

impl SiteSpec {
    /// `None` if it has no template, or one that is refused.
    pub fn template_summary(&self) -> Option<Summary> {
        (self.provider.0.native_spec?.summarise)("spec.template", self.template.as_ref()?).ok()
    }

    /// Whether a new cluster gets a firewall that Stockman makes. Such a firewall lies in one network.
    pub fn manages_firewalls(&self) -> bool {
        let by_default = || {
            self.networks.len() == 1
                && self.template_summary().is_some_and(|template| !template.has_own_firewall)
        };
        self.provider.capabilities().makes_firewalls
            && self.firewall.map_or_else(by_default, |asked| asked == FirewallSource::Managed)
    }

    pub fn host_at(&self, address: Ipv4Addr) -> Option<&Host> {
        self.hosts.iter().find(|host| host.address == address)
    }

    pub fn type_of<'a>(&'a self, host: &'a Host) -> Option<&'a String> {
        host.machine_type.as_ref().or(self.machine_types.first().map(|first| &first.name))
    }

    pub fn zone_of<'a>(&'a self, host: &'a Host) -> Option<&'a String> {
        host.zone.as_ref().or(self.zones.first())
    }

    /// One that is listed, or any size as `custom-CPUS-MIB`.
    pub fn machine_type(&self, name: &str) -> Option<MachineType> {
        let custom = || {
            let (cpus, memory) = name.strip_prefix("custom-")?.split_once('-')?;
            MachineType::custom(cpus.parse().ok()?, memory.parse().ok()?)
        };
        let mut all = self
            .machine_types
            .iter()
            .cloned()
            .chain(custom().filter(|_| !self.provider.capabilities().has_fixed_sizes));
        all.find(|machine_type| machine_type.name == name)
    }

    /// Where sizes are fixed, the smallest that is at least so large.
    pub fn machine_type_sized(&self, cpus: u32, memory_mib: u32) -> Option<MachineType> {
        let large_enough = self.machine_types.iter().filter(|own| {
            own.devices.is_empty() && own.cpus >= cpus && own.memory_mib >= memory_mib
        });
        let nearest = large_enough.min_by_key(|own| (own.memory_mib, own.cpus)).cloned();
        if self.provider.capabilities().has_fixed_sizes {
            return nearest;
        }
        let exact = nearest.filter(|own| (own.cpus, own.memory_mib) == (cpus, memory_mib));
        exact.or_else(|| MachineType::custom(cpus, memory_mib))
    }

    /// The host and port of `managerUrl`.
    pub fn manager_address(&self) -> Option<(String, u16)> {
        let url = plain_url(self.manager_url.as_ref()?)?;
        let is_plain =
            url.scheme() == "https" && url.path() == "/" && !url.host_str()?.contains(':');
        is_plain.then_some((url.host_str()?.to_owned(), url.port_or_known_default()?))
    }

    /// The address of `managerUrl`, if it is this host's own on a network that Stockman makes. No
    /// machine is anywhere else, so the manager need not listen anywhere else.
    pub fn manager_address_on_own_network(&self) -> Option<Ipv4Addr> {
        let address = self.manager_address()?.0.parse().ok()?;
        let is_there = |subnet: &Subnet| subnet.id.is_none() && subnet.router() == address;
        (self.provider.capabilities().runs_on_hypervisors && self.subnets().any(is_there))
            .then_some(address)
    }

    pub fn security_group(&self, name: &str) -> Option<&SecurityGroup> {
        self.security_groups.iter().find(|group| group.name == name)
    }

    pub fn subnets(&self) -> impl Iterator<Item = &Subnet> {
        self.networks.iter().flat_map(|network| &network.subnets)
    }

    /// The named subnet, or the first when none is named.
    pub fn subnet(&self, name: Option<&str>) -> Option<&Subnet> {
        self.subnets().find(|subnet| name.is_none_or(|name| subnet.name == name))
    }
}

impl Site {
    pub fn capabilities(&self) -> Capabilities {
        self.spec.provider.capabilities()
    }

    /// The addresses for the Services of clusters that have no pools of their own. A Site on the
    /// manager's host has some unasked. On any other, clusters may run a controller of their own.
    pub fn load_balancer_ranges(&self) -> Vec<AddressRange> {
        let capabilities = self.capabilities();
        let by_default = |subnet: &Subnet| {
            // Simulated machines are numbered from the start of their subnet.
            let prefix = subnet.cidr.prefix_len().saturating_add(4).min(32);
            let end =
                Ipv4Net::new(subnet.cidr.broadcast(), prefix).ok().map(|end| Cidr(end.trunc()));
            let kept = subnet.endpoints.or(end.filter(|_| capabilities.is_simulated));
            kept.filter(|_| !capabilities.is_remote).map(AddressRange::Cidr)
        };
        let of_subnet = |subnet: &Subnet| match &subnet.load_balancers[..] {
            [] => Vec::from_iter(by_default(subnet)),
            listed => listed.to_vec(),
        };
        self.spec.subnets().flat_map(of_subnet).collect()
    }

    /// Whether the tenant may order a new cluster here. `spec` is absent if it has no Tenant.
    pub fn admits(&self, tenant: &str, spec: Option<&TenantSpec>) -> bool {
        if let Some(listed) = &self.spec.tenants {
            return listed.iter().any(|name| name == tenant);
        }
        let is_named = |spec: &TenantSpec| {
            spec.sites.iter().any(|name| self.metadata.name.as_ref() == Some(name))
        };
        // A privileged pod on such a Site is root on the manager's host.
        !self.capabilities().shares_kernel || spec.is_some_and(is_named)
    }

    pub fn account(&self) -> Option<&str> {
        self.status.as_ref()?.account.as_deref()
    }

    /// No machine is made in a cloud before its account is on record, so it can hold none.
    pub fn was_never_reached(&self) -> bool {
        self.capabilities().is_remote && self.account().is_none()
    }

    /// The virtual addresses that detached clusters still use.
    pub fn detached_addresses(&self) -> BTreeSet<Ipv4Addr> {
        let noted = self
            .metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(crate::keys::DETACHED_ADDRESSES));
        noted
            .into_iter()
            .flat_map(|all| all.split(','))
            .filter_map(|own| own.trim().parse().ok())
            .collect()
    }

    pub fn home(&self) -> Option<&HomeId> {
        self.status.as_ref()?.home.as_ref()
    }
}
