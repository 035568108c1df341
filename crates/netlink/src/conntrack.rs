//! The kernel's table of connections.

use std::io;

use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute, ConntrackMessage, ProtoTuple, Protocol, Tuple},
};
use rtnetlink::{
    packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload},
    sys::{Socket, SocketAddr, protocols::NETLINK_NETFILTER},
};

/// Forgets the UDP flows to those ports. A flow keeps the translation of its first packet for as
/// long as packets keep coming, so a steady sender would never reach a port's new owner.
pub fn forget_udp_flows(ports: &[u16]) -> io::Result<()> {
    let mut socket = Socket::new(NETLINK_NETFILTER)?;
    socket.bind_auto()?;
    socket.connect(&SocketAddr::new(0, 0))?;
    send(&socket, NetfilterProtoFamily::Unspec, ConntrackMessage::Get(Vec::new()), NLM_F_DUMP)?;
    let mut flows = Vec::new();
    'dump: loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let message =
                NetlinkMessage::<NetfilterMessage>::deserialize(rest).map_err(io::Error::other)?;
            let length = (message.header.length as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(flow) => flows.extend(tuple_if_to(ports, flow)),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                _ => break 'dump,
            }
        }
    }
    // The only failure is that a flow has ended meanwhile, so no answer is read.
    for (family, tuple) in flows {
        send(&socket, family, ConntrackMessage::Delete(vec![tuple]), 0)?;
    }
    Ok(())
}

fn tuple_if_to(
    ports: &[u16],
    flow: NetfilterMessage,
) -> Option<(NetfilterProtoFamily, ConntrackAttribute)> {
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = flow.inner else {
        return None;
    };
    let matches = |part: &Tuple| {
        matches!(part, Tuple::Proto(fields) if fields.contains(&ProtoTuple::Protocol(Protocol::Udp))
            && ports.iter().any(|port| fields.contains(&ProtoTuple::DestinationPort(*port))))
    };
    let tuple = attributes.into_iter().find(|attribute| {
        matches!(attribute, ConntrackAttribute::CtaTupleOrig(parts) if parts.iter().any(matches))
    })?;
    Some((flow.header.family, tuple))
}

fn send(
    socket: &Socket,
    family: NetfilterProtoFamily,
    message: ConntrackMessage,
    flags: u16,
) -> io::Result<()> {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | flags;
    let payload = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), message);
    let mut packet = NetlinkMessage::new(header, NetlinkPayload::from(payload));
    packet.finalize();
    let mut bytes = vec![0; packet.buffer_len()];
    packet.serialize(&mut bytes);
    socket.send(&bytes, 0).map(drop)
}
