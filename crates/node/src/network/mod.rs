//! A machine's network: the endpoint's address, the paths between pods, and those to and from
//! the API servers.

pub mod endpoint;
pub mod firewall;
mod netlink;
pub mod nodes;
pub mod pods;
pub mod proxy;
mod routes;
pub mod tunnel;

use std::{
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
};

pub use netlink::{Link, Netlink, hardware_address};

/// These settings belong to the network namespace of the caller, not to the host.
pub fn enable_routing() -> io::Result<()> {
    fs_err::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    // Between subnets, a request may come through VXLAN and its reply leave without it.
    fs_err::write("/proc/sys/net/ipv4/conf/all/rp_filter", "2")
}

/// Applies `script` as one transaction. `programs` is searched for nft before the system's folders.
pub fn nft(programs: &Path, script: &str) -> io::Result<()> {
    let folders = [programs, Path::new("/usr/sbin"), Path::new("/sbin"), Path::new("/usr/bin")];
    let program = folders.iter().map(|folder| folder.join("nft")).find(|path| path.exists());
    let missing =
        || io::Error::new(io::ErrorKind::NotFound, "nft is missing; install the nftables package");
    let mut command = Command::new(program.ok_or_else(missing)?);
    let mut nft = command.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    nft.stdin.take().map_or(Ok(()), |mut input| input.write_all(script.as_bytes()))?;
    let output = nft.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let failed =
        || io::Error::other(format!("nft: {}", complaint.lines().next().unwrap_or_default()));
    output.status.success().then_some(()).ok_or_else(failed)
}

/// An nft script that makes `table` hide `range` behind this host's address on its way out.
pub fn masquerade(table: &str, range: stockman_api::Cidr) -> String {
    format!(
        "add table ip {table}\nflush table ip {table}\n\
         add chain ip {table} out {{ type nat hook postrouting priority srcnat; }}\n\
         add rule ip {table} out ip saddr {range} ip daddr != {range} masquerade\n"
    )
}

/// Ends a connection within about 20 seconds of its peer's vanishing, and keeps a NAT from forgetting it.
fn watch_peer(stream: &tokio::net::TcpStream) -> io::Result<()> {
    use nix::sys::socket::{setsockopt, sockopt};
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &5)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &5)?;
    Ok(setsockopt(stream, sockopt::TcpKeepCount, &3)?)
}
