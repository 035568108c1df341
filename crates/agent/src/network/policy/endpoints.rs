//! Decides which pod is behind each address.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    sandboxes::Leases,
    view::{ObjectName, Pod, View},
};
use crate::nodes::Peer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint<'a> {
    pub name: &'a ObjectName,
    pub pod: &'a Pod,
}

/// What is behind an address on this node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Local<'a> {
    Pod(Endpoint<'a>),
    /// A pod of this namespace that the view lacks, such as one that was deleted by force.
    /// Its labels are unknown, so any policy of the namespace might select it.
    Unlisted(&'a str),
    /// Another pod's status names the address, so other nodes would grant it that pod's rights.
    Contested,
    /// Nothing says whose it is.
    Unknown,
}

pub struct Endpoints<'a> {
    /// The addresses that certainly belong to one pod, on any node.
    pub all: BTreeMap<IpAddr, Endpoint<'a>>,
    pub local: BTreeMap<IpAddr, Local<'a>>,
}

impl<'a> Endpoints<'a> {
    pub fn new(
        view: &'a View,
        nodes: &BTreeMap<String, Peer>,
        this_node: &str,
        leases: &'a Leases,
    ) -> Self {
        let mut claims: BTreeMap<IpAddr, Vec<Endpoint<'a>>> = BTreeMap::new();
        for (name, pod) in &view.pods {
            // A kubelet writes its pods' statuses, and is believed only about its own node's range.
            let is_credible = |address: &&IpAddr| {
                if pod.node == this_node {
                    return leases.contains_key(*address);
                }
                let node = nodes.get(&pod.node);
                !leases.contains_key(*address) && node.is_some_and(|node| has(node, address))
            };
            for address in pod.addresses.iter().filter(is_credible) {
                claims.entry(*address).or_default().push(Endpoint { name, pod });
            }
        }

        let mut local = BTreeMap::new();
        for (address, sandbox) in leases {
            let claimants = claims.remove(address).unwrap_or_default();
            let holder = match (sandbox, &claimants[..]) {
                (None, []) => Local::Unknown,
                (None, [only]) => Local::Pod(*only),
                (None, _) => Local::Contested,
                (Some(sandbox), _)
                    if claimants.iter().any(|other| other.pod.uid != sandbox.uid) =>
                {
                    Local::Contested
                }
                (Some(sandbox), _) => match view.pod(&sandbox.pod, &sandbox.uid) {
                    Some(pod) => Local::Pod(Endpoint { name: &sandbox.pod, pod }),
                    None => Local::Unlisted(&sandbox.pod.namespace),
                },
            };
            local.insert(*address, holder);
        }

        let mut all = BTreeMap::new();
        for (address, claimants) in claims {
            if let [only] = claimants[..] {
                all.insert(address, only);
            }
        }
        for (address, holder) in &local {
            if let Local::Pod(endpoint) = holder {
                all.insert(*address, *endpoint);
            }
        }
        Self { all, local }
    }

    pub fn is_contested(&self, address: &IpAddr) -> bool {
        self.local.get(address) == Some(&Local::Contested)
    }
}

fn has(node: &Peer, address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => node.pods.contains(address),
        IpAddr::V6(address) => node.ipv6_pods.is_some_and(|pods| pods.contains(address)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::policy::fixtures::Scene;

    fn owners(scene: &Scene) -> Vec<String> {
        let all = scene.endpoints().all;
        all.iter().map(|(address, endpoint)| format!("{address} {}", endpoint.name)).collect()
    }

    fn local(scene: &Scene) -> Local<'_> {
        scene.endpoints().local.into_values().next().unwrap()
    }

    #[test]
    fn a_pod_on_this_node_is_known_by_its_sandbox_before_its_status_has_an_address() {
        let mut scene = Scene::new();
        scene.pod("a/new", "here", &[]);
        scene.lease("10.1.0.2", None);
        assert_eq!(local(&scene), Local::Unknown);
        scene.lease("10.1.0.2", Some("a/new"));
        assert_eq!(owners(&scene), ["10.1.0.2 a/new"]);
        scene.view.pods.clear();
        assert_eq!(local(&scene), Local::Unlisted("a"));
    }

    #[test]
    fn a_pod_that_is_older_than_the_gate_is_known_by_its_status() {
        let mut scene = Scene::new();
        scene.pod("a/old", "here", &["10.1.0.2", "10.1.0.3"]);
        scene.lease("10.1.0.2", None);
        assert_eq!(owners(&scene), ["10.1.0.2 a/old"]);
    }

    #[test]
    fn an_address_that_is_used_again_is_nobodys_until_the_last_pods_status_lets_go() {
        let mut scene = Scene::new();
        scene.pod("a/last", "here", &["10.1.0.2"]);
        scene.pod("a/next", "here", &[]);
        scene.lease("10.1.0.2", Some("a/next"));
        scene.pod("b/last", "there", &["10.1.1.2"]);
        scene.pod("b/next", "there", &["10.1.1.2"]);
        assert_eq!((local(&scene), owners(&scene)), (Local::Contested, Vec::new()));
        scene.pod("a/last", "here", &[]);
        scene.pod("b/last", "there", &[]);
        assert_eq!(owners(&scene), ["10.1.0.2 a/next", "10.1.1.2 b/next"]);
    }

    #[test]
    fn a_status_is_believed_only_within_its_nodes_ranges() {
        let mut scene = Scene::new();
        scene.running("a/victim", "10.1.0.2");
        scene.pod("b/liar", "there", &["10.1.0.2", "192.0.2.7", "fd00:1::2", "fd00:2::2"]);
        scene.pod("b/stray", "nowhere", &["10.1.1.9"]);
        assert_eq!(owners(&scene), ["10.1.0.2 a/victim", "fd00:1::2 b/liar"]);
    }
}
