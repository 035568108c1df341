//! Routes to other nodes' pods: direct within a subnet, and through VXLAN between subnets.
//! IPv6 always takes the tunnel, so the machines need none of their own.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use rtnetlink::{LinkVxlan, RouteMessageBuilder, packet_route::route::RouteProtocol};
use stockman_api::Range;
use stockman_netlink::{Link, Netlink, hardware_address};

use crate::nodes::Peer;

const VXLAN_LINK: &str = "stockman-vxlan";
pub const VXLAN_PORT: u16 = 4789;
const VXLAN_OVERHEAD: u32 = 50;
/// VMware's card gives the packets in a tunnel wrong checksums, so only ICMP gets through.
const CARD_THAT_SPOILS_TUNNELS: &str = "vmxnet3";
/// The second byte of each VXLAN link's hardware address.
const VXLAN_SERIES: u8 = 0x56;
/// Marks the routes that are Stockman's to remove.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(83);

#[derive(Debug, PartialEq)]
enum Route {
    Direct {
        pods: Ipv4Net,
        node: Ipv4Addr,
    },
    Vxlan {
        pods: Ipv4Net,
        node: Ipv4Addr,
    },
    VxlanIpv6 {
        pods: Ipv6Net,
        node: Ipv4Addr,
    },
    /// The node's own packets need some route before kube-proxy can translate them.
    Ipv6Services(Ipv6Net),
}

impl Route {
    fn destination(&self) -> IpNet {
        match *self {
            Self::Direct { pods, .. } | Self::Vxlan { pods, .. } => pods.trunc().into(),
            Self::VxlanIpv6 { pods: range, .. } | Self::Ipv6Services(range) => range.trunc().into(),
        }
    }
}

/// `subnet` is this node's address with its prefix. `nodes` may include this node.
fn plan(subnet: Ipv4Net, always_tunnels: bool, nodes: &[Peer], services: &[Range]) -> Vec<Route> {
    let others = || nodes.iter().filter(|peer| peer.address != subnet.addr());
    let mut routes = Vec::new();
    for &Peer { pods, address: node, .. } in others() {
        let is_direct = subnet.contains(&node) && !always_tunnels;
        routes.push(if is_direct {
            Route::Direct { pods, node }
        } else {
            Route::Vxlan { pods, node }
        });
    }
    if nodes.iter().any(|peer| peer.address == subnet.addr() && peer.ipv6_pods.is_some()) {
        for range in services {
            if let IpNet::V6(range) = range.0 {
                routes.push(Route::Ipv6Services(range));
            }
        }
        for peer in others() {
            if let Some(pods) = peer.ipv6_pods {
                routes.push(Route::VxlanIpv6 { pods, node: peer.address });
            }
        }
    }
    routes
}

/// The destinations whose routes stay. They are more than those of [`plan`] while this node is not listed.
fn destinations_to_keep(address: Ipv4Addr, nodes: &[Peer], services: &[Range]) -> BTreeSet<IpNet> {
    let mut kept: BTreeSet<IpNet> = services.iter().map(|range| range.0).collect();
    for peer in nodes.iter().filter(|peer| peer.address != address) {
        kept.insert(peer.pods.into());
        kept.extend(peer.ipv6_pods.map(IpNet::V6));
    }
    kept
}

/// The IPv6 next hop that stands for a node on the VXLAN link.
fn link_local(node: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(node.to_bits()))
}

pub struct Routes {
    netlink: Netlink,
    uplink: Link,
    subnet: Ipv4Net,
    always_tunnels: bool,
}

impl Routes {
    pub async fn open(address: Ipv4Addr, always_tunnels: bool) -> io::Result<Self> {
        let netlink = Netlink::open()?;
        let (uplink, subnet) = netlink.holder(address).await?;
        Ok(Self { netlink, uplink, subnet, always_tunnels })
    }

    /// Leaves room for the tunnel, since a node in another subnet may join at any time.
    pub fn pod_mtu(&self) -> u32 {
        self.uplink.mtu.saturating_sub(VXLAN_OVERHEAD)
    }

    /// The destinations of Stockman's routes that the kernel has now.
    pub async fn present(&self) -> io::Result<BTreeSet<IpNet>> {
        let all = self.netlink.routes_of_both_families().await?.into_iter();
        let own = all.filter(|(_, route)| route.header.protocol == PROTOCOL);
        Ok(own.map(|(destination, _)| destination).collect())
    }

    /// `nodes` may include this one. Returns the destinations of the routes that it has made.
    pub async fn set(&self, nodes: &[Peer], services: &[Range]) -> io::Result<BTreeSet<IpNet>> {
        let address = self.subnet.addr();
        let this_node = nodes.iter().find(|peer| peer.address == address);
        let routes = plan(self.subnet, self.always_tunnels, nodes, services);
        let made = routes.iter().map(Route::destination).collect();
        // Direct routes come first, so that they work even on a kernel that has no VXLAN.
        let (direct, tunnelled): (Vec<_>, Vec<_>) =
            routes.into_iter().partition(|route| matches!(route, Route::Direct { .. }));
        for route in direct {
            self.add(route, self.uplink.index).await?;
        }
        if !tunnelled.is_empty() || this_node.is_some_and(|node| node.ipv6_pods.is_some()) {
            let vxlan = self.ensure_vxlan(this_node).await?;
            for route in tunnelled {
                self.add(route, vxlan).await?;
            }
        }
        let kept = destinations_to_keep(address, nodes, services);
        for (destination, route) in self.netlink.routes_of_both_families().await? {
            if route.header.protocol == PROTOCOL && !kept.contains(&destination) {
                self.netlink.remove_route(route).await?;
            }
        }
        Ok(made)
    }

