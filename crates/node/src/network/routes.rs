//! Routes to other nodes' pods: direct within a subnet, and through VXLAN between subnets.

use std::{io, net::Ipv4Addr};

use ipnet::Ipv4Net;
use rtnetlink::{LinkVxlan, packet_route::route::RouteProtocol};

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
    pub async fn set(&self, nodes: &[Peer]) -> io::Result<()> {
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
            self.netlink.add_tunnel_peer(index, peer.address, &hardware).await?;
            self.netlink.add_route(route.output_interface(index).onlink()).await?;
        }
        for (range, route) in self.netlink.routes().await? {
            if route.header.protocol == PROTOCOL && peers.iter().all(|peer| peer.pods != range) {
                self.netlink.remove_route(route).await?;
            }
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
            Some(own) => Ok(self.netlink.configure(TUNNEL, own.pods.network().into()).await?.index),
            None => Ok(self.netlink.link(TUNNEL).await?.index),
        }
    }
}
