//! Components' keys, which never leave the machine, and their certificates, which the manager signs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use stockman_api::agent::{self, Identity, NodeConfig, PemByIdentity, Sensitive};
use stockman_pki::{ClusterCredentials, ProvenKey, YEAR};

use super::{Manager, role_config::Round};
use crate::components::ConfigDir;

const TERMS: &str = "certificates.json";

pub fn key_at(path: &Path) -> Result<Sensitive> {
    if let Some(stored) = stockman_disk::optional(fs_err::read_to_string(path))? {
        return Ok(Sensitive(stored));
    }
    let key = stockman_pki::new_key()?;
    stockman_disk::write(path, &key.0)?;
    Ok(key)
}

/// The authorities' generation and the lifetime that the certificates on disk were issued with.
fn terms(config: &ConfigDir) -> Result<(u32, u64)> {
    Ok(stockman_disk::read_json(&config.path(TERMS))?.unwrap_or_default())
}

fn asked(node_config: &NodeConfig) -> (u32, u64) {
    (node_config.authority, node_config.certificate_seconds)
}

pub fn authority(config: &ConfigDir) -> Result<u32> {
    Ok(terms(config)?.0)
}

pub fn are_as_asked(config: &ConfigDir, node_config: &NodeConfig) -> Result<bool> {
    Ok(terms(config)? == asked(node_config))
}

/// With the cluster's own authorities, where there is no manager.
pub fn renew(credentials: &ClusterCredentials) -> Result<()> {
    let stored = super::sync::stored_node_config()?
        .context("this is no machine of Stockman's; run it as root on one")?;
    let (config, node_config) = (super::config(), stored.node_config);
    let is_its = credentials.root(&credentials.ca, 0) == node_config.cluster_ca
        || credentials.ca.certificate() == node_config.cluster_ca;
    ensure!(is_its, "those are another cluster's authorities");
    for &identity in node_config.role_config.identities() {
        let profile = stockman_pki::Host::of(&node_config).profile(identity).lasting(YEAR);
        let key = ProvenKey::from_request(&profile.request(&key_at(&config.key(identity))?)?)?;
        stockman_disk::write(
            &config.certificate(identity),
            credentials.signer(identity).sign(&profile, &key)?,
        )?;
    }
    Ok(())
}

/// All are renewed together, so that a component which restarts for them does so once.
pub async fn refresh(
    manager: &Manager,
    config: &ConfigDir,
    node_config: &NodeConfig,
) -> Result<Round> {
    let (identities, host) =
        (node_config.role_config.identities(), stockman_pki::Host::of(node_config));
    let are_as_asked = are_as_asked(config, node_config)?;
    let is_due = |identity: &Identity| {
        let stored = fs_err::read_to_string(config.certificate(*identity)).unwrap_or_default();
        stockman_pki::is_due_for_renewal(&stored).unwrap_or(true)
    };
    // Its owner renews them now, so they are looked at often.
    if node_config.detached && are_as_asked {
        return Ok(Round::Postponed);
    }
    if are_as_asked && !identities.iter().any(is_due) {
        return Ok(Round::Complete);
    }
    let mut requests = PemByIdentity::new();
    for &identity in identities {
        requests.insert(identity, host.profile(identity).request(&key_at(&config.key(identity))?)?);
    }
    match manager.post::<PemByIdentity>(agent::CERTIFICATES, &requests).await {
        Ok(signed) => {
            for (identity, certificate) in signed {
                stockman_disk::write(&config.certificate(identity), certificate)?;
            }
            stockman_disk::write_json(&config.path(TERMS), &asked(node_config))?;
            Ok(Round::Complete)
        }
        Err(error) if identities.iter().all(|identity| config.certificate(*identity).exists()) => {
            tracing::warn!("cannot renew certificates yet, so keeping the old ones: {error:#}");
            Ok(Round::Postponed)
        }
        Err(error) => Err(error.context("cannot get certificates")),
    }
}
