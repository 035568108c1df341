//! The hosts and the addresses of a Site whose zones are hypervisors.

use super::{
    Problem,
    cidr::{inside, range},
    names,
};
use crate::{SiteSpec, Subnet, Transport};

const FIELD: &str = "spec.access.hypervisors";

pub fn hosts(spec: &SiteSpec) -> Result<(), Problem> {
    let listed = &spec.access.hypervisors;
    if !spec.provider.capabilities().runs_on_hypervisors {
        let refusal = Problem::new(FIELD, "only a libvirt Site has them; remove them");
        return if listed.is_empty() { Ok(()) } else { Err(refusal) };
    }
    names::distinct(FIELD, listed.iter().map(|host| &host.zone))?;
    let is_only_this_host = listed.is_empty() && spec.zones.len() == 1;
    let lacks_host = |zone: &&String| listed.iter().all(|host| host.zone != **zone);
    if let Some(zone) = spec.zones.iter().find(lacks_host).filter(|_| !is_only_this_host) {
        return Err(Problem::new(FIELD, format!("zone {zone} has no host; list one")));
    }
    for (index, host) in listed.iter().enumerate() {
        let field = |name: &str| format!("{FIELD}[{index}].{name}");
        if !spec.zones.contains(&host.zone) {
            return Err(Problem::unknown(&field("zone"), "zone", &host.zone, &spec.zones));
        }
        let transport = host.transport().map_err(|fix| Problem::new(field("uri"), fix))?;
        if listed[..index].iter().any(|other| other.transport().as_ref() == Ok(&transport)) {
            return Err(Problem::new(field("uri"), "another zone has this host; write its own"));
        }
        if matches!(transport, Transport::Ssh { .. }) {
            names::host_key(&field("hostKey"), host.host_key.as_deref().unwrap_or_default())?;
        }
        if !matches!(transport, Transport::Local { .. }) && spec.access.secret.is_none() {
            return Err(Problem::new(
                "spec.access.secret",
                "SSH and TLS need a key; name its Secret",
            ));
        }
    }
    Ok(())
}

/// `at` is the subnet's own path.
pub fn addressing(at: &str, subnet: &Subnet, spec: &SiteSpec) -> Result<(), Problem> {
    let field = |name: &str| format!("{at}.{name}");
    if !spec.provider.capabilities().runs_on_hypervisors {
        let given = [
            ("machines", subnet.machines.is_some()),
            ("gateway", subnet.gateway.is_some()),
            ("nameservers", !subnet.nameservers.is_empty()),
        ];
        return given.iter().find(|(_, is_given)| *is_given).map_or(Ok(()), |(name, _)| {
            Err(Problem::new(field(name), "only a libvirt Site reads it; remove it"))
        });
    }
    if !subnet.cidr.contains(&subnet.router()) {
        return Err(Problem::new(field("gateway"), format!("write an address in {}", subnet.cidr)));
    }
    if let Some(machines) = subnet.machines {
        range(&field("machines"), machines, subnet.cidr.prefix_len()..=32)?;
        inside(&field("machines"), machines, subnet.cidr)?;
    }
    match &subnet.id {
        None if spec.zones.len() > 1 || spec.subnets().count() > 1 => Err(Problem::new(
            field("id"),
            "a network that Stockman makes reaches no other host or subnet; write bridge=NAME or network=NAME",
        )),
        Some(_) if subnet.machines.is_none() => Err(Problem::new(
            field("machines"),
            "write the part of the subnet that nothing else uses, DHCP included",
        )),
        _ => Ok(()),
    }
}
