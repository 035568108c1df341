//! Pods' hostPorts, in nftables. The stock CNI plugin for them needs iptables, which many hosts lack.
//!
//! Each sandbox that has some gets a file, and the table is written afresh from all of those.

use std::{convert::Infallible, io, net::IpAddr, path::PathBuf, time::Duration};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockman_disk as disk;

use super::policy::POD_LINKS;
use crate::{background::JobInputs, error::Result, layout::Layout};

/// Like the sandboxes, it does not outlive a boot.
pub const DIR: &str = "/run/stockman-host-ports";
const TABLE: &str = "inet stockman-host-ports";
/// An empty chain. Flushing it changes nothing, and fails if the table has gone.
const MARKER_CHAIN: &str = "present";
const CHECK_TABLE_EVERY: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct SandboxPorts {
    addresses: Vec<IpAddr>,
    mappings: Vec<Mapping>,
}

/// As a container runtime passes it to a CNI plugin. containerd capitalises the names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    #[serde(alias = "HostPort")]
    host_port: u16,
    #[serde(alias = "ContainerPort")]
    container_port: u16,
    #[serde(alias = "Protocol")]
    protocol: Protocol,
    #[serde(default, rename = "hostIP", alias = "HostIP")]
    host_ip: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Mapping {
    /// Returns `None` if it names a host address of the other family.
    fn rule(&self, pod: IpAddr) -> Option<String> {
        let (family, ip) = if pod.is_ipv4() { ("ipv4", "ip") } else { ("ipv6", "ip6") };
        let only_at = match self.host_ip.parse::<IpAddr>() {
            Ok(host) if host.is_ipv4() != pod.is_ipv4() => return None,
            Ok(host) if !host.is_unspecified() => format!("{ip} daddr {host} "),
            _ => String::new(),
        };
        let protocol = match self.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Sctp => "sctp",
        };
        let to = std::net::SocketAddr::new(pod, self.container_port);
        Some(format!(
            " meta nfproto {family} {only_at}{protocol} dport {} dnat {ip} to {to}\n",
            self.host_port
        ))
    }
}

fn file_of(layout: &Layout, sandbox: &str) -> io::Result<PathBuf> {
    if sandbox.is_empty() || !sandbox.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(io::Error::other(format!("{sandbox:?} is no sandbox's id")));
    }
    Ok(layout.path(DIR).join(sandbox))
}

/// `config` is what the runtime gave the CNI plugin.
pub fn add(layout: &Layout, sandbox: &str, config: &Value) -> io::Result<()> {
    let mappings: Option<Vec<Mapping>> =
        Deserialize::deserialize(&config["runtimeConfig"]["portMappings"])?;
    let Some(mappings) = mappings.filter(|mappings| !mappings.is_empty()) else { return Ok(()) };
    let listed = |field: &str| config["prevResult"][field].as_array().into_iter().flatten();
    let addresses = listed("ips").filter_map(|ip| ip["address"].as_str()?.parse::<IpNet>().ok());
    let ports = SandboxPorts { addresses: addresses.map(|net| net.addr()).collect(), mappings };
    let file = file_of(layout, sandbox)?;
    change(layout, || disk::write_json(&file, &ports))?;
    // This lets the node's own programs reach the port at 127.0.0.1. The table, which is in place
    // by now, keeps the pod from reaching anything there in turn.
    let on_host =
        listed("interfaces").filter(|link| link["sandbox"].as_str().is_none_or(str::is_empty));
    for link in on_host.filter_map(|link| link["name"].as_str()) {
        fs_err::write(layout.path(format!("/proc/sys/net/ipv4/conf/{link}/route_localnet")), "1")?;
    }
    let udp = ports.mappings.iter().filter(|mapping| mapping.protocol == Protocol::Udp);
    let udp: Vec<u16> = udp.map(|mapping| mapping.host_port).collect();
    // A kernel that cannot do this still serves every new flow, so the pod may start.
    if !udp.is_empty()
        && let Err(error) = stockman_netlink::forget_udp_flows(&udp)
    {
        tracing::warn!("cannot forget the UDP flows to a hostPort: {error}");
    }
    Ok(())
}

pub fn remove(layout: &Layout, sandbox: &str) -> io::Result<()> {
    let file = file_of(layout, sandbox)?;
    change(layout, || disk::remove(&file))
}

