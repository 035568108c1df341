//! The machines' way to whatever the host can reach, with no setting of the host changed.
//!
//! pasta, from the passt project, has a link in the router and makes each connection anew from a
//! socket of the host's. This helper routes the machines' own connections to that link, and keeps
//! pasta running for as long as the router does. Replies to connections that came in through the
//! host go back the way that they came.

use std::{
    fs::File,
    io,
    net::Ipv4Addr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use ipnet::Ipv4Net;
use nix::{
    sched::{CloneFlags, setns},
    sys::{prctl, signal::Signal},
};
use stockman_netlink::Netlink;
use stockman_supervisor::logs;
use tokio::time::sleep;

use super::{
    Host, cgroups,
    error::{HelperError, Result},
    helper,
    layout::OUTBOUND_CGROUP,
    name_servers, router,
};
use crate::addresses::SIMULATED_RANGE;

const LINK: &str = "outbound";
/// RFC 7335 keeps this range for the inside of a host's own translator, so it hides no network.
const ROUTER: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 0, 2), 29);
const PASTA: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
/// pasta passes the queries for this address to the host's first name server.
const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 3);
/// Marks the packets that pasta is to get, and numbers their routing table.
const MARK: u32 = 100;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_FOR_LINK_EVERY: Duration = Duration::from_millis(20);

/// A pasta that runs. Dropping it ends it.
struct Pasta {
    process: Child,
    name_server: Ipv4Addr,
}

impl Drop for Pasta {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

struct Outbound<'a> {
    host: &'a Host,
    router_namespace: File,
    /// It is bound to the router's namespace, while this process stays in the host's.
    in_router: Netlink,
}

pub fn serve(host: &Host) -> Result<()> {
    let (router_pid, router_namespace) = router::namespace(host)?;
    let Some(_alive) = host.outbound().claim()? else { return Ok(()) };
    cgroups::join(&host.cgroup().join(OUTBOUND_CGROUP), None)?;
    helper::block_on(async {
        let host_namespace = File::open("/proc/self/ns/net")?;
        setns(&router_namespace, CloneFlags::CLONE_NEWNET)?;
        let in_router = Netlink::open()?;
        stockman_netlink::nft(&host.programs, &rules(host))?;
        in_router.route_marked_by_table(MARK).await?;
        setns(host_namespace, CloneFlags::CLONE_NEWNET)?;

        let outbound = Outbound { host, router_namespace, in_router };
        let mut pasta = Some(outbound.start_pasta().await?);
        helper::report_success();
        // A router whose lock file has gone still runs.
        while Path::new(&format!("/proc/{router_pid}/ns/net")).exists() {
            sleep(LOOK_EVERY).await;
            logs::rotate(&log(host));
            // The name server changes when a laptop joins another network.
            pasta.take_if(|running| {
                !matches!(running.process.try_wait(), Ok(None))
                    || running.name_server != name_servers::first_of_host()
            });
            if pasta.is_none() {
                // A failure ends this helper. The manager then starts another, and says why it fails.
                pasta = Some(outbound.start_pasta().await?);
            }
        }
        Ok(())
    })
}

fn log(host: &Host) -> PathBuf {
    logs::path(&host.dir, "pasta")
}

impl Outbound<'_> {
    async fn start_pasta(&self) -> Result<Pasta> {
        let name_server = name_servers::first_of_host();
        // The link of a pasta that has only just ended may still be there.
        self.in_router.remove_link(LINK).await?;
        let output = logs::open(&log(self.host))?;
        let mut command = Command::new(self.host.programs.join("pasta"));
        command.args(["--foreground", "--quiet", "--ipv4-only", "--no-dhcp", "--ns-ifname", LINK]);
        // It gives up the right to look at other processes, so it inherits the namespace.
        command.args(["--runas=0", "--netns-only", "--netns=/proc/self/fd/0", "--no-netns-quit"]);
        command.stdin(Stdio::from(self.router_namespace.try_clone()?));
        // By default it would join the two loopbacks, and lead its own address to the host's.
        command.args(["--tcp-ports=none", "--udp-ports=none", "--tcp-ns=none", "--udp-ns=none"]);
        command.args(["--no-map-gw", "--no-splice"]);
        command.arg(format!("--address={}", ROUTER.addr())).arg(format!("--gateway={PASTA}"));
        command
            .arg(format!("--dns-forward={NAME_SERVER}"))
            .arg(format!("--dns-host={name_server}"));
        // One that outlived this helper would keep the router's namespace, and the host's route to it.
        // SAFETY: The closure makes one system call, and neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        let process = command.stdout(output.try_clone()?).stderr(output).spawn();
        let process = process.map_err(|error| HelperError::Pasta(error.to_string()))?;
        let mut pasta = Pasta { process, name_server };
        while self.in_router.find(LINK).await?.is_none() {
            if pasta.process.try_wait()?.is_some() {
                return Err(HelperError::Pasta(logs::last_line(&log(self.host))));
            }
            sleep(LOOK_FOR_LINK_EVERY).await;
        }
        self.in_router.configure(LINK, ROUTER).await?;
        let everywhere = Netlink::route_to(Ipv4Net::default()).gateway(PASTA).table_id(MARK);
        self.in_router.add_route(everywhere).await?;
        Ok(pasta)
    }
}

/// The router's nft script. Its own table leaves nothing on the host.
fn rules(host: &Host) -> String {
    let table = "table ip stockman-outbound";
    let range = host.range;
    let query = "meta l4proto { tcp, udp } th dport 53";
    // A cloud's metadata service would give away the host's credentials. The last is Azure's.
    let metadata = "{ 169.254.0.0/16, 168.63.129.16 }";
    format!(
        "add {table}
delete {table}
{table} {{
 chain names {{
  type nat hook prerouting priority dstnat
  fib daddr type local {query} dnat to {NAME_SERVER}
  ip daddr {metadata} {query} dnat to {NAME_SERVER}
 }}
 chain way {{
  type filter hook prerouting priority filter
  ip daddr {{ {range}, {SIMULATED_RANGE} }} return
  udp dport 4789 return comment \"VXLAN works only between nodes' own addresses\"
  ip saddr {range} ct direction original meta mark set {MARK}
 }}
 chain closed {{
  type filter hook forward priority filter
  ip daddr {metadata} reject
 }}
 chain hide {{
  type nat hook postrouting priority srcnat
  oifname {LINK} masquerade
 }}
}}
"
    )
}

/// Starts the helper, unless it runs or there is no router.
pub async fn ensure(host: &Host) -> io::Result<()> {
    if host.router().holder()?.is_none() || host.outbound().holder()?.is_some() {
        return Ok(());
    }
    // This ends a helper whose lock file has gone.
    cgroups::remove(&host.cgroup().join(OUTBOUND_CGROUP)).await?;
    helper::run(host, helper::Helper::Outbound, None).await
}
