//! Keeps a control-plane machine's API server trusting the kubeconfigs that work.
//!
//! It is apart from the reconciler, so that no download or slow start holds up a revocation.

use std::{convert::Infallible, time::Duration};

use stockman_api::{
    Digest,
    agent::{Report, RoleConfig, VersionedNodeConfig},
};
use tokio::sync::watch;

use crate::{error::Result, layout::Layout, retry};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn follow(
    layout: &Layout,
    mut node_configs: watch::Receiver<Option<VersionedNodeConfig>>,
    reports: watch::Sender<Report>,
) -> Result<Infallible> {
    loop {
        let current = node_configs.borrow_and_update().clone();
        let enforce = async {
            if let Some(VersionedNodeConfig { node_config, .. }) = current
                && let RoleConfig::ControlPlane(role_config) = node_config.role_config
            {
                let config = layout.config();
                let emergency = loop {
                    match config.emergency_authority() {
                        Ok(authority) => break authority,
                        Err(error) => tracing::warn!("cannot use the emergency authority: {error}"),
                    }
                    retry::pause(RETRY_PAUSE).await;
                };
                let roots = node_config.cluster_ca + emergency.certificate();
                config.enforce_issuers(&roots, &role_config.issuers, layout.ports.api).await;
                let trusted = Some(Digest::of_json(&role_config.issuers));
                reports.send_if_modified(|report| {
                    std::mem::replace(&mut report.issuers, trusted) != trusted
                });
            }
            std::future::pending().await
        };
        tokio::select! {
            () = enforce => {}
            changed = node_configs.changed() => changed?,
        }
    }
}

#[cfg(test)]
mod tests {
    use stockman_pki::DAY;

    use super::*;
    use crate::components::control_plane::Ports;
    use crate::testing::{SimulatedMachine, control_plane_role};

    #[tokio::test]
    async fn an_api_server_trusts_its_cluster_its_own_machine_and_the_listed_issuers() {
        let machine = SimulatedMachine::new();
        let (ca, config) = (&machine.credentials.ca, machine.layout.config());
        let node_configs = watch::Sender::new(None);
        let (reporter, mut reports) = watch::channel(Report::default());
        let check = async {
            for issuers in [vec![ca.personal_issuer("a", DAY).unwrap()], vec![]] {
                let mut node_config = machine.control_plane();
                control_plane_role(&mut node_config).issuers = issuers.clone();
                node_configs
                    .send_replace(Some(VersionedNodeConfig { id: Digest::of(""), node_config }));
                let wanted = Some(Digest::of_json(&issuers));
                reports.wait_for(|report| report.issuers == wanted).await.unwrap();
                let emergency = config.emergency_authority().unwrap();
                let trusted =
                    [ca.certificate(), emergency.certificate(), &issuers.concat()].concat();
                assert_eq!(fs_err::read_to_string(config.issuers_file()).unwrap(), trusted);
            }
        };
        // Nothing listens there, as while the API server is not running.
        let layout =
            Layout { ports: Ports { api: 1, ..machine.layout.ports }, ..machine.layout.clone() };
        tokio::select! {
            failed = follow(&layout, node_configs.subscribe(), reporter) => panic!("{failed:?}"),
            () = check => {}
        }
    }
}
