//! The Sites that every new home has.

use ipnet::Ipv4Net;
use stockman_api::{Cidr, MachineType, Network, ProviderKind, Site, SiteSpec, Subnet, VolumeType};
use stockman_providers::sim;

pub fn first(network: Cidr) -> Vec<Site> {
    // The first quarter of the home's range, which leaves the rest for subnets that users add.
    let subnet = Ipv4Net::new_assert(network.network(), network.prefix_len() + 2);
    let endpoints = Ipv4Net::new_assert(subnet.broadcast(), subnet.prefix_len() + 2).trunc();
    let local = site(ProviderKind::Local, network, Cidr(subnet), Some(Cidr(endpoints)));
    let simulated = site(ProviderKind::Sim, sim::RANGE, sim::RANGE, None);
    let simulated = SiteSpec { control_plane_site: Some("local".to_owned()), ..simulated };
    vec![Site::new("local", local), Site::new("sim", simulated)]
}

fn site(provider: ProviderKind, network: Cidr, subnet: Cidr, endpoints: Option<Cidr>) -> SiteSpec {
    let size = |name: &str, cpus, memory_mib| MachineType {
        name: name.to_owned(),
        cpus,
        memory_mib,
        ..MachineType::default()
    };
    let subnet = Subnet { name: "default".to_owned(), id: None, cidr: subnet, endpoints };
    SiteSpec {
        provider,
        control_plane_site: None,
        access: Default::default(),
        manager_url: None,
        template: None,
        hosts: Vec::new(),
        zones: ["a", "b", "c"].map(String::from).into(),
        machine_types: vec![
            size("small", 1, 2048),
            size("medium", 2, 4096),
            size("large", 4, 8192),
        ],
        volume_types: vec![VolumeType { name: "standard".to_owned(), id: None }],
        networks: vec![Network {
            name: "default".to_owned(),
            cidr: network,
            subnets: vec![subnet],
        }],
        security_groups: Vec::new(),
        tenants: None,
    }
}
