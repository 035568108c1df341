//! Components' keys, which never leave the machine, and their certificates, which the manager signs.

use std::{collections::BTreeMap, io};

use stockman_api::agent::{Identity, NodeConfig, Sensitive};
use stockman_disk as disk;

use crate::{
    components::ConfigDir,
    error::{Error, Result},
    protocol::ManagerClient,
    state::read_or_create_key,
};

const TERMS_FILE: &str = "certificates.json";
const STAGED_FILE: &str = "certificates-staged.json";

/// Certificates with their keys.
type Staged = Vec<(Identity, String, Sensitive)>;

/// The generation of the authorities that signed, and the lifetime in seconds.
type Terms = (u32, u64);

#[derive(Debug, PartialEq)]
pub enum Renewal {
    UpToDate,
    /// The machine runs on with the certificates that it has, and should look again soon.
    Pending,
}

fn issued_terms(config: &ConfigDir) -> io::Result<Terms> {
    Ok(disk::read_json(&config.path(TERMS_FILE))?.unwrap_or_default())
}

fn wanted_terms(node_config: &NodeConfig) -> Terms {
    (node_config.authority, node_config.certificate_seconds)
}

/// The generation of the authorities that signed the certificates on disk.
pub fn authority(config: &ConfigDir) -> io::Result<u32> {
    Ok(issued_terms(config)?.0)
}

pub fn have_wanted_terms(config: &ConfigDir, node_config: &NodeConfig) -> io::Result<bool> {
    Ok(issued_terms(config)? == wanted_terms(node_config))
}

fn is_due(config: &ConfigDir, identity: Identity) -> bool {
    match fs_err::read_to_string(config.certificate(identity)) {
        Ok(certificate) => stockman_pki::is_due_for_renewal(&certificate).unwrap_or(true),
        Err(_) => true,
    }
}

/// Says so if the certificates have run out, which happens only while they cannot be renewed.
pub fn expiry(config: &ConfigDir, node_config: &NodeConfig) -> Option<String> {
    let identity = *node_config.role_config.identities().first()?;
    let certificate = fs_err::read_to_string(config.certificate(identity)).ok()?;
    let has_expired = stockman_pki::time_left(&certificate).ok()?.is_zero();
    has_expired.then(|| {
        "its certificates have expired by its own clock, and are not renewed yet".to_owned()
    })
}

/// A key and its certificate are two files. They are stored as one first, so that a crash between
/// the two cannot leave a machine with a pair that does not match.
fn put_staged_in_place(config: &ConfigDir) -> io::Result<()> {
    let staged = config.path(STAGED_FILE);
    for (identity, certificate, key) in disk::read_json::<Staged>(&staged)?.unwrap_or_default() {
        disk::write(&config.key(identity), key.0)?;
        disk::write(&config.certificate(identity), certificate)?;
    }
    disk::remove(&staged)
}

/// All are renewed together, so that a component which restarts for them does so once.
pub async fn renew_if_due(
    manager: &ManagerClient,
    config: &ConfigDir,
    node_config: &NodeConfig,
) -> Result<Renewal> {
    let identities = node_config.role_config.identities();
    put_staged_in_place(config)?;
    if have_wanted_terms(config, node_config)? {
        // The owner of a detached cluster may renew them at any time, and components must follow.
        if node_config.detached {
            return Ok(Renewal::Pending);
        }
        if !identities.iter().any(|identity| is_due(config, *identity)) {
            return Ok(Renewal::UpToDate);
        }
    }
    // A server shows its certificate to anyone, so a key that has leaked must not get a new one.
    let has_rotated = authority(config)? != node_config.authority;
    let mut keys = BTreeMap::new();
    for &identity in identities {
        let key = match has_rotated {
            true => stockman_pki::new_key()?,
            false => read_or_create_key(&config.key(identity))?,
        };
        keys.insert(identity, key);
    }
    match manager.request_certificates(node_config, &keys).await {
        Ok(signed) => {
            let pairs = signed.into_iter().filter_map(|(identity, certificate)| {
                Some((identity, certificate, keys.remove(&identity)?))
            });
            disk::write_json(&config.path(STAGED_FILE), &pairs.collect::<Staged>())?;
            put_staged_in_place(config)?;
            disk::write_json(&config.path(TERMS_FILE), &wanted_terms(node_config))?;
            Ok(Renewal::UpToDate)
        }
        Err(error) if identities.iter().all(|identity| config.certificate(*identity).exists()) => {
            tracing::warn!("cannot renew certificates yet, so keeping the old ones: {error}");
            Ok(Renewal::Pending)
        }
        Err(error) => Err(Error::Certificates(error)),
    }
}

#[cfg(test)]
mod tests {
    use stockman_api::agent::CERTIFICATES;

    use super::*;
    use crate::testing::{SimulatedMachine, SimulatedManager};

    #[tokio::test]
    async fn certificates_are_requested_when_one_is_due_or_their_terms_change() {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        let config = machine.layout.config();
        let requests_after = async |node_config: &NodeConfig, expected| {
            assert_eq!(
                renew_if_due(&manager.client, &config, node_config).await.unwrap(),
                expected
            );
            manager.server.received(CERTIFICATES).len()
        };
        let mut node_config = machine.worker();
        assert_eq!(requests_after(&node_config, Renewal::UpToDate).await, 1);
        assert_eq!(requests_after(&node_config, Renewal::UpToDate).await, 1);
        let key = || config.credential(Identity::KubeletServer).unwrap().key;
        let first_key = key();
        fs_err::write(config.certificate(Identity::KubeProxy), "damaged").unwrap();
        assert_eq!(requests_after(&node_config, Renewal::UpToDate).await, 2);
        assert_eq!(key(), first_key);
        node_config.authority = 2;
        assert_eq!(requests_after(&node_config, Renewal::UpToDate).await, 3);
        assert_ne!(key(), first_key);
        assert_eq!(authority(&config).unwrap(), 2);

        // A detached machine asks once more, for certificates of its last lifetime, and never again.
        node_config.detached = true;
        node_config.certificate_seconds += 1;
        assert_eq!(requests_after(&node_config, Renewal::UpToDate).await, 4);
        fs_err::remove_file(config.certificate(Identity::KubeProxy)).unwrap();
        assert_eq!(requests_after(&node_config, Renewal::Pending).await, 4);
    }

    #[tokio::test]
    async fn a_manager_that_is_away_stops_only_a_machine_that_has_no_certificates() {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        manager.state.lock().refusal = Some(503);
        let config = machine.layout.config();
        let node_config = machine.worker();
        let error = renew_if_due(&manager.client, &config, &node_config).await.unwrap_err();
        assert!(error.to_string().starts_with("cannot get certificates: the manager answered 503"));
        assert!(error.is_retryable());
        machine.issue_certificates(&node_config);
        let renewal = renew_if_due(&manager.client, &config, &node_config).await.unwrap();
        assert_eq!((renewal, authority(&config).unwrap()), (Renewal::Pending, 0));
    }
}
