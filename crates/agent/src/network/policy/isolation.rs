//! The chains on the kernel's hooks: they close isolated pods, except for what their policies accept.
//!
//! Only forwarded packets are judged. The specification always allows those between a pod and its
//! own node, which is how probes, and the API server's tunnel, reach a closed pod.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use kube::core::SelectorExt;
use stockman_api::Range;

use super::{
    allowances::chain_name,
    endpoints::{Endpoints, Local},
    matching::{End, Family, operands},
    spec::Direction,
    table::Ruleset,
    view::{ObjectName, View},
};

/// The `ptp` plugin names the node's end of each pod's link so.
pub const POD_LINKS: &str = "\"veth*\"";
const VXLAN_PORT: u16 = 4789;
const LONGEST_COMMENT: usize = 120;

/// The addresses on this node that are isolated, each with the policies that may open it.
pub type Isolated<'a> = BTreeMap<(Direction, IpAddr), Vec<&'a ObjectName>>;

pub fn isolated<'a>(view: &'a View, endpoints: &Endpoints<'a>) -> Isolated<'a> {
    let mut isolated = Isolated::new();
    for (&address, &holder) in &endpoints.local {
        match holder {
            Local::Pod(endpoint) => {
                for (name, policy) in view.policies_in(&endpoint.name.namespace) {
                    if policy.pods.matches(&endpoint.pod.labels) {
                        for &direction in &policy.directions {
                            isolated.entry((direction, address)).or_default().push(name);
                        }
                    }
                }
            }
            Local::Unlisted(namespace) => {
                for (_, policy) in view.policies_in(namespace) {
                    for &direction in &policy.directions {
                        isolated.entry((direction, address)).or_default();
                    }
                }
            }
            Local::Contested | Local::Unknown => {
                isolated
                    .extend(Direction::BOTH.map(|direction| ((direction, address), Vec::new())));
            }
        }
    }
    isolated
}

/// Adds the hooks to the policies' own chains. A policy that has no chain allows nothing.
pub fn ruleset(isolated: &Isolated<'_>, allowances: Ruleset, pod_ranges: &[Range]) -> Ruleset {
    let mut ruleset = allowances;
    keep_sources_true(&mut ruleset, pod_ranges);
    for direction in Direction::BOTH {
        close(&mut ruleset, isolated, direction);
    }
    ruleset
}

/// Each direction has a hook of its own. `accept` ends only that one, so a connection needs both.
fn close(ruleset: &mut Ruleset, isolated: &Isolated<'_>, direction: Direction) {
    let end = End::selected(direction);
    let mut addresses = Vec::new();
    let mut verdicts: BTreeMap<Family, Vec<String>> = BTreeMap::new();
    for (&(_, address), policies) in isolated.iter().filter(|((its, _), _)| *its == direction) {
        addresses.push(IpNet::from(address));
        if !policies.is_empty() {
            let name = format!("{}-{address}", direction.name()).replace(':', "_");
            let chain = pod_chain(ruleset, direction, address, policies);
            verdicts
                .entry(Family::of(address))
                .or_default()
                .push(format!("{address} : goto {name}"));
            ruleset.chains.insert(name, chain);
        }
    }

    // Related packets are ICMP's errors about a connection, without which its MTU is never found.
    let mut chain =
        " type filter hook forward priority filter\n ct state related accept\n".to_owned();
    let header = if direction == Direction::Ingress { "daddr" } else { "saddr" };
    for (family, closed) in operands(ruleset, addresses) {
        let pod = end.address(family);
        chain +=
            &format!(" ct state invalid,untracked {} {header} {closed} drop\n", family.keyword());
        if let Some(verdicts) = verdicts.get(&family) {
            chain += &format!(" {pod} vmap {{ {} }}\n", verdicts.join(", "));
        }
        chain += &format!(" {pod} {closed} drop\n");
    }
    ruleset.chains.insert(format!("{}-of-pods", direction.name()), chain);
}

fn pod_chain(
    ruleset: &Ruleset,
    direction: Direction,
    address: IpAddr,
    policies: &[&ObjectName],
) -> String {
    // A pod cannot block access to itself, which it has through a Service.
    let peer = End::selected(direction).other().address(Family::of(address));
    let mut chain = format!(" {peer} {address} accept\n");
    for policy in policies {
        let allowed = chain_name(policy, direction);
        if ruleset.chains.contains_key(&allowed) {
            chain += &format!(" jump {allowed} comment \"{}\"\n", comment(policy));
        }
    }
    chain + " drop\n"
}

fn comment(policy: &ObjectName) -> String {
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-./".contains(*letter);
    policy.to_string().chars().filter(is_plain).take(LONGEST_COMMENT).collect()
}

/// Policies know a pod by its address, so no pod on any node may send from another.
fn keep_sources_true(ruleset: &mut Ruleset, pod_ranges: &[Range]) {
    let forged = format!(
        " type filter hook prerouting priority raw\n \
         iifname {POD_LINKS} fib saddr . iif oif missing drop\n"
    );
    // A node unwraps whatever reaches its VXLAN port, so a pod could put a forged packet inside a
    // true one. It could send that directly, or have a Service translate the port.
    let vxlan = format!("udp dport {VXLAN_PORT}");
    let mut received = format!(
        " type filter hook input priority filter\n \
         {vxlan} iifname {POD_LINKS} drop\n {vxlan} ct direction original ct status dnat drop\n"
    );
    let mut forwarded = " type filter hook forward priority filter\n".to_owned();
    for (family, pods) in operands(ruleset, pod_ranges.iter().map(|range| range.0).collect()) {
        let ip = family.keyword();
        received += &format!(" {vxlan} {ip} daddr {pods} drop\n");
        for way in [format!("iifname {POD_LINKS}"), "ct status dnat".to_owned()] {
            forwarded +=
                &format!(" {vxlan} ct direction original {way} {ip} daddr != {pods} drop\n");
        }
    }
    let chains = [("forged", forged), ("received", received), ("forwarded", forwarded)];
    ruleset.chains.extend(chains.map(|(name, chain)| (format!("sources-{name}"), chain)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::network::policy::fixtures::{Scene, name};

    fn described(scene: &Scene) -> Vec<String> {
        let isolated = isolated(&scene.view, &scene.endpoints());
        let line = |((direction, address), policies): (&(Direction, IpAddr), &Vec<&ObjectName>)| {
            format!("{} {address} {}", direction.name(), policies.len())
        };
        isolated.iter().map(line).collect()
    }

    #[test]
    fn a_pod_whose_labels_are_unknown_is_closed_wherever_a_policy_might_select_it() {
        let mut scene = Scene::new();
        scene.policy("a/p", json!({ "podSelector": { "matchLabels": { "app": "web" } } }));
        scene.running("a/web", "10.1.0.2");
        scene.running("a/other", "10.1.0.3");
        scene.running("b/web", "10.1.0.4");
        assert_eq!(described(&scene), ["ingress 10.1.0.2 1"]);
        scene.view.pods.clear();
        scene.lease("10.1.0.5", None);
        let expected =
            ["ingress 10.1.0.2 0", "ingress 10.1.0.3 0", "ingress 10.1.0.5 0", "egress 10.1.0.5 0"];
        assert_eq!(described(&scene), expected);
    }

    #[test]
    fn a_policys_name_stays_text() {
        assert_eq!(comment(&name("a/b\"; flush ruleset\n")), "a/bflushruleset");
        assert_eq!(comment(&name(&format!("a/{}", "b".repeat(253)))).len(), LONGEST_COMMENT);
    }
}
