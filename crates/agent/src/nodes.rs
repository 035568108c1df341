//! Follows the cluster's Nodes, for their addresses and their pods' ranges. It needs no manager.

use std::{collections::BTreeMap, convert::Infallible, net::Ipv4Addr, path::PathBuf, pin::pin};

use futures::{Stream, TryStreamExt};
use ipnet::{Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use stockman_api::keys;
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

/// Runs until something fails.
pub async fn follow(kubeconfig: PathBuf, published: watch::Sender<Peers>) -> Result<Infallible> {
    let nodes = Api::<Node>::all(kube_client::connect(&kubeconfig).await?);
    let not_simulated = watcher::Config::default().labels(&format!("!{}", keys::SIMULATED_LABEL));
    publish(watcher::watcher(nodes, not_simulated), &published).await
}

/// A listing is published only when it is whole, or the routes to the Nodes that it has not yet
/// reached would be removed.
async fn publish(
    events: impl Stream<Item = watcher::Result<Event<Node>>>,
    published: &watch::Sender<Peers>,
) -> Result<Infallible> {
    let mut events = pin!(events);
    let mut peers = BTreeMap::new();
    let mut is_listing = false;
    loop {
        match events.try_next().await?.ok_or(Error::WatchEnded("Nodes"))? {
            Event::Init => {
                peers.clear();
                is_listing = true;
            }
            Event::InitDone => is_listing = false,
            Event::InitApply(node) | Event::Apply(node) => {
                if let Some(peer) = Peer::of(&node) {
                    peers.insert(node.name_any(), peer);
                }
            }
            Event::Delete(node) => {
                peers.remove(&node.name_any());
            }
        }
        if !is_listing && published.borrow().as_ref() != Some(&peers) {
            published.send_replace(Some(peers.clone()));
        }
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

    fn node(name: &str) -> Node {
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
            "spec": { "podCIDR": "10.1.0.0/24", "podCIDRs": ["10.1.0.0/24", "fd00::/64"] },
            "status": { "addresses": addresses, "conditions": conditions },
        });
        serde_json::from_value(node).unwrap()
    }

    async fn names_after(events: Vec<Event<Node>>) -> Option<String> {
        let published = watch::Sender::new(None);
        let ended = publish(futures::stream::iter(events.into_iter().map(Ok)), &published).await;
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
        let mut expected = crate::testing::peer("192.0.2.1", "10.1.0.0/24");
        expected.ipv6_pods = "fd00::/64".parse().ok();
        assert_eq!(Peer::of(&node), Some(expected));
        node.spec.as_mut().unwrap().pod_cidr = None;
        assert_eq!(Peer::of(&node), None);
    }
}
