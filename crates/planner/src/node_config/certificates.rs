//! Which certificates an agent may ask for, and how long they last.

use std::time::Duration;

use stockman_api::{
    Cluster,
    agent::{Identity, NodeConfig},
};

/// No manager renews a detached cluster's certificates, so its new owner gets time to take that over.
const DETACHED_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(super) fn lifetime_in(cluster: &Cluster) -> Duration {
    if cluster.is_detaching() {
        DETACHED_LIFETIME
    } else {
        cluster.spec.certificates.usable_lifetime()
    }
}

/// Returns `None` if a machine with that configuration must not have that identity.
pub fn certificate_lifetime(node_config: &NodeConfig, identity: Identity) -> Option<Duration> {
    let is_allowed = node_config.role_config.identities().contains(&identity);
    is_allowed.then(|| Duration::from_secs(node_config.certificate_seconds))
}
