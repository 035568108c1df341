//! Follows the cluster's Nodes, for their addresses and their pods' ranges. It needs no manager.
//!
//! A worker writes its own Node, so what that says counts only where it takes nothing from another.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    pin::pin,
};

use futures::{Stream, TryStreamExt};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use stockman_api::{agent::NodeConfig, keys};
use tokio::sync::watch;

use crate::{
    error::{Error, Result},
    kube_client,
};

/// A Node that has an address and a range for its pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    pub address: Ipv4Addr,
    pub pods: Ipv4Net,
    pub ipv6_pods: Option<Ipv6Net>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub created: Option<jiff::Timestamp>,
}

/// By name, this machine's own Node included. `None` until they have been listed.
pub type Peers = Option<BTreeMap<String, Peer>>;

/// What a Node says of itself.
#[derive(Clone, Copy, PartialEq)]
struct Claim {
    peer: Peer,
    /// Nobody has vouched for it yet. A kubelet cannot remove the taint that says so.
    is_joining: bool,
}

/// Runs until something fails.
pub async fn follow(
    kubeconfig: PathBuf,
    node_config: watch::Receiver<NodeConfig>,
    published: watch::Sender<Peers>,
) -> Result<Infallible> {
    let nodes = Api::<Node>::all(kube_client::connect(&kubeconfig).await?);
    let not_simulated = watcher::Config::default().labels(&format!("!{}", keys::SIMULATED_LABEL));
    publish(watcher::watcher(nodes, not_simulated), node_config, &published).await
}

/// A listing is published only when it is whole, or the routes to the Nodes that it has not yet
/// reached would be removed.
async fn publish(
    events: impl Stream<Item = watcher::Result<Event<Node>>>,
    mut node_config: watch::Receiver<NodeConfig>,
    published: &watch::Sender<Peers>,
) -> Result<Infallible> {
    let mut events = pin!(events);
    let mut claims = BTreeMap::new();
    let mut is_whole = false;
    loop {
        let event = tokio::select! {
            event = events.try_next() => Some(event?.ok_or(Error::WatchEnded("Nodes"))?),
            Ok(()) = node_config.changed() => None,
        };
        match event {
            Some(Event::Init) => {
                claims.clear();
                is_whole = false;
            }
            Some(Event::InitDone) => is_whole = true,
            Some(Event::InitApply(node) | Event::Apply(node)) => {
                let Some(claim) = Claim::of(&node) else { continue };
                if claims.insert(node.name_any(), claim) == Some(claim) {
                    continue;
                }
            }
            Some(Event::Delete(node)) => {
                claims.remove(&node.name_any());
            }
            None => {}
        }
        if is_whole {
            let peers = Some(believed(&claims, &node_config.borrow_and_update()));
            if *published.borrow() != peers {
                published.send_replace(peers);
            }
        }
    }
}

/// A machine's address is the one that its provider gives, and a range is the oldest claimant's.
fn believed(claims: &BTreeMap<String, Claim>, node_config: &NodeConfig) -> BTreeMap<String, Peer> {
    let machines = &node_config.machines;
    let machines_addresses: BTreeSet<Ipv4Addr> = machines.values().copied().collect();
    let pod_ranges = node_config.cluster.pod_ranges();
    // Someone else's cluster hands out ranges by settings that Stockman cannot see.
    let is_external = node_config.cluster.endpoint.is_none();
    let is_for_pods =
        |part: &IpNet| is_external || pod_ranges.iter().any(|range| range.contains(part));

    let mut oldest_first: Vec<_> = claims.iter().collect();
    oldest_first.sort_by_key(|(_, claim)| claim.peer.created);
    let mut taken = Taken(machines_addresses.iter().map(|&at| (at.into(), at.into())).collect());
    let mut peers = BTreeMap::new();
    for (name, &Claim { mut peer, is_joining }) in oldest_first {
        match machines.get(name) {
            Some(address) => peer.address = *address,
            None if machines.is_empty() => {}
            None if is_joining || machines_addresses.contains(&peer.address) => continue,
            None => {}
        }
        let mut parts = vec![IpNet::V4(peer.pods)];
        parts.extend(peer.ipv6_pods.map(IpNet::V6));
        if parts.iter().all(|part| is_for_pods(part) && !taken.overlaps(part)) {
            taken.0.extend(parts.iter().map(|part| (part.network(), part.broadcast())));
            peers.insert(name.clone(), peer);
        }
    }
    peers
}

/// Ranges that do not overlap: the last address of each, by its first.
struct Taken(BTreeMap<IpAddr, IpAddr>);

impl Taken {
    fn overlaps(&self, range: &IpNet) -> bool {
        let nearest = self.0.range(..=range.broadcast()).next_back();
        nearest.is_some_and(|(_, last)| *last >= range.network())
    }
}

impl Claim {
    fn of(node: &Node) -> Option<Self> {
        let mut taints = node.spec.as_ref()?.taints.iter().flatten();
        let is_joining = taints.any(|taint| taint.key == keys::JOINING_TAINT);
        Some(Self { peer: Peer::of(node)?, is_joining })
    }
}

