//! API servers publish their clients' issuers for aggregated APIs, and never take one back.

use stockman_api::{Cluster, Digest};

use crate::{Outcome, Task, Waiting, access, facts, pass::Pass};

/// Returns `Ok` once that list holds nothing that has been revoked, or has gone with its machine.
pub fn prune(pass: &mut Pass<'_>, cluster: &Cluster) -> Outcome {
    let issuers = access::issuers(pass.snapshot, Some(cluster));
    let machines: Vec<_> =
        facts::control_plane_machines(pass).map(|machine| machine.machine_uid()).collect();
    let source = Digest::of_json(&(&issuers, &machines));
    if pass.scope.pruned_issuers == Some(source) {
        return Ok(());
    }
    pass.nodes()?;
    // An API server that still trusts an issuer would put it back.
    if !access::lagging(pass.snapshot, cluster).is_empty() {
        return Err(Waiting::Filtering);
    }
    let task = Task::PruneIssuers { source, issuers };
    Err(pass.wait_for(task, "withdraw old issuers from aggregated APIs", Waiting::Filtering))
}
