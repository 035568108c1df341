//! An address that moves between machines: a cluster's endpoint, or a load balancer's.

use std::{io, net::Ipv4Addr, os::fd::AsRawFd, time::Duration};

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use stockman_netlink::Netlink;

/// A holder repeats itself for neighbours that missed it, or have heard an old holder since.
pub const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);

/// Adds `address` to the link that has the machine's own, and announces it.
pub async fn hold(address: Ipv4Addr, machine_address: Ipv4Addr) -> io::Result<()> {
    let netlink = Netlink::open()?;
    let (link, _) = netlink.holder(machine_address).await?;
    netlink.configure(&link.name, ipnet::Ipv4Net::from(address)).await?;
    announce(&link.name, address)
}

pub async fn release(address: Ipv4Addr) -> io::Result<()> {
    Netlink::open()?.remove_address(address).await
}

fn announce(link: &str, address: Ipv4Addr) -> io::Result<()> {
    let mut entries = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == link);
    let Some(device) = entries.find_map(|entry| entry.address?.as_link_addr().copied()) else {
        return Ok(());
    };
    let frame = gratuitous_arp(device.addr().unwrap_or_default(), address);
    let raw = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    sendto(raw.as_raw_fd(), &frame, &device, MsgFlags::empty())?;
    Ok(())
}

/// An Ethernet frame for neighbours that remember an earlier holder.
fn gratuitous_arp(sender: [u8; 6], address: Ipv4Addr) -> Vec<u8> {
    const BROADCAST: [u8; 6] = [0xff; 6];
    const ARP_REQUEST_FOR_IPV4: [u8; 10] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1];
    let address = address.octets();
    [&BROADCAST, &sender, &ARP_REQUEST_FOR_IPV4[..], &sender, &address, &[0; 6], &address].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announcement_asks_everyone_for_the_senders_own_address() {
        let frame = gratuitous_arp([7; 6], Ipv4Addr::new(192, 0, 2, 1));
        assert_eq!(frame[..14], [255, 255, 255, 255, 255, 255, 7, 7, 7, 7, 7, 7, 8, 6]);
        assert_eq!(frame[22..], [7, 7, 7, 7, 7, 7, 192, 0, 2, 1, 0, 0, 0, 0, 0, 0, 192, 0, 2, 1]);
    }
}
