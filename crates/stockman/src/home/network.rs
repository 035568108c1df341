//! Chooses the range of addresses for a home's local machines.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use stockman_api::{Cidr, Digest};

/// Clear of the ranges that Docker and Kubernetes distributions take by default.
const NETWORKS: [Ipv4Net; 2] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 184, 0, 0), 13),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 24, 0, 0), 14),
];

/// Returns `asked` if it is usable, or else a /20 that avoids the host's `routes` and `in_use`.
pub fn choose(asked: Option<Cidr>, id: &str, routes: &[Ipv4Net], in_use: &[Cidr]) -> Result<Cidr> {
    // A VPN's two half-defaults cover everything, and claim nothing in particular.
    let routed: Vec<Cidr> =
        routes.iter().filter(|range| range.prefix_len() >= 8).map(|range| Cidr(*range)).collect();
    if let Some(asked) = asked {
        let fits = (16..=22).contains(&asked.prefix_len()) && asked.trunc() == *asked;
        ensure!(
            fits,
            "--network {asked} is not the start of a /16 to a /22; write one like 10.184.0.0/20"
        );
        if let Some(route) = routed.iter().find(|route| route.overlaps(&asked)) {
            bail!(
                "--network {asked} overlaps the host's route to {route}; choose a range outside it"
            );
        }
        return Ok(asked);
    }
    let free_in = |area: &Ipv4Net| {
        let ranges = area.subnets(20).ok()?.map(Cidr);
        // At random, since a home that is stopped has no route to warn others off its range.
        let free =
            ranges.filter(|range| routed.iter().chain(in_use).all(|taken| !taken.overlaps(range)));
        free.min_by_key(|range| Digest::of(format!("{id}/{range}")))
    };
    NETWORKS
        .iter()
        .find_map(free_in)
        .context("the host's routes leave no range for machines; choose one with --network")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(asked: Option<&str>, routes: &[&str], in_use: &[&str]) -> String {
        let routes: Vec<_> = routes.iter().map(|route| route.parse().unwrap()).collect();
        let in_use: Vec<_> = in_use.iter().map(|range| range.parse().unwrap()).collect();
        match choose(asked.map(|range| range.parse().unwrap()), "id", &routes, &in_use) {
            Ok(range) => range.to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_range_that_is_asked_for_must_fit_and_be_free() {
        for range in ["10.9.0.0/16", "10.9.0.0/22"] {
            assert_eq!(chosen(Some(range), &["0.0.0.0/1"], &[]), range);
        }
        for range in ["10.8.0.0/15", "10.9.0.0/23"] {
            assert!(chosen(Some(range), &[], &[]).contains("is not the start of a /16 to a /22"));
        }
        let refusal = chosen(Some("10.9.0.0/20"), &["10.0.0.0/8"], &[]);
        assert!(refusal.contains("overlaps the host's route to 10.0.0.0/8"), "{refusal}");
    }

    #[test]
    fn a_free_range_avoids_routes_and_clusters() {
        assert!(chosen(None, &[], &[]).starts_with("10.1"));
        assert!(chosen(None, &["10.0.0.0/8"], &[]).starts_with("172.2"));
        assert!(chosen(None, &["10.0.0.0/8"], &["172.16.0.0/12"]).contains("leave no range"));
    }
}
