//! Links, addresses, routes and nftables rules, for the agent and the `local` provider.

mod routing;

use std::{
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
};

use stockman_api::{Range, first_of_each};

pub use routing::{Link, Netlink, hardware_address};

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

pub fn enable_ipv6_routing() -> io::Result<()> {
    // A host that forwards would otherwise drop the routes that its router announced.
    for link in fs_err::read_dir("/proc/sys/net/ipv6/conf")? {
        let (link, is_ours) = link.map(|own| {
            (
                own.path(),
                own.file_name() == "default"
                    || own.file_name().as_encoded_bytes().starts_with(b"veth"),
            )
        })?;
        if !is_ours
            && std::fs::read_to_string(link.join("accept_ra")).is_ok_and(|own| own.trim() == "1")
        {
            fs_err::write(link.join("accept_ra"), "2")?;
        }
    }
    fs_err::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")
}

/// An nft script that makes `table` hide `ranges` behind this host's address on their way out.
pub fn masquerade(table: &str, ranges: &[Range]) -> String {
    let of_family = |first: &Range| {
        let ip = if first.is_ipv6() { "ip6" } else { "ip" };
        let own: Vec<String> = ranges
            .iter()
            .filter(|own| own.is_ipv6() == first.is_ipv6())
            .map(Range::to_string)
            .collect();
        let own = own.join(", ");
        format!(
            "add table {ip} {table}\nflush table {ip} {table}\n\
             add chain {ip} {table} out {{ type nat hook postrouting priority srcnat; }}\n\
             add rule {ip} {table} out {ip} saddr {{ {own} }} {ip} daddr != {{ {own} }} masquerade\n"
        )
    };
    first_of_each(ranges).iter().map(of_family).collect()
}
