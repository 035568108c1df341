//! nft's words for the two ends of a connection, and for sets of addresses.
//!
//! Rules match a packet's connection as the kernel tracks it, and not the packet's own header. So a
//! reply gets the verdict of its request, a Service's address reads as that of the pod behind it,
//! and a connection that is open already is judged like a new one.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use stockman_api::Digest;

use super::{spec::Direction, table::Ruleset};

/// The server's port, after any translation.
pub const SERVER_PORT: &str = "ct reply proto-src";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Copy)]
pub enum End {
    Client,
    Server,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::V4 => "ip",
            Self::V6 => "ip6",
        }
    }
}

impl End {
    /// The end at which a policy's own pods are.
    pub fn selected(direction: Direction) -> Self {
        match direction {
            Direction::Ingress => Self::Server,
            Direction::Egress => Self::Client,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }

    pub fn address(self, family: Family) -> String {
        match self {
            Self::Client => format!("ct original {} saddr", family.keyword()),
            Self::Server => format!("ct reply {} saddr", family.keyword()),
        }
    }
}

/// Returns what stands for the ranges in a rule, for each family that has any. Adds the sets that
/// this takes.
pub fn operands(ruleset: &mut Ruleset, mut ranges: Vec<IpNet>) -> BTreeMap<Family, String> {
    // A set refuses ranges that overlap. Sorted, each comes right after one that holds it, if any does.
    ranges.sort();
    ranges.dedup_by(|later, kept| kept.contains(&*later));

    let mut operands = BTreeMap::new();
    for ranges in ranges.chunk_by(|one, next| Family::of(one.addr()) == Family::of(next.addr())) {
        let family = Family::of(ranges[0].addr());
        let operand = match ranges {
            [only] => only.to_string(),
            _ => format!("@{}", add_set(ruleset, family, ranges)),
        };
        operands.insert(family, operand);
    }
    operands
}

fn add_set(ruleset: &mut Ruleset, family: Family, ranges: &[IpNet]) -> String {
    let kind = if family == Family::V4 { "ipv4_addr" } else { "ipv6_addr" };
    // The kernel hashes single addresses, which is faster than its tree of intervals.
    let are_single = ranges.iter().all(|range| range.prefix_len() == range.max_prefix_len());
    let flags = if are_single { "" } else { " flags interval\n" };
    let element =
        |range: &IpNet| if are_single { range.addr().to_string() } else { range.to_string() };
    let elements = ranges.iter().map(element).collect::<Vec<_>>().join(", ");
    let body = format!(" type {kind}\n{flags} elements = {{ {elements} }}\n");
    let name = format!("addresses-{}", Digest::of(&body));
    ruleset.sets.insert(name.clone(), body);
    name
}

/// Adds to `rest` the parts of `range` that lie in none of `except`.
pub fn subtract(range: IpNet, except: &[IpNet], rest: &mut Vec<IpNet>) {
    if except.iter().any(|hole| hole.contains(&range)) {
        return;
    }
    let holes: Vec<IpNet> = except.iter().copied().filter(|hole| range.contains(hole)).collect();
    if holes.is_empty() {
        rest.push(range);
        return;
    }
    for half in range.subnets(range.prefix_len() + 1).into_iter().flatten() {
        subtract(half, &holes, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<IpNet> {
        text.split_whitespace().map(|range| range.parse().unwrap()).collect()
    }

    #[test]
    fn exceptions_are_cut_out_even_at_the_ends_of_the_address_space() {
        let rest = |range: &str, except: &str| {
            let mut rest = Vec::new();
            subtract(range.parse().unwrap(), &ranges(except), &mut rest);
            rest
        };
        let left = rest("10.0.0.0/24", "10.0.0.64/26 10.0.0.64/27 10.0.0.192/26 fd00::/8");
        assert_eq!(left, ranges("10.0.0.0/26 10.0.0.128/26"));
        assert_eq!(rest("0.0.0.0/0", "255.255.255.255/32").len(), 32);
        assert_eq!(rest("::/0", "::/128").len(), 128);
        assert_eq!(rest("::/0", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128").len(), 128);
    }

    #[test]
    fn ranges_are_split_by_family_and_none_is_left_inside_another() {
        let mut ruleset = Ruleset::default();
        let given = "10.0.0.9/32 fd00::1/128 10.0.0.0/16 11.0.0.1/32 10.0.0.0/8 fd00::1/128";
        let operands = operands(&mut ruleset, ranges(given));
        assert_eq!(operands[&Family::V6], "fd00::1/128");
        let expected =
            " type ipv4_addr\n flags interval\n elements = { 10.0.0.0/8, 11.0.0.1/32 }\n";
        assert_eq!(ruleset.sets[&operands[&Family::V4][1..]], expected);
    }
}