/// Writes the table again whenever it has gone, as after `nft flush ruleset`.
pub async fn keep(inputs: JobInputs) -> Result<Infallible> {
    let layout = &inputs.layout;
    loop {
        tokio::time::sleep(CHECK_TABLE_EVERY).await;
        let is_in_use =
            std::fs::read_dir(layout.path(DIR)).is_ok_and(|mut files| files.next().is_some());
        if is_in_use && layout.nft(&format!("flush chain {TABLE} {MARKER_CHAIN}\n")).is_err() {
            change(layout, || Ok(()))?;
        }
    }
}

/// The runtime sets up several sandboxes at once, so each change is made under a lock.
fn change(layout: &Layout, edit: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let folder = layout.path(DIR);
    fs_err::create_dir_all(&folder)?;
    let lock = std::fs::File::open(&folder)?;
    lock.lock()?;
    edit()?;
    let mut sandboxes = Vec::new();
    for file in fs_err::read_dir(&folder)? {
        // A draft that a killed plugin has left is no sandbox's.
        let file = file?;
        if file_of(layout, &file.file_name().to_string_lossy()).is_ok() {
            sandboxes
                .extend(disk::read_json::<SandboxPorts>(&file.path())?.map(|ports| (file, ports)));
        }
    }
    // The first rule for a port counts, and a sandbox that was never torn down must not keep it.
    sandboxes.sort_by_key(|(file, _)| {
        std::cmp::Reverse(file.metadata().and_then(|meta| meta.modified()).ok())
    });
    layout.nft(&script(sandboxes.iter().map(|(_, ports)| ports)))
}

fn script<'a>(sandboxes: impl Iterator<Item = &'a SandboxPorts>) -> String {
    let (mut ports, mut sources) = (String::new(), String::new());
    for sandbox in sandboxes {
        for &pod in &sandbox.addresses {
            ports.extend(sandbox.mappings.iter().filter_map(|mapping| mapping.rule(pod)));
            // A pod's reply to itself, or to a loopback address, would never leave it.
            sources += &match pod {
                IpAddr::V4(_) => format!(
                    " ct status dnat ip daddr {pod} ip saddr {{ {pod}, 127.0.0.0/8 }} masquerade\n"
                ),
                IpAddr::V6(_) => {
                    format!(" ct status dnat ip6 daddr {pod} ip6 saddr {pod} masquerade\n")
                }
            };
        }
    }
    // These hooks come after kube-proxy's, so a load balancer's address keeps its own ports.
    format!(
        "add table {TABLE}\ndelete table {TABLE}\ntable {TABLE} {{\n\
         chain {MARKER_CHAIN} {{\n}}\n\
         chain ports {{\n ip6 daddr ::1 return\n{ports}}}\n\
         chain arriving {{\n type nat hook prerouting priority -90\n \
         ip daddr 127.0.0.0/8 return\n fib daddr type local jump ports\n}}\n\
         chain from-node {{\n type nat hook output priority -90\n fib daddr type local jump ports\n}}\n\
         chain sources {{\n type nat hook postrouting priority srcnat\n{sources}}}\n\
         chain loopback {{\n type filter hook prerouting priority raw\n \
         iifname {POD_LINKS} ip daddr 127.0.0.0/8 drop\n iifname {POD_LINKS} ip saddr 127.0.0.0/8 drop\n}}\n\
         }}\n"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_is_mapped_in_each_family_unless_it_names_a_host_address() {
        let ports: SandboxPorts = serde_json::from_value(json!({
            "addresses": ["10.244.0.5", "fd00::5"],
            "mappings": [
                { "HostPort": 80, "ContainerPort": 8080, "Protocol": "tcp", "HostIP": "" },
                { "hostPort": 53, "containerPort": 5353, "protocol": "udp", "hostIP": "10.0.0.9" },
            ],
        }))
        .unwrap();
        let script = script([&ports].into_iter());
        let rules: Vec<&str> = script.lines().filter(|line| line.contains("dport")).collect();
        assert_eq!(
            rules,
            [
                " meta nfproto ipv4 tcp dport 80 dnat ip to 10.244.0.5:8080",
                " meta nfproto ipv4 ip daddr 10.0.0.9 udp dport 53 dnat ip to 10.244.0.5:5353",
                " meta nfproto ipv6 tcp dport 80 dnat ip6 to [fd00::5]:8080",
            ]
        );
    }
}