    async fn add(&self, route: Route, link: u32) -> io::Result<()> {
        let ipv4 = |to| Netlink::route_to(to).output_interface(link).protocol(PROTOCOL);
        let ipv6 = |to: Ipv6Net| {
            let route = RouteMessageBuilder::<Ipv6Addr>::new();
            let route = route.destination_prefix(to.network(), to.prefix_len());
            route.output_interface(link).protocol(PROTOCOL)
        };
        match route {
            Route::Direct { pods, node } => self.netlink.add_route(ipv4(pods).gateway(node)).await,
            Route::Vxlan { pods, node } => {
                self.add_next_hop(link, node.into(), node).await?;
                self.netlink.add_route(ipv4(pods).gateway(node).onlink()).await
            }
            Route::VxlanIpv6 { pods, node } => {
                self.add_next_hop(link, link_local(node).into(), node).await?;
                self.netlink.add_route(ipv6(pods).gateway(link_local(node))).await
            }
            Route::Ipv6Services(range) => self.netlink.add_route(ipv6(range)).await,
        }
    }

    async fn add_next_hop(&self, link: u32, next_hop: IpAddr, node: Ipv4Addr) -> io::Result<()> {
        let hardware = hardware_address(VXLAN_SERIES, node);
        self.netlink.add_tunnel_peer(link, next_hop, node, &hardware).await
    }

    /// Returns the link's index.
    async fn ensure_vxlan(&self, this_node: Option<&Peer>) -> io::Result<u32> {
        let vxlan = LinkVxlan::new(VXLAN_LINK, 1)
            .dev(self.uplink.index)
            .local(self.subnet.addr())
            .port(VXLAN_PORT)
            .learning(false)
            .address(hardware_address(VXLAN_SERIES, self.subnet.addr()))
            .up();
        self.netlink.add_link(vxlan.build()).await.map_err(|error| {
            let message = format!("cannot make a VXLAN link ({error}); run `modprobe vxlan`");
            io::Error::new(error.kind(), message)
        })?;
        let driver =
            std::fs::read_link(format!("/sys/class/net/{}/device/driver", self.uplink.name));
        if driver.is_ok_and(|driver| driver.ends_with(CARD_THAT_SPOILS_TUNNELS)) {
            stockman_netlink::compute_checksums_in_software(VXLAN_LINK)?;
        }
        // With an address among its pods', what the node itself sends is answered in the tunnel.
        if let Some(node) = this_node {
            self.netlink.configure(VXLAN_LINK, Ipv4Net::from(node.pods.network())).await?;
            if let Some(pods) = node.ipv6_pods {
                self.netlink.configure(VXLAN_LINK, Ipv6Net::from(pods.network())).await?;
            }
        }
        Ok(self.netlink.link(VXLAN_LINK).await?.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::peer;

    /// This node, one in its subnet, and one beyond it.
    fn nodes() -> [Peer; 3] {
        let near =
            Peer { ipv6_pods: "fd00:2::/64".parse().ok(), ..peer("192.0.2.2", "10.1.2.0/24") };
        [peer("192.0.2.1", "10.1.1.0/24"), near, peer("198.51.100.3", "10.1.3.0/24")]
    }

    fn services() -> [Range; 2] {
        ["10.97.0.0/16", "fd01::/112"].map(|range| Range(range.parse().unwrap()))
    }

    fn planned(always_tunnels: bool, nodes: &[Peer]) -> Vec<String> {
        let routes = plan("192.0.2.1/24".parse().unwrap(), always_tunnels, nodes, &services());
        routes.iter().map(|route| format!("{route:?}")).collect()
    }

    #[test]
    fn only_nodes_in_the_same_subnet_are_reached_directly() {
        let far = "Vxlan { pods: 10.1.3.0/24, node: 198.51.100.3 }";
        assert_eq!(
            planned(false, &nodes()),
            ["Direct { pods: 10.1.2.0/24, node: 192.0.2.2 }", far]
        );
        assert_eq!(planned(true, &nodes()), ["Vxlan { pods: 10.1.2.0/24, node: 192.0.2.2 }", far]);
    }

    #[test]
    fn ipv6_is_routed_once_this_node_has_a_range_of_its_own() {
        let mut nodes = nodes();
        nodes[0].ipv6_pods = "fd00:1::/64".parse().ok();
        let ipv6 = ["Ipv6Services(fd01::/112)", "VxlanIpv6 { pods: fd00:2::/64, node: 192.0.2.2 }"];
        assert_eq!(planned(false, &nodes)[2..], ipv6);
        assert_eq!(link_local(nodes[1].address).to_string(), "fe80::c000:202");
    }

    #[test]
    fn the_routes_to_services_and_to_other_nodes_pods_are_kept() {
        let kept = destinations_to_keep(nodes()[0].address, &nodes(), &services());
        assert_eq!(
            format!("{kept:?}"),
            "{10.1.2.0/24, 10.1.3.0/24, 10.97.0.0/16, fd00:2::/64, fd01::/112}"
        );
    }
}
