//! A Site's names and address ranges.

use std::{collections::BTreeSet, net::Ipv4Addr};

use kube::ResourceExt;

use super::{
    Problem, Sites,
    cidr::{apart, inside, range},
    hypervisors, known_site, names,
};
use crate::{AccessField, FirewallSource, IngressRule, Range, ServiceEndpoints, Site, SiteSpec};

pub fn site(site: &Site, sites: &Sites) -> Result<(), Problem> {
    let spec = &site.spec;
    names::dns_label("metadata.name", &site.name_any(), 63)?;
    names::distinct("spec.zones", spec.zones.iter())?;
    names::distinct("spec.machineTypes", spec.machine_types.iter().map(|t| &t.name))?;
    names::distinct("spec.networks", spec.networks.iter().map(|n| &n.name))?;
    names::distinct("spec.networks[].subnets", spec.subnets().map(|s| &s.name))?;
    names::distinct("spec.volumeTypes", spec.volume_types.iter().map(|t| &t.name))?;
    names::distinct("spec.securityGroups", spec.security_groups.iter().map(|g| &g.name))?;
    names::distinct("spec.tenants", spec.tenants.iter().flatten())?;
    for (g, group) in spec.security_groups.iter().enumerate() {
        let backwards = |rule: &IngressRule| rule.end_port.is_some_and(|end| end < rule.port);
        if let Some(r) = group.ingress.iter().position(backwards) {
            let field = format!("spec.securityGroups[{g}].ingress[{r}].endPort");
            return Err(Problem::new(field, "it is below port; swap them"));
        }
    }
    if let Some(name) = &spec.control_plane_site {
        known_site("spec.controlPlaneSite", name, sites)?;
    }
    for (index, size) in spec.machine_types.iter().enumerate() {
        super::devices::machine_type(&format!("spec.machineTypes[{index}]"), size)?;
    }
    cloud(spec)?;
    firewall(spec)?;
    hosts(spec)?;
    hypervisors::hosts(spec)?;
    let mut earlier: Vec<(String, Range)> = Vec::new();
    for (n, network) in spec.networks.iter().enumerate() {
        range(&format!("spec.networks[{n}].cidr"), network.cidr, 8..=29)?;
        for (s, subnet) in network.subnets.iter().enumerate() {
            let field = |name: &str| format!("spec.networks[{n}].subnets[{s}].{name}");
            range(&field("cidr"), subnet.cidr, 8..=29)?;
            inside(&field("cidr"), subnet.cidr, network.cidr)?;
            apart(&field("cidr"), subnet.cidr.into(), &earlier)?;
            if let Some(endpoints) = subnet.endpoints {
                range(&field("endpoints"), endpoints, subnet.cidr.prefix_len() + 1..=32)?;
                inside(&field("endpoints"), endpoints, subnet.cidr)?;
            }
            let at = format!("spec.networks[{n}].subnets[{s}]");
            hypervisors::addressing(&at, subnet, spec)?;
            super::address_pools::load_balancers(&at, subnet, site)?;
            earlier.push((format!("subnet {}", subnet.name), subnet.cidr.into()));
        }
    }
    Ok(())
}

