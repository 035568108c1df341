//! Which instance becomes a Machine's agent, and what a new instance is told.
//!
//! A token binds its Machine to the first key that uses it. So a retry by the same instance
//! succeeds, and a second instance fails.

use std::net::Ipv4Addr;

use stockman_api::{Digest, Machine, MachineId, ResolvedSpec, Site};

use crate::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// The Machine is bound to this key already.
    Bound,
    /// The key is to be stored on the Machine, by a compare-and-swap.
    Bind,
    Refused,
}

/// Decides for a caller that holds the Machine's token, and has proved that it holds `key`.
pub fn decide(machine: &Machine, key: Digest) -> Decision {
    let Some(resolved_spec) = machine.resolved_spec() else { return Decision::Refused };
    match resolved_spec.agent_key {
        Some(bound) if bound == key => Decision::Bound,
        // A leaving Machine that never enrolled is not drained, so it must not get a Node.
        None if machine.metadata.deletion_timestamp.is_none() => Decision::Bind,
        _ => Decision::Refused,
    }
}

/// Returns the one URL at which a Site's machines reach the manager, if they are on other hosts.
pub fn advertised_manager(site: &Site) -> Option<String> {
    let (host, port) = site.spec.manager_address().filter(|_| site.spec.provider.is_remote())?;
    Some(format!("https://{host}:{port}"))
}

/// Returns the cluster's virtual address, if the Machine's instance has to be allowed to hold it.
pub fn virtual_address(
    snapshot: &Snapshot,
    machine: &MachineId,
    resolved_spec: &ResolvedSpec,
) -> Option<Ipv4Addr> {
    resolved_spec.etcd_membership?;
    snapshot.cluster(&machine.namespace)?.endpoint()?.virtual_address()
}
