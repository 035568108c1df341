//! Sockets inside pods' and nodes' network namespaces, and the packets that have no socket type.

use std::{
    fs::File,
    net::{IpAddr, SocketAddr, SocketAddrV4, TcpStream, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    sched::{CloneFlags, setns},
    sys::socket::{
        self, AddressFamily, SockFlag, SockProtocol, SockType, SockaddrStorage, setsockopt, sockopt,
    },
};

pub const SCTP_INIT: u8 = 1;
pub const SCTP_INIT_ACK: u8 = 2;

/// A socket stays in the namespace in which it was made, whichever thread uses it.
pub fn inside<T: Send>(network: &File, work: impl FnOnce() -> T + Send) -> T {
    let entered = || {
        setns(network, CloneFlags::CLONE_NEWNET).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(entered).join().unwrap())
}

fn bound(address: IpAddr, kind: SockType, protocol: Option<SockProtocol>) -> OwnedFd {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let made = socket::socket(family, kind, flags, protocol).unwrap();
    socket::bind(made.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, 0))).unwrap();
    made
}

/// Sends the first packet and returns. Dropping the stream resets it, which leaves nothing behind.
pub fn start_tcp(from: IpAddr, to: SocketAddr) -> TcpStream {
    let stream = bound(from, SockType::Stream, None);
    setsockopt(&stream, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
    let _in_progress = socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(to));
    stream.into()
}

pub fn udp(address: IpAddr, port: u16) -> UdpSocket {
    let socket = UdpSocket::bind((address, port)).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// Not every kernel has SCTP sockets, and a raw one has the calls of a `UdpSocket`.
pub fn raw_sctp(address: IpAddr) -> UdpSocket {
    let raw = bound(address, SockType::Raw, Some(SockProtocol::Sctp));
    setsockopt(&raw, sockopt::RcvBufForce, &(4 << 20)).unwrap();
    raw.into()
}

/// The first or second packet of an association, as RFC 9260 has them. Both ends use the same tag.
pub fn sctp_packet(chunk: u8, from: u16, to: u16, tag: u32) -> Vec<u8> {
    let verification = if chunk == SCTP_INIT { 0 } else { tag };
    let mut packet = [from.to_be_bytes(), to.to_be_bytes()].concat();
    packet.extend(verification.to_be_bytes());
    packet.extend([0, 0, 0, 0, chunk, 0, 0, 20]);
    packet.extend(tag.to_be_bytes());
    // The window, one stream each way, and the first sequence number.
    packet.extend([0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1]);
    let checksum = crc32c(&packet);
    packet[8..12].copy_from_slice(&checksum.to_le_bytes());
    packet
}

fn crc32c(bytes: &[u8]) -> u32 {
    let mut crc = u32::MAX;
    for byte in bytes {
        crc ^= u32::from(*byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
        }
    }
    !crc
}

/// What a node would send another through the pod network's tunnel: an empty UDP datagram.
pub fn vxlan_packet(node: [u8; 4], from: SocketAddrV4, to: SocketAddrV4) -> Vec<u8> {
    let mut ip = vec![0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0];
    ip.extend([from.ip().octets(), to.ip().octets()].concat());
    let sum: u32 = ip.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    let checksum = !u16::try_from(sum % 0xffff).unwrap();
    ip[10..12].copy_from_slice(&checksum.to_be_bytes());
    let vxlan = [8, 0, 0, 0, 0, 0, 1, 0];
    let ethernet = [&[2, 0x56], &node[..], &[2, 0, 0, 0, 0, 1, 8, 0]].concat();
    let udp = [from.port(), to.port(), 8, 0].map(u16::to_be_bytes).concat();
    [&vxlan[..], &ethernet, &ip, &udp].concat()
}
