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
    let (host, port) = site.spec.manager_address().filter(|_| site.capabilities().is_remote)?;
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    #[test]
    fn the_first_key_binds_and_no_other_is_taken() {
        let new = worker("w", 3, json!({ "status": { "providerStatus": { "agentKey": null } } }));
        assert_eq!(decide(&new, Digest::of("w")), Decision::Bind);
        let enrolled = worker("w", 3, json!({}));
        assert_eq!(decide(&enrolled, Digest::of("w")), Decision::Bound);
        assert_eq!(decide(&enrolled, Digest::of("another")), Decision::Refused);
    }

    #[test]
    fn a_deleted_machine_keeps_its_agent_and_takes_no_new_one() {
        let deleted = worker("w", 3, json!({ "metadata": { "deletionTimestamp": now() } }));
        assert_eq!(decide(&deleted, Digest::of("w")), Decision::Bound);
        for provider_status in [json!({ "agentKey": null }), json!(null)] {
            let new = patched(&deleted, json!({ "status": { "providerStatus": provider_status } }));
            assert_eq!(decide(&new, Digest::of("w")), Decision::Refused);
        }
    }

    #[test]
    fn only_a_remote_site_is_told_of_its_manager_url() {
        let url = |provider| {
            advertised_manager(&site(
                json!({ "spec": { "provider": provider, "managerUrl": "https://192.0.2.5" } }),
            ))
        };
        assert_eq!(url("openstack").as_deref(), Some("https://192.0.2.5:443"));
        assert_eq!(url("local"), None);
    }

    #[test]
    fn only_a_control_plane_machine_may_hold_the_virtual_address() {
        let fleet = Fleet::new();
        let address = |machine: Machine| {
            virtual_address(&fleet.snapshot, &machine.id(), machine.resolved_spec().unwrap())
        };
        assert_eq!(address(control_plane("cp", 2, json!({}))), Some(Ipv4Addr::new(10, 0, 1, 249)));
        assert_eq!(address(worker("w", 3, json!({}))), None);
    }
}
