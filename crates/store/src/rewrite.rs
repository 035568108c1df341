//! Writes an API server's Secrets anew, once its keys have changed.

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

/// A Secret may have a megabyte.
const PAGE: u32 = 50;
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

/// An API server stores a Secret that an older key encrypted again, even if a write changes nothing.
/// A token that `signing_key` did not sign is removed, and Kubernetes then puts a new one there.
pub async fn rewrite_secrets(client: &Client, signing_key: &Sensitive) -> Result<(), Error> {
    let mut page = ListParams::default().limit(PAGE);
    loop {
        let listed = Api::<Secret>::all(client.clone()).list(&page).await?;
        for secret in &listed.items {
            let is_token =
                secret.type_.as_deref() == Some(TOKEN_TYPE) && secret.immutable != Some(true);
            let patch = match secret_files(secret).get("token").filter(|_| is_token) {
                Some(token) if !stockman_pki::names_key(token, signing_key)? => {
                    json!({ "data": { "token": null } })
                }
                _ => json!({}),
            };
            let api =
                Api::<Secret>::namespaced(client.clone(), &secret.namespace().unwrap_or_default());
            let (name, patch) = (secret.name_any(), Patch::Merge(patch));
            ignore_not_found(api.patch(&name, &PatchParams::default(), &patch).await)?;
        }
        match listed.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(()),
        }
    }
}
