//! Routes to other nodes' pods: direct within a subnet, and through VXLAN between subnets.
//! IPv6 always takes the tunnel, so the machines need none of their own.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use rtnetlink::{LinkVxlan, RouteMessageBuilder, packet_route::route::RouteProtocol};

use stockman_api::Range;

use super::{Link, Netlink, hardware_address, nodes::Peer};

const TUNNEL: &str = "stockman-vxlan";
const TUNNEL_SERIES: u8 = 0x56;
const TUNNEL_OVERHEAD: u32 = 50;
/// Marks the routes that are ours to remove.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(83);

pub struct Routes {
    netlink: Netlink,
    uplink: Link,
    subnet: Ipv4Net,
    always_tunnels: bool,
}

impl Routes {
    pub async fn open(own_address: Ipv4Addr, always_tunnels: bool) -> io::Result<Self> {
        let netlink = Netlink::open()?;
        let (uplink, subnet) = netlink.holder(own_address).await?;
        Ok(Self { netlink, uplink, subnet, always_tunnels })
    }

    /// Leaves room for the tunnel, since a node in another subnet may join at any time.
    pub fn pod_mtu(&self) -> u32 {
        self.uplink.mtu - TUNNEL_OVERHEAD
    }

    /// `nodes` may include this one.
    pub async fn set(&self, nodes: &[Peer], services: &[Range]) -> io::Result<()> {
        let (own, peers): (Vec<Peer>, Vec<Peer>) =
            nodes.iter().partition(|peer| peer.address == self.subnet.addr());
        let mut tunnel = None;
        for peer in &peers {
            let route = Netlink::route_to(peer.pods).gateway(peer.address).protocol(PROTOCOL);
            if self.subnet.contains(&peer.address) && !self.always_tunnels {
                self.netlink.add_route(route.output_interface(self.uplink.index)).await?;
                continue;
            }
            let index = match tunnel {
                Some(index) => index,
                None => *tunnel.insert(self.tunnel(own.first()).await?),
            };
            let hardware = hardware_address(TUNNEL_SERIES, peer.address);
            self.netlink
                .add_tunnel_peer(index, peer.address.into(), peer.address, &hardware)
                .await?;
            self.netlink.add_route(route.output_interface(index).onlink()).await?;
        }
        if let Some(own) = own.first() {
            self.set_ipv6(own, &peers, services).await?;
        }
        let of_peer = |peer: &Peer| [Some(IpNet::V4(peer.pods)), peer.ipv6_pods.map(IpNet::V6)];
        let wanted: BTreeSet<IpNet> = peers
            .iter()
            .flat_map(of_peer)
            .flatten()
            .chain(services.iter().map(|own| own.0))
            .collect();
        for (range, route) in self.netlink.routes_of_both_families().await? {
            if route.header.protocol == PROTOCOL && !wanted.contains(&range) {
                self.netlink.remove_route(route).await?;
            }
        }
        Ok(())
    }

    async fn set_ipv6(&self, own: &Peer, peers: &[Peer], services: &[Range]) -> io::Result<()> {
        let Some(pods) = own.ipv6_pods else { return Ok(()) };
        let tunnel = self.tunnel(Some(own)).await?;
        self.netlink.configure(TUNNEL, Ipv6Net::from(pods.network())).await?;
        let route_to = |range: Ipv6Net| {
            let route = RouteMessageBuilder::<Ipv6Addr>::new()
                .destination_prefix(range.network(), range.prefix_len());
            route.output_interface(tunnel).protocol(PROTOCOL)
        };
        // The node's own packets need some route before kube-proxy can translate them.
        for range in services {
            if let IpNet::V6(range) = range.0 {
                self.netlink.add_route(route_to(range)).await?;
            }
        }
        for (peer, range) in peers.iter().filter_map(|peer| Some((peer.address, peer.ipv6_pods?))) {
            let link_local = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(peer.to_bits()));
            self.netlink
                .add_tunnel_peer(
                    tunnel,
                    link_local.into(),
                    peer,
                    &hardware_address(TUNNEL_SERIES, peer),
                )
                .await?;
            self.netlink.add_route(route_to(range).gateway(link_local)).await?;
        }
        Ok(())
    }

    async fn tunnel(&self, own: Option<&Peer>) -> io::Result<u32> {
        let tunnel = LinkVxlan::new(TUNNEL, 1)
            .dev(self.uplink.index)
            .local(self.subnet.addr())
            .port(4789)
            .learning(false)
            .address(hardware_address(TUNNEL_SERIES, self.subnet.addr()))
            .up();
        self.netlink.add_link(tunnel.build()).await.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot make a VXLAN link ({error}); run `modprobe vxlan`"),
            )
        })?;
        match own {
            // With an address among its pods', what the node itself sends is answered in the tunnel.
            Some(own) => {
                Ok(self.netlink.configure(TUNNEL, Ipv4Net::from(own.pods.network())).await?.index)
            }
            None => Ok(self.netlink.link(TUNNEL).await?.index),
        }
    }
}
