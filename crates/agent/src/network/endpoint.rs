//! The cluster's endpoint: a virtual address that one of its control-plane machines holds.

use std::{io, net::Ipv4Addr, os::fd::AsRawFd};

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};

use super::Netlink;

pub async fn hold(endpoint: Ipv4Addr, own_address: Ipv4Addr) -> io::Result<()> {
    let netlink = Netlink::open()?;
    let (link, _) = netlink.holder(own_address).await?;
    netlink.configure(&link.name, ipnet::Ipv4Net::from(endpoint)).await?;
    announce(&link.name, endpoint)
}

pub async fn release(endpoint: Ipv4Addr) -> io::Result<()> {
    Netlink::open()?.remove_address(endpoint).await
}

/// A gratuitous ARP, for neighbours that remember an earlier holder.
fn announce(link: &str, address: Ipv4Addr) -> io::Result<()> {
    let mut interfaces = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == link);
    let Some(device) = interfaces.find_map(|entry| entry.address?.as_link_addr().copied()) else {
        return Ok(());
    };
    let (own, address) = (device.addr().unwrap_or_default(), address.octets());
    const ARP_REQUEST_FOR_IPV4: [u8; 10] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1];
    let frame =
        [&[0xff; 6], &own, &ARP_REQUEST_FOR_IPV4[..], &own, &address, &[0; 6], &address].concat();
    let raw = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    sendto(raw.as_raw_fd(), &frame, &device, MsgFlags::empty())?;
    Ok(())
}
