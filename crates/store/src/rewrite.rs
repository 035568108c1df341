//! Writes an API server's Secrets anew, once its keys have changed.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use stockman_api::agent::Sensitive;

use crate::{
    error::{Error, ignore_not_found},
    secrets::secret_files,
};

const TOKENS: &str = "type=kubernetes.io/service-account-token";

/// An API server stores a Secret that an older key encrypted again, even if a write changes nothing.
/// A token that `signing_key` did not sign is removed, and Kubernetes then puts a new one there.
/// A Secret that is refused holds up no other.
pub async fn rewrite_secrets(client: &Client, signing_key: &Sensitive) -> Result<(), Error> {
    let all = Api::<Secret>::all(client.clone());
    let mut stale = BTreeSet::new();
    for secret in all.list(&ListParams::default().fields(TOKENS)).await? {
        if let Some(token) = secret_files(&secret).get("token")
            && secret.immutable != Some(true)
            && !stockman_pki::names_key(token, signing_key)?
        {
            stale.insert(secret.uid());
        }
    }
    let mut outcome = Ok(());
    for secret in all.list_metadata(&ListParams::default()).await? {
        let patch = match stale.contains(&secret.uid()) {
            true => json!({ "data": { "token": null } }),
            false => json!({}),
        };
        let api =
            Api::<Secret>::namespaced(client.clone(), &secret.namespace().unwrap_or_default());
        let patched =
            api.patch(&secret.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
        outcome = outcome.and(ignore_not_found(patched));
    }
    Ok(outcome?)
}
