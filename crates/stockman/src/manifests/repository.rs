//! Finds backups from a policy's manifest, for when there is no store to ask.

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::core::v1::Secret;
use stockman_api::Object;
use stockman_backups::Repository;
use stockman_store::secret_files;

use super::collection::Manifests;

impl Manifests {
    pub fn repository(&self) -> Result<Repository> {
        let policies = self.entries.iter().filter_map(|entry| match &entry.document.object {
            Some(Object::BackupPolicy(policy)) => Some((entry, policy)),
            _ => None,
        });
        let [(entry, policy)] = policies.collect::<Vec<_>>()[..] else {
            bail!("give -f exactly one BackupPolicy, with its Secret");
        };
        let name = policy.spec.s3.as_ref().map(|bucket| bucket.secret.as_str());
        let mut files = None;
        if let Some(found) = self
            .entries
            .iter()
            .find(|entry| entry.document.kind() == "Secret" && Some(entry.document.name()) == name)
        {
            // The parser's own message could quote a key.
            let secret: Secret =
                serde_json::from_value(found.document.value.clone()).map_err(|_| {
                    anyhow!(
                        "{}: put its values in quotes, and those under data in base64",
                        found.place()
                    )
                })?;
            files = Some(
                secret_files(&secret)
                    .into_iter()
                    .chain(secret.string_data.unwrap_or_default())
                    .collect(),
            );
        }
        Repository::of(policy, files.as_ref(), None).with_context(|| entry.place())
    }
}
