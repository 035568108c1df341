//! Follows the list of issuers. It is apart from the reconciler, so that no download or slow start
//! holds up a revocation.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use stockman_api::{
    Digest,
    agent::{Report, RoleConfig, VersionedNodeConfig},
};
use stockman_pki::{certificates_in, name_of};
use tokio::sync::watch;

use super::open_requests;
use crate::{components::ConfigDir, error::Result, layout::Layout, retry};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn follow(
    layout: &Layout,
    mut node_configs: watch::Receiver<Option<VersionedNodeConfig>>,
    reports: watch::Sender<Report>,
) -> Result<Infallible> {
    let config = layout.config();
    // Those that have been trusted, until their open requests have been dealt with.
    let stored = fs_err::read_to_string(config.issuers_file()).unwrap_or_default();
    let mut known: BTreeSet<String> = certificates_in(&stored).filter_map(name_of).collect();
    loop {
        let current = node_configs.borrow_and_update().clone();
        let enforce = async {
            if let Some(VersionedNodeConfig { node_config, .. }) = current
                && let RoleConfig::ControlPlane(role_config) = node_config.role_config
            {
                let (roots, issuers) =
                    (node_config.cluster_ca + &emergency_root(&config).await, role_config.issuers);
                let listed = certificates_in(&roots).chain(issuers.iter().map(String::as_str));
                let listed: BTreeSet<String> = listed.filter_map(name_of).collect();
                known.extend(listed.iter().cloned());
                config.enforce_issuers(&roots, &issuers, layout.ports.api).await;
                if let Err(error) = open_requests::cut(layout, &known - &listed).await {
                    tracing::warn!("cannot end the open requests of revoked kubeconfigs: {error}");
                }
                known = listed;
                let trusted = Some(Digest::of_json(&issuers));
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

async fn emergency_root(config: &ConfigDir) -> String {
    loop {
        match config.emergency_authority() {
            Ok(authority) => return authority.certificate().to_owned(),
            Err(error) => tracing::warn!("cannot use the emergency authority: {error}"),
        }
        retry::pause(RETRY_PAUSE).await;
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
