//! Reads a NetworkPolicy. One that cannot be understood isolates its pods, and allows nothing.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{
        IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::Selector;

/// Each exception can split an IPv6 block into 128, which every node would hold in memory.
const MOST_EXCEPTIONS: usize = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub uid: String,
    pub resource_version: String,
    pub pods: Selector,
    /// The directions in which it isolates its pods.
    pub directions: Vec<Direction>,
    /// The error names a field, and what is wrong with it.
    pub rules: Result<Vec<Rule>, String>,
}

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub direction: Direction,
    /// Empty means anyone.
    pub peers: Vec<Peer>,
    /// Empty means every port of every protocol.
    pub ports: Vec<(Protocol, Ports)>,
}

#[derive(Debug, PartialEq)]
pub enum Peer {
    /// Without `namespaces`, the pods are those of the policy's own namespace.
    Pods {
        namespaces: Option<Selector>,
        pods: Selector,
    },
    Block {
        range: IpNet,
        except: Vec<IpNet>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Ports {
    All,
    Numbered(RangeInclusive<u16>),
    Named(String),
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }
}

impl Protocol {
    pub fn parse(name: Option<&str>) -> Result<Self, String> {
        match name {
            None | Some("TCP") => Ok(Self::Tcp),
            Some("UDP") => Ok(Self::Udp),
            Some("SCTP") => Ok(Self::Sctp),
            Some(other) => Err(format!("protocol: {other:?} is unknown; use TCP, UDP or SCTP")),
        }
    }

    /// nft knows the names only if the machine has /etc/protocols.
    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => 6,
            Self::Udp => 17,
            Self::Sctp => 132,
        }
    }
}

impl From<NetworkPolicy> for Policy {
    fn from(object: NetworkPolicy) -> Self {
        let spec = object.spec.unwrap_or_default();
        let pods = selector("spec.podSelector", spec.pod_selector.clone().unwrap_or_default());
        let directions = directions(&spec);
        let rules = match (&pods, &directions) {
            (Err(problem), _) | (_, Err(problem)) => Err(problem.clone()),
            (Ok(_), Ok(directions)) => rules(spec, directions),
        };
        // Where it is unclear what the policy was meant to isolate, it isolates all that it could.
        Self {
            uid: object.metadata.uid.unwrap_or_default(),
            resource_version: object.metadata.resource_version.unwrap_or_default(),
            pods: pods.unwrap_or_default(),
            directions: directions.unwrap_or_else(|_| Direction::BOTH.into()),
            rules,
        }
    }
}

fn directions(spec: &NetworkPolicySpec) -> Result<Vec<Direction>, String> {
    let types = spec.policy_types.as_deref().unwrap_or_default();
    if types.is_empty() {
        let has_egress = spec.egress.as_ref().is_some_and(|rules| !rules.is_empty());
        return Ok(if has_egress { Direction::BOTH.into() } else { vec![Direction::Ingress] });
    }
    let parse = |name: &String| match name.as_str() {
        "Ingress" => Ok(Direction::Ingress),
        "Egress" => Ok(Direction::Egress),
        other => Err(format!("spec.policyTypes: {other:?} is unknown; use Ingress or Egress")),
    };
    types.iter().map(parse).collect()
}

fn rules(spec: NetworkPolicySpec, directions: &[Direction]) -> Result<Vec<Rule>, String> {
    let mut rules = Vec::new();
    if directions.contains(&Direction::Ingress) {
        rules.extend(each("spec.ingress", spec.ingress, |rule| {
            let peers = each("from", rule.from, peer)?;
            let ports = each("ports", rule.ports, ports)?;
            Ok(Rule { direction: Direction::Ingress, peers, ports })
        })?);
    }
    if directions.contains(&Direction::Egress) {
        rules.extend(each("spec.egress", spec.egress, |rule| {
            let peers = each("to", rule.to, peer)?;
            let ports = each("ports", rule.ports, ports)?;
            Ok(Rule { direction: Direction::Egress, peers, ports })
        })?);
    }
    Ok(rules)
}

/// Reads a list, and puts an entry's path before its problem.
fn each<T, U>(
    field: &str,
    list: Option<Vec<T>>,
    read: impl Fn(T) -> Result<U, String>,
) -> Result<Vec<U>, String> {
    let at = |(index, entry)| read(entry).map_err(|problem| format!("{field}[{index}].{problem}"));
    list.into_iter().flatten().enumerate().map(at).collect()
}

fn selector(field: &str, given: LabelSelector) -> Result<Selector, String> {
    Selector::try_from(given).map_err(|error| format!("{field}: {error}"))
}

fn peer(given: NetworkPolicyPeer) -> Result<Peer, String> {
    match (given.ip_block, given.namespace_selector, given.pod_selector) {
        (Some(block), None, None) => ip_block(block),
        // A later Kubernetes may add a kind of peer, which must not read as "every pod".
        (None, None, None) | (Some(_), _, _) => {
            Err("ipBlock: give either that, or podSelector and namespaceSelector".to_owned())
        }
        (None, namespaces, pods) => Ok(Peer::Pods {
            namespaces: namespaces.map(|given| selector("namespaceSelector", given)).transpose()?,
            pods: selector("podSelector", pods.unwrap_or_default())?,
        }),
    }
}

