//! What the Sites of a new home have in common.

use stockman_api::{Cidr, MachineType, Network, ProviderKind, SiteSpec, Subnet, VolumeType};

/// Three zones, three machine types, and one network with one subnet.
pub fn spec(
    provider: ProviderKind,
    network: Cidr,
    subnet: Cidr,
    endpoints: Option<Cidr>,
) -> SiteSpec {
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
