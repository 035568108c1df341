//! How machines look up names: as the host does.

use std::net::Ipv4Addr;

/// A resolver reads no more than this.
const MOST_SERVERS: usize = 3;

fn of_host() -> Vec<Ipv4Addr> {
    listed(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
}

fn listed(resolv_conf: &str) -> Vec<Ipv4Addr> {
    let server = |line: &str| line.strip_prefix("nameserver")?.trim().parse().ok();
    resolv_conf.lines().filter_map(server).collect()
}

/// The one that the router passes queries to. With none listed, a resolver asks its own host.
pub fn first_of_host() -> Ipv4Addr {
    of_host().first().copied().unwrap_or(Ipv4Addr::LOCALHOST)
}

pub fn for_machine(gateway: Ipv4Addr) -> Vec<Ipv4Addr> {
    behind(gateway, &of_host())
}

/// The gateway stands for the host's first server, which may be one that no machine can reach.
fn behind(gateway: Ipv4Addr, of_host: &[Ipv4Addr]) -> Vec<Ipv4Addr> {
    let others = of_host.iter().skip(1).copied();
    let reachable = others.filter(|server| !server.is_loopback() && !server.is_link_local());
    [gateway].into_iter().chain(reachable).take(MOST_SERVERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_asks_its_gateway_and_then_the_hosts_other_servers_that_it_can_reach() {
        let servers = ["127.0.0.53", "::1", "169.254.1.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"];
        let text =
            servers.map(|server| format!("# nameserver 192.0.2.9\nnameserver {server}\n")).concat();
        let [gateway, second, third] = [1, 2, 3].map(|last| Ipv4Addr::new(192, 0, 2, last));
        assert_eq!(behind(gateway, &listed(&text)), [gateway, second, third]);
        assert_eq!(behind(gateway, &[]), [gateway]);
    }
}
