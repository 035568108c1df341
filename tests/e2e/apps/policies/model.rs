//! Which connections NetworkPolicies allow, by "Network Policies" in Kubernetes' documentation and
//! the API's reference. It judges one connection at a time, from the objects as they were sent.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::Value;

pub type Labels = BTreeMap<String, String>;

/// A pod, or a node.
#[derive(Clone, Debug)]
pub struct Party {
    pub name: String,
    /// `None` for a node.
    pub namespace: Option<String>,
    pub node: String,
    pub labels: Labels,
    /// Its containers' `ports`.
    pub ports: Vec<Value>,
    /// IPv4 comes first.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub parties: Vec<Party>,
    pub namespaces: BTreeMap<String, Labels>,
    pub policies: Vec<Value>,
}

pub struct Connection {
    pub client: usize,
    pub server: usize,
    /// An index into a party's addresses.
    pub family: usize,
    pub protocol: &'static str,
    pub port: u16,
}

impl World {
    pub fn allows(&self, connection: &Connection) -> bool {
        let client = &self.parties[connection.client];
        let server = &self.parties[connection.server];
        // A pod cannot block access to itself, nor traffic to and from the node that it runs on.
        let one_is_a_node = client.namespace.is_none() || server.namespace.is_none();
        if connection.client == connection.server || one_is_a_node && client.node == server.node {
            return true;
        }
        self.side_allows(client, ["Egress", "egress", "to"], server, connection)
            && self.side_allows(server, ["Ingress", "ingress", "from"], client, connection)
    }

    fn side_allows(
        &self,
        subject: &Party,
        [policy_type, rules, peers]: [&str; 3],
        other: &Party,
        connection: &Connection,
    ) -> bool {
        let Some(namespace) = &subject.namespace else { return true };
        let mut is_isolated = false;
        for policy in &self.policies {
            let spec = &policy["spec"];
            if policy["metadata"]["namespace"] != *namespace
                || !has_type(spec, policy_type)
                || !selects(&spec["podSelector"], &subject.labels)
            {
                continue;
            }
            is_isolated = true;
            for rule in list(&spec[rules]) {
                let is_peer = |peer| self.is_peer(peer, namespace, other, connection.family);
                let is_port = |port| is_port(port, &self.parties[connection.server], connection);
                let (peers, ports) = (list(&rule[peers]), list(&rule["ports"]));
                if (peers.is_empty() || peers.iter().any(is_peer))
                    && (ports.is_empty() || ports.iter().any(is_port))
                {
                    return true;
                }
            }
        }
        !is_isolated
    }

    fn is_peer(&self, peer: &Value, policy_namespace: &str, party: &Party, family: usize) -> bool {
        if let Some(block) = peer.get("ipBlock") {
            let holds = |cidr: &Value| is_within(party.addresses[family], cidr.as_str().unwrap());
            return holds(&block["cidr"]) && !list(&block["except"]).iter().any(holds);
        }
        let Some(namespace) = &party.namespace else { return false };
        let namespace_matches = match peer.get("namespaceSelector") {
            Some(selector) => selects(selector, &self.namespaces[namespace]),
            None => namespace == policy_namespace,
        };
        namespace_matches && peer.get("podSelector").is_none_or(|pods| selects(pods, &party.labels))
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn has_type(spec: &Value, wanted: &str) -> bool {
    match list(&spec["policyTypes"]) {
        [] => wanted == "Ingress" || !list(&spec["egress"]).is_empty(),
        types => types.iter().any(|given| given == wanted),
    }
}

fn selects(selector: &Value, labels: &Labels) -> bool {
    let mut equalities = selector["matchLabels"].as_object().into_iter().flatten();
    let meets = |expression: &Value| {
        let value = labels.get(expression["key"].as_str().unwrap());
        let is_listed =
            value.is_some_and(|value| list(&expression["values"]).iter().any(|v| v == value));
        match expression["operator"].as_str().unwrap() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            other => panic!("unknown operator {other}"),
        }
    };
    equalities.all(|(key, wanted)| labels.get(key).is_some_and(|value| wanted == value))
        && list(&selector["matchExpressions"]).iter().all(meets)
}

fn is_port(wanted: &Value, server: &Party, connection: &Connection) -> bool {
    let has_protocol =
        |port: &Value| port["protocol"].as_str().unwrap_or("TCP") == connection.protocol;
    let number = u64::from(connection.port);
    has_protocol(wanted)
        && match &wanted["port"] {
            Value::Null => true,
            Value::String(name) => server.ports.iter().any(|declared| {
                declared["name"] == *name
                    && has_protocol(declared)
                    && declared["containerPort"] == number
            }),
            first => {
                let first = first.as_u64().unwrap();
                (first..=wanted["endPort"].as_u64().unwrap_or(first)).contains(&number)
            }
        }
}

fn is_within(address: IpAddr, cidr: &str) -> bool {
    let (start, length) = cidr.split_once('/').unwrap();
    let (start, length): (IpAddr, usize) = (start.parse().unwrap(), length.parse().unwrap());
    let bits = |address| match address {
        IpAddr::V4(address) => format!("{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("{:0128b}", address.to_bits()),
    };
    start.is_ipv4() == address.is_ipv4() && bits(start)[..length] == bits(address)[..length]
}