fn cloud(spec: &SiteSpec) -> Result<(), Problem> {
    let access = &spec.access;
    let declaration = spec.provider.0;
    if !declaration.capabilities.is_remote {
        return Ok(());
    }
    if spec.manager_address().is_none() {
        let fix = "write where its machines reach the manager, like https://192.0.2.5:8443";
        return Err(Problem::new("spec.managerUrl", fix));
    }
    for required in declaration.required_access {
        let (field, given) = match required {
            AccessField::Secret => ("spec.access.secret", &access.secret),
            AccessField::Region => ("spec.access.region", &access.region),
            AccessField::Endpoint => ("spec.access.endpoint", &access.endpoint),
            AccessField::Tenant => ("spec.access.tenant", &access.tenant),
            AccessField::Workspace => ("spec.access.workspace", &access.workspace),
        };
        let Some(given) = given else { return Err(Problem::new(field, "it is missing; add it")) };
        if *required == AccessField::Region {
            names::dns_label(field, given, 63)?;
        }
    }
    if !declaration.capabilities.has_virtual_addresses
        && spec.subnets().any(|subnet| subnet.endpoints.is_some())
    {
        let fix = format!(
            "an address cannot move between instances on {}; use a load balancer or a controlPlaneSite",
            declaration.name
        );
        return Err(Problem::new("spec.networks[].subnets[].endpoints", fix));
    }
    access.secret.iter().try_for_each(|name| names::subdomain("spec.access.secret", name))?;
    let ServiceEndpoints { ec2, sts, elasticloadbalancing, login, metadata } = &access.endpoints;
    for (name, url) in [
        ("endpoint", &access.endpoint),
        ("endpoints.ec2", ec2),
        ("endpoints.sts", sts),
        ("endpoints.elasticloadbalancing", elasticloadbalancing),
        ("endpoints.login", login),
        ("endpoints.metadata", metadata),
    ] {
        if url.as_ref().is_some_and(|url| super::plain_url(url).is_none_or(|url| !url.has_host())) {
            let fix = "write a URL with no user, query or fragment";
            return Err(Problem::new(format!("spec.access.{name}"), fix));
        }
    }
    if let Some(template) = &spec.template
        && let Some(native_spec) = declaration.native_spec
    {
        (native_spec.summarise)("spec.template", template)?;
    }
    Ok(())
}

fn firewall(spec: &SiteSpec) -> Result<(), Problem> {
    let refuse = |message: String| Err(Problem::new("spec.firewall", message));
    if spec.firewall != Some(FirewallSource::Managed) {
        Ok(())
    } else if !spec.provider.capabilities().makes_firewalls {
        refuse(format!("Stockman makes no firewall on {}; remove it", spec.provider.name()))
    } else if spec.networks.len() > 1 {
        refuse("a managed firewall lies in one network; make a Site for each".to_owned())
    } else {
        Ok(())
    }
}

fn hosts(spec: &SiteSpec) -> Result<(), Problem> {
    if !spec.provider.capabilities().takes_listed_hosts && !spec.hosts.is_empty() {
        return Err(Problem::new("spec.hosts", "only a baremetal Site has hosts; remove them"));
    }
    names::distinct("spec.hosts", spec.hosts.iter().map(|host| &host.name))?;
    let (mut addresses, mut controllers) = (BTreeSet::new(), BTreeSet::new());
    for (index, host) in spec.hosts.iter().enumerate() {
        let field = |name: &str| format!("spec.hosts[{index}].{name}");
        if !addresses.insert(host.address)
            || spec.subnets().all(|own| !own.cidr.contains(&host.address))
        {
            return Err(Problem::new(
                field("address"),
                "write one of a subnet's that no other host has",
            ));
        }
        if let Some(name) =
            host.machine_type.as_ref().filter(|own| spec.machine_type(own).is_none())
        {
            let known = spec.machine_types.iter().map(|own| &own.name);
            return Err(Problem::unknown(&field("machineType"), "machine type", name, known));
        }
        if let Some(zone) = host.zone.as_ref().filter(|own| !spec.zones.contains(own)) {
            return Err(Problem::unknown(&field("zone"), "zone", zone, &spec.zones));
        }
        names::host_key(&field("hostKey"), &host.host_key)?;
        let Some(bmc) = &host.bmc else { continue };
        // A line that was copied and not changed would power-cycle the wrong server.
        if !super::plain_url(&bmc.url)
            .is_some_and(|url| url.path().starts_with("/redfish/") && controllers.insert(url))
        {
            let fix = "write this host's own system, like https://192.0.2.11/redfish/v1/Systems/1";
            return Err(Problem::new(field("bmc.url"), fix));
        }
        bmc.secret.iter().try_for_each(|name| names::subdomain(&field("bmc.secret"), name))?;
    }
    Ok(())
}

pub fn known_hosts(field: &str, addresses: &[Ipv4Addr], site: &SiteSpec) -> Result<(), Problem> {
    let mut seen = BTreeSet::new();
    for address in addresses {
        if site.host_at(*address).is_none() {
            return Err(Problem::new(
                field,
                format!("the Site has no host at {address}; name one of its hosts"),
            ));
        }
        if !seen.insert(address) {
            return Err(Problem::new(field, format!("{address} is listed twice; remove one")));
        }
    }
    Ok(())
}
