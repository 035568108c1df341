//! Turns one policy into chains that accept what it allows.

use std::collections::BTreeMap;

use ipnet::IpNet;
use kube::core::SelectorExt;
use stockman_api::Digest;

use super::{
    endpoints::{Endpoint, Endpoints},
    matching::{End, Family, SERVER_PORT, operands, subtract},
    spec::{Direction, Peer, Ports, Protocol, Rule},
    table::Ruleset,
    view::{ObjectName, View},
};

/// A packet may pass through every rule of its pod's policies.
const MOST_RULES: usize = 10_000;
/// nft takes hundreds of bytes for each, on every node that runs one of the policy's pods.
const MOST_ADDRESSES: usize = 200_000;

/// A part of a rule, and the only family whose packets can meet it.
type Condition = (Option<Family>, String);

pub fn chain_name(policy: &ObjectName, direction: Direction) -> String {
    format!("{}-allowed-{}", direction.name(), Digest::of(policy.to_string()))
}

/// The error says what the policy's author can do about it.
pub fn compile(
    policy: &ObjectName,
    rules: &[Rule],
    view: &View,
    endpoints: &Endpoints<'_>,
) -> Result<Ruleset, String> {
    let mut compiler = Compiler {
        namespace: &policy.namespace,
        view,
        endpoints,
        ruleset: Ruleset::default(),
        addresses: 0,
    };
    let mut count = 0;
    for rule in rules {
        let peers = compiler.peers(rule)?;
        let ports = compiler.ports(rule)?;
        let chain = compiler.ruleset.chains.entry(chain_name(policy, rule.direction)).or_default();
        for (peer_family, peer) in &peers {
            let fits = |(family, _): &&Condition| {
                family.is_none() || peer_family.is_none() || family == peer_family
            };
            for (_, port) in ports.iter().filter(fits) {
                *chain += &format!("{peer}{port} accept\n");
                count += 1;
            }
        }
        if count > MOST_RULES {
            return Err(format!("it takes more than {MOST_RULES} rules; join ports with endPort"));
        }
    }
    Ok(compiler.ruleset)
}

struct Compiler<'a> {
    namespace: &'a str,
    view: &'a View,
    endpoints: &'a Endpoints<'a>,
    ruleset: Ruleset,
    /// How many addresses and ranges its sets hold.
    addresses: usize,
}

impl Compiler<'_> {
    fn peers(&mut self, rule: &Rule) -> Result<Vec<Condition>, String> {
        if rule.peers.is_empty() {
            return Ok(vec![(None, String::new())]);
        }
        let mut ranges = Vec::new();
        for peer in &rule.peers {
            if let Peer::Block { range, except } = peer {
                subtract(*range, except, &mut ranges);
                check_addresses(ranges.len())?;
            }
        }
        for (address, endpoint) in &self.endpoints.all {
            if rule.peers.iter().any(|peer| self.selects(peer, endpoint)) {
                ranges.push(IpNet::from(*address));
            }
        }
        self.among(End::selected(rule.direction).other(), ranges)
    }

    fn selects(&self, peer: &Peer, endpoint: &Endpoint<'_>) -> bool {
        let Peer::Pods { namespaces, pods } = peer else { return false };
        let namespace = &endpoint.name.namespace;
        let is_in_scope = match namespaces {
            None => namespace == self.namespace,
            Some(selector) => {
                self.view.namespaces.get(namespace).is_some_and(|labels| selector.matches(labels))
            }
        };
        is_in_scope && pods.matches(&endpoint.pod.labels)
    }

    fn ports(&mut self, rule: &Rule) -> Result<Vec<Condition>, String> {
        if rule.ports.is_empty() {
            return Ok(vec![(None, String::new())]);
        }
        let mut conditions = Vec::new();
        for (protocol, ports) in &rule.ports {
            let is_protocol = format!(" meta l4proto {}", protocol.number());
            match ports {
                Ports::All => conditions.push((None, is_protocol)),
                Ports::Numbered(range) => {
                    let (first, last) = (range.start(), range.end());
                    let end = if first == last { String::new() } else { format!("-{last}") };
                    conditions.push((None, format!("{is_protocol} {SERVER_PORT} {first}{end}")));
                }
                Ports::Named(name) => {
                    for (number, servers) in self.servers_by_port(rule.direction, *protocol, name) {
                        for (family, server) in self.among(End::Server, servers)? {
                            let port = format!("{server}{is_protocol} {SERVER_PORT} {number}");
                            conditions.push((family, port));
                        }
                    }
                }
            }
        }
        Ok(conditions)
    }

    /// A port's name means whatever number the receiving pod gives it.
    fn servers_by_port(
        &self,
        direction: Direction,
        protocol: Protocol,
        name: &str,
    ) -> BTreeMap<u16, Vec<IpNet>> {
        let mut servers: BTreeMap<u16, Vec<IpNet>> = BTreeMap::new();
        for (address, endpoint) in &self.endpoints.all {
            if direction == Direction::Ingress && !self.endpoints.local.contains_key(address) {
                continue;
            }
            for port in &endpoint.pod.named_ports {
                if port.name == name && port.protocol == protocol {
                    servers.entry(port.number).or_default().push(IpNet::from(*address));
                }
            }
        }
        servers
    }

    fn among(&mut self, end: End, ranges: Vec<IpNet>) -> Result<Vec<Condition>, String> {
        let (count, sets_before) = (ranges.len(), self.ruleset.sets.len());
        let operands = operands(&mut self.ruleset, ranges);
        if self.ruleset.sets.len() > sets_before {
            self.addresses += count;
            check_addresses(self.addresses)?;
        }
        let condition =
            |(family, operand)| (Some(family), format!(" {} {operand}", end.address(family)));
        Ok(operands.into_iter().map(condition).collect())
    }
}

