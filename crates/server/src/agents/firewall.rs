//! A machine's firewall, from its Cluster's `allowFrom` or its pool's security group.

use std::net::{Ipv4Addr, SocketAddrV4};

use kube::ResourceExt;
use stockman_api::{
    Machine, ResolvedSpec,
    agent::{Admitted, Firewall},
    keys,
};
use stockman_controllers::State;
use stockman_planner::Scope;

pub fn of(
    state: &State,
    scope: &Scope,
    machine: &Machine,
    resolved_spec: &ResolvedSpec,
) -> Option<Firewall> {
    let admits = if resolved_spec.etcd_membership.is_some() {
        let address = |url: &String| url.strip_prefix("https://")?.parse::<SocketAddrV4>().ok();
        let advertised = state
            .snapshot
            .sites
            .get(&resolved_spec.site)
            .and_then(|site| site.spec.manager_address());
        let advertised = advertised.and_then(|(host, _)| host.parse().ok());
        let managers = state
            .managers
            .iter()
            .filter_map(address)
            .map(|at| *at.ip())
            .chain(advertised)
            .collect();
        Admitted::ToApiServer { clients: scope.cluster()?.allowed_clients()?, managers }
    } else {
        let pool = scope.pools.get(machine.labels().get(keys::POOL_LABEL)?)?;
        let name = pool.spec.security_group.as_ref()?;
        // A group that its Site has lost allows nothing.
        let site = state.snapshot.sites.get(&resolved_spec.site);
        let group = site.and_then(|site| site.spec.security_group(name));
        Admitted::ToWorker(group.map(|group| group.ingress.clone()).unwrap_or_default())
    };
    let real = scope.machines.values().filter(|m| m.resolved_spec().is_some_and(|a| !a.simulated));
    let peers: Vec<Ipv4Addr> = real.filter_map(Machine::internal_address).collect();
    Some(Firewall { peers, admits })
}
