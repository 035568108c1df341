//! Pieces of nft's language.

use std::fmt::Display;

use ipnet::IpNet;

/// A chain that sees every packet at `hook`, such as `filter hook input priority filter`.
pub fn base_chain(name: &str, hook: &str, rules: &[String]) -> String {
    chain(name, &[&[format!("type {hook}")], rules].concat())
}

pub fn chain(name: &str, rules: &[String]) -> String {
    let lines: String = rules.iter().map(|rule| format!(" {rule}\n")).collect();
    format!("chain {name} {{\n{lines}}}\n")
}

/// nft refuses a set that is empty, or whose ranges overlap.
pub fn set(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("{{ {} }}", items.join(", "))
}

/// Writes a rule for each range, so they may overlap. `field` is `saddr` or `daddr`.
pub fn for_each(field: &str, ranges: impl IntoIterator<Item = IpNet>, then: &str) -> Vec<String> {
    let family = |range: &IpNet| if range.addr().is_ipv4() { "ip" } else { "ip6" };
    ranges.into_iter().map(|range| format!("{} {field} {range} {then}", family(&range))).collect()
}