fn ip_block(block: IPBlock) -> Result<Peer, String> {
    let except = block.except.unwrap_or_default();
    if except.len() > MOST_EXCEPTIONS {
        return Err(format!("ipBlock.except: list at most {MOST_EXCEPTIONS} ranges"));
    }
    let except = except.iter().map(|text| range("ipBlock.except", text));
    Ok(Peer::Block {
        range: range("ipBlock.cidr", &block.cidr)?,
        except: except.collect::<Result<_, _>>()?,
    })
}

fn range(field: &str, text: &str) -> Result<IpNet, String> {
    match text.parse::<IpNet>().map(|range| range.trunc()) {
        // The API server accepts these, and programs disagree about which family they mean.
        Ok(IpNet::V6(range)) if range.addr().to_ipv4_mapped().is_some() => {
            Err(format!("{field}: {text:?} is an IPv4 range written as IPv6; write it as IPv4"))
        }
        Ok(range) => Ok(range),
        Err(_) => Err(format!("{field}: {text:?} is no range; write it like 192.0.2.0/24")),
    }
}

fn ports(given: NetworkPolicyPort) -> Result<(Protocol, Ports), String> {
    let number = |field: &str, value: i32| {
        u16::try_from(value).map_err(|_| format!("{field}: {value} is not from 1 to 65535"))
    };
    let ports = match (given.port, given.end_port) {
        (None, None) => Ports::All,
        (Some(IntOrString::String(name)), None) => Ports::Named(name),
        (Some(IntOrString::Int(first)), last) if last.is_none_or(|last| last >= first) => {
            Ports::Numbered(number("port", first)?..=number("endPort", last.unwrap_or(first))?)
        }
        _ => return Err("endPort: it needs a port that is a number, and no greater".to_owned()),
    };
    Ok((Protocol::parse(given.protocol.as_deref())?, ports))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(spec: Value) -> Policy {
        let object = json!({ "metadata": {}, "spec": spec });
        serde_json::from_value::<NetworkPolicy>(object).unwrap().into()
    }

    #[test]
    fn only_the_rules_of_the_directions_that_a_policy_names_count() {
        assert_eq!(read(json!({ "egress": [] })).directions, [Direction::Ingress]);
        assert_eq!(read(json!({ "egress": [{}] })).directions, Direction::BOTH);
        let policy = read(json!({ "policyTypes": ["Egress"], "ingress": [{}] }));
        assert_eq!((policy.directions, policy.rules), (vec![Direction::Egress], Ok(Vec::new())));
    }

    #[test]
    fn what_cannot_be_understood_is_named_by_its_field() {
        let from = |peer: Value| json!({ "ingress": [{}, { "from": [peer] }] });
        let port = |port: Value| json!({ "egress": [{ "ports": [port] }] });
        let unknown = json!({ "matchExpressions": [{ "key": "a", "operator": "Like" }] });
        let many = vec!["10.0.0.0/9"; MOST_EXCEPTIONS + 1];
        for (spec, field) in [
            (from(json!({ "future": {} })), "spec.ingress[1].from[0].ipBlock"),
            (from(json!({ "podSelector": unknown })), "spec.ingress[1].from[0].podSelector"),
            (from(json!({ "ipBlock": { "cidr": "x" } })), "spec.ingress[1].from[0].ipBlock.cidr"),
            (
                from(json!({ "ipBlock": { "cidr": "::/0", "except": ["::ffff:10.0.0.0/104"] } })),
                "spec.ingress[1].from[0].ipBlock.except",
            ),
            (
                from(json!({ "ipBlock": { "cidr": "10.0.0.0/8", "except": many } })),
                "spec.ingress[1].from[0].ipBlock.except",
            ),
            (port(json!({ "protocol": "ICMP" })), "spec.egress[0].ports[0].protocol"),
            (port(json!({ "port": 70000 })), "spec.egress[0].ports[0].port"),
            (port(json!({ "port": 9, "endPort": 8 })), "spec.egress[0].ports[0].endPort"),
            (port(json!({ "port": "web", "endPort": 8 })), "spec.egress[0].ports[0].endPort"),
        ] {
            let problem = read(spec).rules.unwrap_err();
            assert!(problem.starts_with(&format!("{field}: ")), "{problem}");
        }
    }

    #[test]
    fn a_policy_whose_reach_is_unclear_isolates_its_whole_namespace_both_ways() {
        let unknown = json!({ "matchExpressions": [{ "key": "a", "operator": "Like" }] });
        let policy = read(json!({ "podSelector": unknown, "policyTypes": ["Sideways"] }));
        assert!(policy.pods.selects_all() && policy.rules.is_err());
        assert_eq!(policy.directions, Direction::BOTH);
    }
}