impl Peer {
    fn of(node: &Node) -> Option<Self> {
        let spec = node.spec.as_ref()?;
        let status = node.status.as_ref()?;
        let mut addresses = status.addresses.iter().flatten();
        let internal = addresses.find(|address| address.type_ == "InternalIP")?;
        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        Some(Self {
            address: internal.address.parse().ok()?,
            pods: spec.pod_cidr.as_ref()?.parse().ok()?,
            ipv6_pods: spec.pod_cidrs.iter().flatten().find_map(|range| range.parse().ok()),
            is_ready: ready.is_some_and(|condition| condition.status == "True"),
            is_cordoned: spec.unschedulable.unwrap_or_default(),
            created: node.creation_timestamp().map(|time| time.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{SimulatedMachine, peer};

    /// Its ranges follow from the first letter of its name.
    fn node(name: &str) -> Node {
        let number = name.as_bytes()[0] - b'a';
        let ranges = [format!("10.1.{number}.0/24"), format!("fd00:{number}::/64")];
        let addresses = json!([
            { "type": "Hostname", "address": name },
            { "type": "InternalIP", "address": "192.0.2.1" },
        ]);
        let conditions = json!([
            { "type": "DiskPressure", "status": "False" },
            { "type": "Ready", "status": "True" },
        ]);
        let node = json!({
            "metadata": { "name": name },
            "spec": { "podCIDR": ranges[0], "podCIDRs": ranges },
            "status": { "addresses": addresses, "conditions": conditions },
        });
        serde_json::from_value(node).unwrap()
    }

    async fn names_after(events: Vec<Event<Node>>) -> Option<String> {
        let published = watch::Sender::new(None);
        let (_sender, node_config) = watch::channel(SimulatedMachine::new().worker());
        let events = futures::stream::iter(events.into_iter().map(Ok));
        let ended = publish(events, node_config, &published).await;
        assert!(matches!(ended, Err(Error::WatchEnded(_))));
        published.send_replace(None).map(|peers| peers.into_keys().collect())
    }

    #[tokio::test]
    async fn only_whole_listings_are_published() {
        use Event::*;
        assert_eq!(names_after(vec![Init, InitApply(node("a"))]).await, None);
        let mut events = vec![Init, InitApply(node("a")), InitDone];
        events.extend([Apply(node("b")), Apply(node("c")), Delete(node("a"))]);
        events.extend([Init, InitApply(node("d"))]);
        assert_eq!(names_after(events.clone()).await.unwrap(), "bc");
        events.push(InitDone);
        assert_eq!(names_after(events).await.unwrap(), "d");
    }

    #[test]
    fn a_node_is_a_peer_once_it_has_an_address_and_a_range() {
        let mut node = node("a");
        let mut expected = peer("192.0.2.1", "10.1.0.0/24");
        expected.ipv6_pods = "fd00::/64".parse().ok();
        assert_eq!(Peer::of(&node), Some(expected));
        node.spec.as_mut().unwrap().pod_cidr = None;
        assert_eq!(Peer::of(&node), None);
    }

    #[test]
    fn a_node_is_believed_only_where_it_takes_nothing_from_another() {
        let mut node_config = SimulatedMachine::new().worker();
        let endpoint = json!({ "host": "192.0.2.200", "port": 6443, "site": "s", "subnet": "n" });
        node_config.cluster.endpoint = serde_json::from_value(endpoint).unwrap();
        let machines = json!({ "old": "192.0.2.1", "new": "192.0.2.2" });
        node_config.machines = serde_json::from_value(machines).unwrap();
        let claim = |second, address, pods, is_joining| {
            let created = jiff::Timestamp::from_second(second).ok();
            Claim { peer: Peer { created, ..peer(address, pods) }, is_joining }
        };
        let old = claim(1, "192.0.2.1", "10.1.1.0/24", false);
        for (name, address, pods, is_joining, expected) in [
            ("new", "192.0.2.1", "10.1.2.0/24", true, Some("192.0.2.2")),
            ("new", "192.0.2.2", "10.1.1.128/25", false, None),
            ("new", "192.0.2.2", "10.1.0.0/16", false, None),
            ("new", "192.0.2.2", "198.51.100.0/24", false, None),
            ("adopted", "192.0.2.3", "10.1.2.0/24", false, Some("192.0.2.3")),
            ("adopted", "192.0.2.1", "10.1.2.0/24", false, None),
            ("deleted", "192.0.2.3", "10.1.2.0/24", true, None),
        ] {
            let young = claim(2, address, pods, is_joining);
            let claims = [("old".to_owned(), old), (name.to_owned(), young)].into();
            let peers = believed(&claims, &node_config);
            assert_eq!(peers["old"], old.peer);
            let address = peers.get(name).map(|peer| peer.address.to_string());
            assert_eq!(address.as_deref(), expected, "{name} {pods}");
        }
    }
}
