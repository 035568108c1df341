//! The few netlink calls that Stockman makes, bound to the namespace in which they were opened.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
};

use futures::TryStreamExt;
use ipnet::{IpNet, Ipv4Net};
use rtnetlink::{
    Handle, LinkUnspec, RouteMessageBuilder,
    packet_route::{
        address::AddressAttribute,
        link::{LinkAttribute, LinkMessage},
        neighbour::NeighbourState,
        route::{RouteAddress, RouteAttribute, RouteMessage},
        rule::RuleAction,
    },
};
use tokio_util::task::AbortOnDropHandle;

pub struct Netlink {
    handle: Handle,
    _connection: AbortOnDropHandle<()>,
}

#[derive(Clone, Debug)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
}

/// A MAC address that follows from the IP address, so that no neighbour's cache is wrong when that
/// address is used again.
pub fn hardware_address(series: u8, address: Ipv4Addr) -> Vec<u8> {
    [0x02, series].into_iter().chain(address.octets()).collect()
}

fn io_error(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        Ok(Self { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    pub async fn links(&self) -> io::Result<Vec<Link>> {
        let describe = |message: LinkMessage| {
            let mut link = Link { index: message.header.index, name: String::new(), mtu: 0 };
            for attribute in message.attributes {
                match attribute {
                    LinkAttribute::IfName(name) => link.name = name,
                    LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                    _ => {}
                }
            }
            link
        };
        self.handle.link().get().execute().map_ok(describe).try_collect().await.map_err(io_error)
    }

    pub async fn find(&self, name: &str) -> io::Result<Option<Link>> {
        Ok(self.links().await?.into_iter().find(|link| link.name == name))
    }

    pub async fn link(&self, name: &str) -> io::Result<Link> {
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, format!("there is no link {name}"));
        self.find(name).await?.ok_or_else(missing)
    }

    /// The link that has `address`, and that address with its prefix.
    pub async fn holder(&self, address: Ipv4Addr) -> io::Result<(Link, Ipv4Net)> {
        let all: Vec<_> =
            self.handle.address().get().execute().try_collect().await.map_err(io_error)?;
        let wanted = AddressAttribute::Local(address.into());
        let links = self.links().await?;
        let found =
            all.iter().find(|message| message.attributes.contains(&wanted)).and_then(|message| {
                let link = links.into_iter().find(|link| link.index == message.header.index)?;
                Some((link, Ipv4Net::new(address, message.header.prefix_len).ok()?))
            });
        found.ok_or_else(|| io::Error::other(format!("no link has the address {address}")))
    }

    pub async fn remove_address(&self, address: Ipv4Addr) -> io::Result<()> {
        let held = self.handle.address().get().set_address_filter(address.into()).execute();
        for message in held.try_collect::<Vec<_>>().await.map_err(io_error)? {
            self.handle.address().del(message).execute().await.map_err(io_error)?;
        }
        Ok(())
    }

    /// A link of that name that is there already is left as it is.
    pub async fn add_link(&self, link: LinkMessage) -> io::Result<()> {
        match self.handle.link().add(link).execute().await.map_err(io_error) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            added => added,
        }
    }

    pub async fn set_link(&self, change: LinkMessage) -> io::Result<()> {
        self.handle.link().set(change).execute().await.map_err(io_error)
    }

    /// Gives the link an address and brings it up.
    pub async fn configure(&self, name: &str, address: impl Into<IpNet>) -> io::Result<Link> {
        let link = self.link(name).await?;
        let address = address.into();
        let request = self.handle.address().add(link.index, address.addr(), address.prefix_len());
        request.replace().execute().await.map_err(io_error)?;
        self.set_link(LinkUnspec::new_with_index(link.index).up().build()).await?;
        Ok(link)
    }

    pub async fn remove_link(&self, name: &str) -> io::Result<()> {
        let Some(link) = self.find(name).await? else { return Ok(()) };
        match self.handle.link().del(link.index).execute().await.map_err(io_error) {
            // A veth goes by itself, a moment after the namespace of its other end.
            Err(error) if error.raw_os_error() == Some(nix::libc::ENODEV) => Ok(()),
            removed => removed,
        }
    }

    pub fn route_to(range: Ipv4Net) -> RouteMessageBuilder<Ipv4Addr> {
        RouteMessageBuilder::<Ipv4Addr>::new()
            .destination_prefix(range.network(), range.prefix_len())
    }

    pub async fn add_route<T>(&self, route: RouteMessageBuilder<T>) -> io::Result<()> {
        self.handle.route().add(route.build()).replace().execute().await.map_err(io_error)
    }

    /// Has the IPv4 packets that carry this mark routed by the table of the same number.
    pub async fn route_marked_by_table(&self, mark: u32) -> io::Result<()> {
        let rule = self.handle.rule().add().v4().fw_mark(mark).table_id(mark).priority(mark);
        match rule.action(RuleAction::ToTable).execute().await.map_err(io_error) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            added => added,
        }
    }

    /// Every IPv4 route but the default ones, with its destination.
    pub async fn routes(&self) -> io::Result<Vec<(Ipv4Net, RouteMessage)>> {
        let all = self.routes_of_both_families().await?.into_iter();
        let ipv4 = all.filter_map(|(destination, route)| match destination {
            IpNet::V4(destination) => Some((destination, route)),
            IpNet::V6(_) => None,
        });
        Ok(ipv4.collect())
    }

    pub async fn routes_of_both_families(&self) -> io::Result<Vec<(IpNet, RouteMessage)>> {
        let query = self.handle.route().get(RouteMessageBuilder::<IpAddr>::new().build());
        let all: Vec<RouteMessage> = query.execute().try_collect().await.map_err(io_error)?;
        let with_destination = |route: RouteMessage| {
            let start = route.attributes.iter().find_map(|attribute| match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(start)) => Some(IpAddr::V4(*start)),
                RouteAttribute::Destination(RouteAddress::Inet6(start)) => Some(IpAddr::V6(*start)),
                _ => None,
            })?;
            Some((IpNet::new(start, route.header.destination_prefix_length).ok()?, route))
        };
        Ok(all.into_iter().filter_map(with_destination).collect())
    }

    pub async fn remove_route(&self, route: RouteMessage) -> io::Result<()> {
        self.handle.route().del(route).execute().await.map_err(io_error)
    }

    /// Makes frames for `neighbour` on a VXLAN link travel to `peer`.
    pub async fn add_tunnel_peer(
        &self,
        link: u32,
        neighbour: IpAddr,
        peer: Ipv4Addr,
        hardware: &[u8],
    ) -> io::Result<()> {
        let neighbours = self.handle.neighbours();
        let neighbour = neighbours.add(link, neighbour).link_layer_address(hardware);
        neighbour.state(NeighbourState::Permanent).replace().execute().await.map_err(io_error)?;
        let forward = neighbours.add_bridge(link, hardware).destination(peer.into());
        let on_device = rtnetlink::packet_route::neighbour::NeighbourFlags::Own;
        forward.flags(on_device).replace().execute().await.map_err(io_error)
    }
}

#[cfg(test)]
mod tests;
