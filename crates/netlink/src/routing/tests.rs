//! These talk to a simulated kernel, so they need no root and change no link.

use std::{
    collections::VecDeque,
    num::NonZeroI32,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::BufMut;
use nix::libc::{EEXIST, ENODEV, EPERM};
use parking_lot::Mutex;
use rtnetlink::{
    LinkBridge,
    packet_core::{
        DoneMessage, ErrorMessage, NLM_F_MULTIPART, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    },
    packet_route::{
        RouteNetlinkMessage as Message,
        address::AddressMessage,
        link::LinkFlags,
        neighbour::{NeighbourAddress, NeighbourAttribute},
    },
    sys::{AsyncSocket, Socket, SocketAddr},
};

use super::*;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

#[derive(Default)]
struct Kernel {
    /// The requests that were to change something.
    changes: Vec<Message>,
    /// The error number with which changes are refused, or zero.
    refusal: i32,
    replies: VecDeque<Vec<u8>>,
    reader: Option<Waker>,
}

/// It has the links `lo` and `eth0`, an address on each, and three routes.
fn dump(request: &Message) -> Option<Vec<Message>> {
    let link = |index, name: &str| {
        Message::NewLink(LinkUnspec::new_with_index(index).name(name).mtu(1400 + index).build())
    };
    let address = |index, address: Ipv4Addr| {
        let mut message = AddressMessage::default();
        message.header.index = index;
        message.header.prefix_len = 24;
        let address = address.into();
        message.attributes =
            vec![AddressAttribute::Address(address), AddressAttribute::Local(address)];
        Message::NewAddress(message)
    };
    let ipv6 = RouteMessageBuilder::<std::net::Ipv6Addr>::new();
    match request {
        Message::GetLink(_) => Some(vec![link(1, "lo"), link(2, "eth0")]),
        Message::GetAddress(_) => Some(vec![address(1, Ipv4Addr::LOCALHOST), address(2, ADDRESS)]),
        Message::GetRoute(_) => Some(vec![
            Message::NewRoute(RouteMessageBuilder::<Ipv4Addr>::new().gateway(ADDRESS).build()),
            Message::NewRoute(Netlink::route_to("10.1.0.0/24".parse().unwrap()).build()),
            Message::NewRoute(ipv6.destination_prefix("fd00::".parse().unwrap(), 64).build()),
        ]),
        _ => None,
    }
}

impl Kernel {
    fn reply(&mut self, request: NetlinkHeader, flags: u16, payload: NetlinkPayload<Message>) {
        let mut message = NetlinkMessage::new(request, payload);
        message.header.flags = flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.replies.push_back(bytes);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn receive(&mut self, bytes: &[u8]) {
        let (header, payload) = NetlinkMessage::<Message>::deserialize(bytes).unwrap().into_parts();
        let NetlinkPayload::InnerMessage(request) = payload else { panic!("{payload:?}") };
        if let Some(entries) = dump(&request) {
            for entry in entries {
                self.reply(header, NLM_F_MULTIPART, NetlinkPayload::InnerMessage(entry));
            }
            self.reply(header, NLM_F_MULTIPART, NetlinkPayload::Done(DoneMessage::default()));
            return;
        }
        self.changes.push(request);
        let mut acknowledgement = ErrorMessage::default();
        acknowledgement.code = NonZeroI32::new(-self.refusal);
        acknowledgement.header = bytes[..16].to_vec();
        self.reply(header, 0, NetlinkPayload::Error(acknowledgement));
    }
}

struct SimulatedSocket(Arc<Mutex<Kernel>>);

type Polled<T> = Poll<io::Result<T>>;

impl AsyncSocket for SimulatedSocket {
    fn poll_send_to(&self, _: &mut Context<'_>, bytes: &[u8], _: &SocketAddr) -> Polled<usize> {
        self.0.lock().receive(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_recv_from<B: BufMut>(
        &self,
        task: &mut Context<'_>,
        into: &mut B,
    ) -> Polled<SocketAddr> {
        self.poll_recv_from_full(task).map_ok(|(bytes, sender)| {
            into.put_slice(&bytes);
            sender
        })
    }

    fn poll_recv_from_full(&self, task: &mut Context<'_>) -> Polled<(Vec<u8>, SocketAddr)> {
        let mut kernel = self.0.lock();
        kernel.reader = Some(task.waker().clone());
        match kernel.replies.pop_front() {
            Some(bytes) => Poll::Ready(Ok((bytes, SocketAddr::new(0, 0)))),
            None => Poll::Pending,
        }
    }

    fn poll_send(&self, task: &mut Context<'_>, bytes: &[u8]) -> Polled<usize> {
        self.poll_send_to(task, bytes, &SocketAddr::new(0, 0))
    }

    fn poll_recv<B: BufMut>(&self, task: &mut Context<'_>, into: &mut B) -> Polled<()> {
        self.poll_recv_from(task, into).map_ok(drop)
    }

    fn new(_: isize) -> io::Result<Self> {
        Ok(Self(Arc::default()))
    }

    fn socket_ref(&self) -> &Socket {
        panic!("a simulated socket has no descriptor")
    }

    fn socket_mut(&mut self) -> &mut Socket {
        panic!("a simulated socket has no descriptor")
    }
}

fn simulated() -> (Netlink, Arc<Mutex<Kernel>>) {
    let kernel = Arc::<Mutex<Kernel>>::default();
    let (connection, handle, _) = rtnetlink::from_socket(SimulatedSocket(kernel.clone()));
    (Netlink { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) }, kernel)
}

#[tokio::test]
async fn a_link_is_found_by_its_name_or_its_address() {
    let (netlink, _) = simulated();
    let (link, subnet) = netlink.holder(ADDRESS).await.unwrap();
    assert_eq!((link.index, link.name.as_str(), link.mtu), (2, "eth0", 1402));
    assert_eq!(subnet.to_string(), "192.0.2.7/24");
    assert_eq!(netlink.link("eth0").await.unwrap().index, 2);
    assert_eq!(netlink.link("eth1").await.unwrap_err().kind(), io::ErrorKind::NotFound);
    let unheld = netlink.holder(Ipv4Addr::new(192, 0, 2, 8)).await.unwrap_err();
    assert_eq!(unheld.to_string(), "no link has the address 192.0.2.8");
}

#[tokio::test]
async fn a_link_that_is_there_or_gone_already_is_no_failure() {
    let (netlink, kernel) = simulated();
    netlink.remove_link("eth1").await.unwrap();
    assert!(kernel.lock().changes.is_empty());
    for (refusal, adds, removes) in
        [(EEXIST, true, false), (ENODEV, false, true), (EPERM, false, false)]
    {
        kernel.lock().refusal = refusal;
        assert_eq!(netlink.add_link(LinkBridge::new("eth0").build()).await.is_ok(), adds);
        assert_eq!(netlink.remove_link("eth0").await.is_ok(), removes);
    }
}

#[tokio::test]
async fn a_configured_link_has_its_address_and_is_up_and_only_that_address_is_removed() {
    let (netlink, kernel) = simulated();
    netlink.configure("eth0", Ipv4Net::from(ADDRESS)).await.unwrap();
    netlink.remove_address(ADDRESS).await.unwrap();
    let changes = &kernel.lock().changes;
    let [Message::NewAddress(added), Message::SetLink(link), Message::DelAddress(removed)] =
        &changes[..]
    else {
        panic!("{changes:?}")
    };
    assert_eq!((added.header.index, added.header.prefix_len), (2, 32));
    assert_eq!((link.header.index, link.header.flags), (2, LinkFlags::Up));
    assert!(removed.attributes.contains(&AddressAttribute::Local(ADDRESS.into())));
}

#[tokio::test]
async fn routes_are_listed_without_the_default_and_can_be_added_and_removed() {
    let (netlink, kernel) = simulated();
    let all = netlink.routes_of_both_families().await.unwrap();
    let destinations: Vec<String> = all.iter().map(|(range, _)| range.to_string()).collect();
    assert_eq!(destinations, ["10.1.0.0/24", "fd00::/64"]);
    let [(range, route)] = netlink.routes().await.unwrap().try_into().unwrap();
    netlink.remove_route(route.clone()).await.unwrap();
    netlink.add_route(Netlink::route_to(range)).await.unwrap();
    assert_eq!(kernel.lock().changes, [Message::DelRoute(route.clone()), Message::NewRoute(route)]);
}

#[tokio::test]
async fn a_tunnel_peer_gets_a_neighbour_entry_and_a_forwarding_entry() {
    let (netlink, kernel) = simulated();
    let hardware = hardware_address(0x56, ADDRESS);
    assert_eq!(hardware, [2, 0x56, 192, 0, 2, 7]);
    let neighbour = Ipv4Addr::new(10, 1, 0, 1);
    netlink.add_tunnel_peer(2, neighbour.into(), ADDRESS, &hardware).await.unwrap();
    let changes = &kernel.lock().changes;
    let [Message::NewNeighbour(entry), Message::NewNeighbour(forwarding)] = &changes[..] else {
        panic!("{changes:?}")
    };
    assert_eq!(entry.header.state, NeighbourState::Permanent);
    let destination = NeighbourAttribute::Destination(NeighbourAddress::Inet(neighbour));
    assert!(entry.attributes.contains(&destination));
    assert!(forwarding.attributes.contains(&NeighbourAttribute::LinkLayerAddress(hardware)));
}
