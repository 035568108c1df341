//! Tries thousands of connections at once, with real packets.

use std::{
    fs::File,
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use super::{
    model::Connection,
    sockets::{SCTP_INIT, SCTP_INIT_ACK, inside, raw_sctp, sctp_packet, start_tcp, udp},
};

pub const PORTS: [u16; 3] = [80, 81, 5000];
pub const PROTOCOLS: [&str; 3] = ["TCP", "UDP", "SCTP"];
/// A probe of UDP or SCTP has the same ports in every round. So the kernel remembers it as an open
/// connection, which a new policy has to cut.
const FIRST_CLIENT_PORT: u16 = 10_000;
/// The kernel carries a packet between namespaces within the call that sends it, unless it is busy.
const DELIVERY: Duration = Duration::from_millis(25);

pub struct Probe {
    pub connection: Connection,
    pub path: &'static str,
    /// The server's own address and port, or those of its Service.
    pub target: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    Closed,
    /// The request arrived, and its reply did not. No policy asks for that.
    OneWay,
    Open,
}

/// A party's namespace, in which it answers on every probed port.
pub struct Responder {
    pub network: File,
    addresses: Vec<IpAddr>,
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
    /// One for each address. It also sends this party's own probes.
    sctp: Vec<UdpSocket>,
}

enum Attempt {
    Tcp(TcpStream),
    Udp(UdpSocket),
    Sctp,
}

pub fn listen(address: IpAddr, port: u16) -> TcpListener {
    let listener = TcpListener::bind((address, port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

/// Returns how many connections were waiting.
pub fn accept_all(listener: &TcpListener) -> usize {
    listener.incoming().map_while(Result::ok).count()
}

impl Responder {
    pub fn new(network: File, addresses: &[IpAddr]) -> Self {
        let each = || addresses.iter().flat_map(|address| PORTS.map(|port| (*address, port)));
        let (tcp, udp, sctp) = inside(&network, || {
            (
                each().map(|(address, port)| listen(address, port)).collect(),
                each().map(|(address, port)| udp(address, port)).collect(),
                addresses.iter().copied().map(raw_sctp).collect(),
            )
        });
        Self { network, addresses: addresses.to_vec(), tcp, udp, sctp }
    }

    fn start(&self, index: usize, probe: &Probe) -> Attempt {
        let family = probe.connection.family;
        let id = u16::try_from(index).unwrap();
        match probe.connection.protocol {
            "TCP" => Attempt::Tcp(start_tcp(self.addresses[family], probe.target)),
            "UDP" => {
                let socket = udp(self.addresses[family], FIRST_CLIENT_PORT + id);
                socket.send_to(&id.to_be_bytes(), probe.target).unwrap();
                Attempt::Udp(socket)
            }
            _ => {
                // A tag may not be 0.
                let tag = u32::from(id) + 1;
                let init = sctp_packet(SCTP_INIT, FIRST_CLIENT_PORT + id, probe.target.port(), tag);
                self.sctp[family].send_to(&init, (probe.target.ip(), 0)).unwrap();
                Attempt::Sctp
            }
        }
    }

    /// Answers the requests that have arrived, and notes those and SCTP's replies.
    fn answer(&self, seen: &mut [Seen]) {
        let mut buffer = [0; 256];
        for socket in &self.udp {
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                if length == 2 {
                    seen[usize::from(u16::from_be_bytes([buffer[0], buffer[1]]))] = Seen::OneWay;
                    socket.send_to(&buffer[..length], client).unwrap();
                }
            }
        }
        for socket in &self.sctp {
            while let Ok((_, sender)) = socket.recv_from(&mut buffer) {
                // A raw socket of IPv4 also delivers the IP header.
                let packet = &buffer[if sender.is_ipv4() { 20 } else { 0 }..];
                let port = |at: usize| u16::from_be_bytes([packet[at], packet[at + 1]]);
                let tag = |at: usize| u32::from_be_bytes(packet[at..at + 4].try_into().unwrap());
                if packet[12] == SCTP_INIT {
                    let entry = &mut seen[tag(16) as usize - 1];
                    *entry = if *entry == Seen::Closed { Seen::OneWay } else { *entry };
                    let reply = sctp_packet(SCTP_INIT_ACK, port(2), port(0), tag(16));
                    socket.send_to(&reply, sender).unwrap();
                } else {
                    // A kernel that has SCTP gets in first, with an ABORT that carries the same tag.
                    seen[tag(4) as usize - 1] = Seen::Open;
                }
            }
        }
        for listener in &self.tcp {
            accept_all(listener);
        }
    }
}

/// Every probe is in flight at once.
pub fn round(responders: &[Responder], probes: &[Probe]) -> Vec<Seen> {
    let mut attempts = Vec::new();
    for (client, responder) in responders.iter().enumerate() {
        inside(&responder.network, || {
            for (index, probe) in probes.iter().enumerate() {
                if probe.connection.client == client {
                    attempts.push((index, responder.start(index, probe)));
                }
            }
        });
    }
    let mut seen = vec![Seen::Closed; probes.len()];
    for _requests_then_replies in 0..2 {
        std::thread::sleep(DELIVERY);
        for responder in responders {
            responder.answer(&mut seen);
        }
    }
    for (index, attempt) in attempts {
        let is_answered = match attempt {
            Attempt::Tcp(stream) => stream.peer_addr().is_ok(),
            Attempt::Udp(socket) => socket.recv(&mut [0; 2]).is_ok(),
            Attempt::Sctp => false,
        };
        if is_answered {
            seen[index] = Seen::Open;
        }
    }
    seen
}
