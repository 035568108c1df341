//! A machine's network: the endpoint's address, the paths between pods, and those to and from
//! the API servers.

pub mod balancers;
pub mod endpoint;
pub mod firewall;
pub mod nodes;
pub mod pods;
pub mod proxy;
mod routes;
pub mod tunnel;

use std::io;

pub(crate) use stockman_netlink::*;

/// Ends a connection within about 20 seconds of its peer's vanishing, and keeps a NAT from forgetting it.
fn watch_peer(stream: &tokio::net::TcpStream) -> io::Result<()> {
    use nix::sys::socket::{setsockopt, sockopt};
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &5)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &5)?;
    Ok(setsockopt(stream, sockopt::TcpKeepCount, &3)?)
}