fn check_addresses(count: usize) -> Result<(), String> {
    if count > MOST_ADDRESSES {
        return Err(format!("it takes more than {MOST_ADDRESSES} addresses; use wider ipBlocks"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::network::policy::fixtures::{Scene, name};

    fn lines(scene: &mut Scene, spec: Value) -> Result<Vec<String>, String> {
        scene.policy("a/p", spec);
        let rules = scene.view.policies[&name("a/p")].rules.as_ref().unwrap();
        let ruleset = compile(&name("a/p"), rules, &scene.view, &scene.endpoints())?;
        let lines = ruleset.chains.values().flat_map(|chain| chain.lines());
        Ok(lines.map(|line| line.trim().to_owned()).collect())
    }

    #[test]
    fn a_peer_that_selects_no_pod_allows_nothing_and_no_peer_allows_all() {
        let mut scene = Scene::new();
        scene.pod("b/web", "there", &["10.1.1.2"]);
        let from = |peer: Value| json!({ "ingress": [{ "from": [peer] }] });
        assert_eq!(lines(&mut scene, from(json!({ "podSelector": {} }))), Ok(Vec::new()));
        assert_eq!(lines(&mut scene, json!({ "ingress": [{}] })).unwrap(), ["accept"]);

        let anywhere = from(json!({ "namespaceSelector": {} }));
        let allowed = lines(&mut scene, anywhere.clone()).unwrap();
        assert_eq!(allowed, ["ct original ip saddr 10.1.1.2/32 accept"]);
        scene.view.namespaces.clear();
        assert_eq!(lines(&mut scene, anywhere), Ok(Vec::new()));
    }

    #[test]
    fn a_ports_name_holds_only_for_the_pods_that_declare_it_with_that_protocol() {
        let mut scene = Scene::new();
        scene.pod("b/web", "there", &["10.1.1.2", "fd00:1::2"]);
        let ports = json!([
            { "port": "http" },
            { "port": "http", "protocol": "UDP" },
            { "port": 5, "endPort": 9, "protocol": "SCTP" },
        ]);
        let rule = json!({ "to": [{ "ipBlock": { "cidr": "10.1.2.3/8" } }], "ports": ports });
        let expected = [
            "ct reply ip saddr 10.0.0.0/8 ct reply ip saddr 10.1.1.2/32 meta l4proto 6 ct reply proto-src 80 accept",
            "ct reply ip saddr 10.0.0.0/8 meta l4proto 132 ct reply proto-src 5-9 accept",
        ];
        assert_eq!(lines(&mut scene, json!({ "egress": [rule] })).unwrap(), expected);
    }

    #[test]
    fn a_policy_that_is_too_large_is_refused() {
        let ports: Vec<Value> = (0..=MOST_RULES).map(|port| json!({ "port": port + 1 })).collect();
        let problem = lines(&mut Scene::new(), json!({ "ingress": [{ "ports": ports }] }));
        assert!(problem.unwrap_err().contains("more than 10000 rules"));

        let except: Vec<String> = (0..2000).map(|index| format!("{index:x}::1/128")).collect();
        let from = json!([{ "ipBlock": { "cidr": "::/0", "except": except } }]);
        let problem = lines(&mut Scene::new(), json!({ "ingress": [{ "from": from }] }));
        assert!(problem.unwrap_err().contains("more than 200000 addresses"));
    }
}
