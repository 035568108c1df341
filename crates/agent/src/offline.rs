//! What root can do on a machine when there is no manager.

use std::time::Duration;

use stockman_api::agent::RoleConfig;
use stockman_pki::{ClusterCredentials, Host, ProvenKey, YEAR, kubeconfig};

use crate::{
    error::{Error, Result},
    layout::Layout,
    state::{StateDir, read_or_create_key},
};

/// An administrator's kubeconfig for this control-plane machine's own API server.
pub fn emergency_kubeconfig(lifetime: Duration) -> Result<serde_json::Value> {
    emergency_kubeconfig_in(&Layout::standard(), lifetime)
}

/// Signs this machine's certificates again, for a year, with the cluster's own authorities.
pub fn renew(credentials: &ClusterCredentials) -> Result<()> {
    renew_in(&Layout::standard(), credentials)
}

fn emergency_kubeconfig_in(layout: &Layout, lifetime: Duration) -> Result<serde_json::Value> {
    let stored = StateDir::of(layout).node_config()?;
    let node_config = stored.ok_or(Error::NotAControlPlaneMachine)?.node_config;
    let RoleConfig::ControlPlane(_) = node_config.role_config else {
        return Err(Error::NotAControlPlaneMachine);
    };
    let user = kubeconfig::emergency_user(&layout.config().emergency_authority()?, lifetime)?;
    let server = format!("https://{}:{}", node_config.address, layout.ports.api);
    Ok(kubeconfig::new("emergency", &server, &node_config.cluster_ca, &user))
}

fn renew_in(layout: &Layout, credentials: &ClusterCredentials) -> Result<()> {
    let node_config = StateDir::of(layout).node_config()?.ok_or(Error::NotAMachine)?.node_config;
    let is_this_clusters = credentials.root(&credentials.ca, 0) == node_config.cluster_ca
        || credentials.ca.certificate() == node_config.cluster_ca;
    if !is_this_clusters {
        return Err(Error::ForeignAuthorities);
    }
    let config = layout.config();
    for &identity in node_config.role_config.identities() {
        let profile = Host::of(&node_config).profile(identity).lasting(YEAR);
        let request = profile.request(&read_or_create_key(&config.key(identity))?)?;
        let key = ProvenKey::from_request(&request)?;
        let certificate = credentials.signer(identity).sign(&profile, &key)?;
        stockman_disk::write(&config.certificate(identity), certificate)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use stockman_api::agent::Identity;
    use stockman_pki::DAY;

    use super::*;
    use crate::{
        protocol::Storage,
        testing::{SimulatedMachine, versioned},
    };

    #[test]
    fn only_a_control_plane_machine_gives_an_emergency_kubeconfig() {
        let machine = SimulatedMachine::new();
        let state = StateDir::of(&machine.layout);
        let issue = || emergency_kubeconfig_in(&machine.layout, DAY);
        assert!(matches!(issue(), Err(Error::NotAControlPlaneMachine)));
        state.store_node_config(&versioned(machine.worker())).unwrap();
        assert!(matches!(issue(), Err(Error::NotAControlPlaneMachine)));
        state.store_node_config(&versioned(machine.control_plane())).unwrap();
        assert_eq!(issue().unwrap()["clusters"][0]["cluster"]["server"], "https://127.0.0.1:0");
    }

    #[test]
    fn certificates_are_renewed_only_with_the_clusters_own_authorities_and_keys_stay() {
        let machine = SimulatedMachine::new();
        let layout = &machine.layout;
        assert!(matches!(renew_in(layout, &machine.credentials), Err(Error::NotAMachine)));
        StateDir::of(layout).store_node_config(&versioned(machine.worker())).unwrap();
        let foreign = renew_in(layout, &ClusterCredentials::generate("other").unwrap());
        assert!(
            matches!(&foreign, Err(error @ Error::ForeignAuthorities) if !error.is_retryable())
        );

        let [first, second] = [(); 2].map(|()| {
            renew_in(layout, &machine.credentials).unwrap();
            layout.config().credential(Identity::KubeletClient).unwrap()
        });
        assert!(first.key == second.key && first.certificate != second.certificate);
        assert!(stockman_pki::time_left(&second.certificate).unwrap() > 364 * DAY);
    }
}
