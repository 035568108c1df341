//! Components' keys, which never leave the machine, and their certificates, which the manager signs.

use std::path::Path;

use anyhow::Result;
use stockman_api::agent::{self, Assignment, PemByIdentity, Sensitive};

use super::Manager;
use crate::components::ConfigDir;

pub fn key_at(path: &Path) -> Result<Sensitive> {
    if let Some(stored) = stockman_disk::optional(fs_err::read_to_string(path))? {
        return Ok(Sensitive(stored));
    }
    let key = stockman_pki::new_key()?;
    stockman_disk::write(path, &key.0)?;
    Ok(key)
}

pub async fn refresh(manager: &Manager, config: &ConfigDir, assignment: &Assignment) -> Result<()> {
    let (identities, host) = (assignment.duty.identities(), stockman_pki::Host::of(assignment));
    let mut requests = PemByIdentity::new();
    for &identity in identities {
        let stored = fs_err::read_to_string(config.certificate(identity)).unwrap_or_default();
        if stockman_pki::is_due_for_renewal(&stored).unwrap_or(true) {
            requests
                .insert(identity, host.profile(identity).request(&key_at(&config.key(identity))?)?);
        }
    }
    if requests.is_empty() {
        return Ok(());
    }
    match manager.post::<PemByIdentity>(agent::CERTIFICATES, &requests).await {
        Ok(signed) => {
            for (identity, certificate) in signed {
                stockman_disk::write(&config.certificate(identity), certificate)?;
            }
            Ok(())
        }
        Err(error) if identities.iter().all(|identity| config.certificate(*identity).exists()) => {
            tracing::warn!("cannot renew certificates yet, so keeping the old ones: {error:#}");
            Ok(())
        }
        Err(error) => Err(error.context("cannot get certificates")),
    }
}
