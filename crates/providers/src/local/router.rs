//! The router: a network namespace with a bridge for each subnet, and one link to the host.
//!
//! Forwarding is switched on in there alone, and the host's firewall never sees traffic between
//! machines. An idle process holds the namespace, so nothing is mounted on the host.

use std::{fs::File, io, os::fd::AsRawFd, time::Duration};

use ipnet::Ipv4Net;
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::{LinkBridge, LinkUnspec, LinkVeth, packet_route::route::RouteType};
use stockman_api::Cidr;
use stockman_netlink::{self as network, Netlink, hardware_address};

use super::{
    Host, cgroups,
    error::{HelperError, Result},
    helper,
    layout::{MachineRecord, ROUTER_CGROUP},
};
use crate::addresses;

const UPLINK: &str = "uplink";
const MACHINE_SERIES: u8 = 0x4d;

pub fn serve(host: &Host) -> Result<()> {
    // Connecting would take that one's link away.
    if host.router().holder()?.is_some() {
        return Err(HelperError::RouterRunning);
    }
    stockman_disk::create_dir(&host.dir, stockman_disk::PRIVATE)?;
    cgroups::join(&host.cgroup().join(ROUTER_CGROUP), None)?;
    helper::block_on(connect(host)).map_err(|error| HelperError::Network(error.into()))?;
    let _alive = host.router().claim()?.ok_or(HelperError::RouterRunning)?;
    helper::report_success();
    loop {
        std::thread::park();
    }
}

/// A router whose lock file has gone still connects its machines.
pub fn is_running(host: &Host) -> io::Result<bool> {
    if host.router().holder()?.is_some() {
        return Ok(true);
    }
    let group = cgroups::path(&host.cgroup().join(ROUTER_CGROUP))?;
    group.map_or(Ok(false), |group| cgroups::has_processes(&group))
}

async fn connect(host: &Host) -> Result<()> {
    let outside = Netlink::open()?;
    let name = host.link_name();
    outside.remove_link(&name).await?;
    for (range, _) in outside.routes().await? {
        if host.range.contains(&range) {
            return Err(HelperError::RouteInRange { route: range, range: host.range });
        }
    }
    let host_namespace = File::open("/proc/self/ns/net")?;
    unshare(CloneFlags::CLONE_NEWNET)?;
    let inside = Netlink::open()?;
    network::enable_routing()?;
    // Born in here, so that both ends vanish if this process does.
    inside.add_link(LinkVeth::new(UPLINK, &name).build()).await?;
    inside
        .set_link(LinkUnspec::new_with_name(&name).setns_by_fd(host_namespace.as_raw_fd()).build())
        .await?;
    outside.configure(&name, host.address()).await?;
    inside.configure(UPLINK, host.router_address()).await?;
    outside.add_route(Netlink::route_to(*host.range).gateway(host.router_address().addr())).await?;
    inside.add_route(Netlink::route_to(Ipv4Net::default()).gateway(host.address().addr())).await?;
    for nowhere in [host.range, addresses::SIMULATED_RANGE] {
        inside.add_route(Netlink::route_to(*nowhere).kind(RouteType::Unreachable)).await?;
    }
    Ok(())
}

/// The router's pid, and its network namespace.
pub fn namespace(host: &Host) -> Result<(i32, File)> {
    let lock = host.router();
    let pid = lock.holder()?.ok_or_else(|| HelperError::NoRouter(lock.0.clone()))?;
    Ok((pid, fs_err::File::open(format!("/proc/{pid}/ns/net"))?.into()))
}

/// Moves the calling process into a new network namespace that is plugged into the router.
pub async fn attach(host: &Host, record: &MachineRecord) -> Result<()> {
    let (_, router_namespace) = namespace(host)?;
    setns(&router_namespace, CloneFlags::CLONE_NEWNET)?;
    let router = Netlink::open()?;
    let address = record.instance.address;
    let prefix = record.subnet.prefix_len();
    let gateway = addresses::gateway(record.subnet);
    let bridge = bridge_name(record.subnet);
    router
        .add_link(
            LinkBridge::new(&bridge).address(hardware_address(MACHINE_SERIES, gateway)).build(),
        )
        .await?;
    let bridge = router.configure(&bridge, Ipv4Net::new(gateway, prefix)?).await?;
    let port = format!("m{:08x}", address.to_bits());
    router.remove_link(&port).await?;

    unshare(CloneFlags::CLONE_NEWNET)?;
    let machine = Netlink::open()?;
    machine
        .add_link(
            LinkVeth::new("eth0", &port).address(hardware_address(MACHINE_SERIES, address)).build(),
        )
        .await?;
    machine
        .set_link(
            LinkUnspec::new_with_name(&port).setns_by_fd(router_namespace.as_raw_fd()).build(),
        )
        .await?;
    router.set_link(LinkUnspec::new_with_name(&port).controller(bridge.index).up().build()).await?;
    machine.set_link(LinkUnspec::new_with_name("lo").up().build()).await?;
    machine.configure("eth0", Ipv4Net::new(address, prefix)?).await?;
    machine.add_route(Netlink::route_to(Ipv4Net::default()).gateway(gateway)).await?;
    Ok(())
}

fn bridge_name(subnet: Cidr) -> String {
    format!("s{:08x}-{}", subnet.network().to_bits(), subnet.prefix_len())
}

pub async fn stop(host: &Host) -> io::Result<()> {
    host.router().stop(Duration::ZERO).await?;
    Netlink::open()?.remove_link(&host.link_name()).await?;
    // A router that the last release started may have put a table on the host.
    if host.dir.join("masquerading").exists() {
        let table = host.link_name();
        network::nft(&host.programs, &format!("add table ip {table}\ndelete table ip {table}\n"))?;
    }
    Ok(())
}
