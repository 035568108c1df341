//! Hands out a subnet's addresses, for the providers that have no one else to do it.

use std::{collections::BTreeSet, net::Ipv4Addr};

use stockman_api::{Cidr, Fault, FaultKind, Site, Subnet};

use crate::Result;

/// The addresses of simulated machines, which are set aside for benchmarks by RFC 2544. No packet for them leaves a cluster.
pub const SIMULATED_RANGE: Cidr =
    Cidr(ipnet::Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15));

pub fn gateway(subnet: Cidr) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() | 1)
}

pub fn subnet<'a>(site: &'a Site, name: &str) -> Result<&'a Subnet> {
    let missing = || Fault::new(FaultKind::Invalid, format!("the Site has no subnet {name:?}"));
    site.spec.subnet(Some(name)).ok_or_else(missing)
}

pub fn first_free(subnet: &Subnet, taken: &BTreeSet<Ipv4Addr>) -> Result<Ipv4Addr> {
    let reserved = |address: &Ipv4Addr| {
        *address == subnet.router()
            || subnet.machines.is_some_and(|range| !range.contains(address))
            || subnet.endpoints.is_some_and(|range| range.contains(address))
            || subnet.load_balancers.iter().any(|range| range.contains(*address))
    };
    // Both are in order, which spares a search for each of thousands.
    let mut taken = taken.range(subnet.cidr.network()..).peekable();
    let mut is_taken = |address: &Ipv4Addr| {
        while taken.next_if(|other| *other < address).is_some() {}
        taken.peek() == Some(&address)
    };
    subnet.cidr.hosts().find(|address| !is_taken(address) && !reserved(address)).ok_or_else(|| {
        let message =
            format!("subnet {} has no address left; add a subnet or delete machines", subnet.name);
        Fault::new(FaultKind::NoCapacity, message)
    })
}
