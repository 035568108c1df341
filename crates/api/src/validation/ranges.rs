//! A Cluster's ranges: their families and sizes, and that none overlaps anything.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kube::ResourceExt;

use super::{
    Problem,
    cidr::{apart, range},
};
use crate::{Cidr, ClusterNetwork, Range, Site};

const PODS: Cidr = Cidr(Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16));
/// Room for 8,192 nodes.
const SIMULATED_PODS: Cidr = Cidr(Ipv4Net::new_assert(Ipv4Addr::new(10, 64, 0, 0), 11));
const SERVICES: Cidr = Cidr(Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16));

/// The first, and the rest.
pub type Ranges = (Cidr, Vec<Range>);

/// Those of pods, and those of Services. `sites` are the workers' and the control plane's.
pub fn network(asked: &ClusterNetwork, sites: [&Site; 2]) -> Result<[Ranges; 2], Problem> {
    const FIELDS: [&str; 2] = ["spec.network.pods", "spec.network.services"];
    let default_pods = if sites[0].capabilities().is_simulated { SIMULATED_PODS } else { PODS };
    let mut taken: Vec<(String, Range)> = sites
        .iter()
        .flat_map(|site| site.spec.networks.iter().map(move |network| (site, network)))
        .map(|(site, own)| {
            (format!("network {} of Site {}", own.name, site.name_any()), own.cidr.into())
        })
        .collect();
    let mut settle = |field: &str, given: &[Range], default: Cidr, sizes: [(u8, u8); 2]| {
        let all = if given.is_empty() { vec![default.into()] } else { given.to_vec() };
        for own in &all {
            let (widest, narrowest) = sizes[usize::from(own.is_ipv6())];
            range(field, *own, widest..=narrowest)?;
            apart(field, *own, &taken)?;
            taken.push((field.to_owned(), *own));
        }
        let first = all[0].ipv4().ok_or_else(|| Problem::new(field, "list an IPv4 range first"))?;
        Ok::<_, Problem>((first, all[1..].to_vec()))
    };
    let services = settle(FIELDS[1], &asked.services, SERVICES, [(12, 28), (64, 124)])?;
    let pods = settle(FIELDS[0], &asked.pods, default_pods, [(8, 24), (32, 112)])?;
    let has_ipv6 = [&pods, &services].map(|(_, rest)| rest.iter().any(Range::is_ipv6));
    if has_ipv6[0] != has_ipv6[1] {
        let fix = "a dual-stack cluster needs an IPv6 range here too; add one";
        return Err(Problem::new(FIELDS[usize::from(has_ipv6[0])], fix));
    }
    Ok([pods, services])
}
