//! The Site for local machines that every new home has.

use ipnet::Ipv4Net;
use stockman_api::{Cidr, ProviderKind, Site};

use crate::starter_site;

pub const FIRST_SITE: &str = "local";

pub fn first_site(provider: ProviderKind, network: Cidr) -> Site {
    // The first quarter of the home's range, which leaves the rest for subnets that users add.
    let subnet = Ipv4Net::new_assert(network.network(), network.prefix_len() + 2);
    let endpoints = Ipv4Net::new_assert(subnet.broadcast(), subnet.prefix_len() + 2).trunc();
    let spec = starter_site::spec(provider, network, Cidr(subnet), Some(Cidr(endpoints)));
    Site::new(FIRST_SITE, spec)
}
