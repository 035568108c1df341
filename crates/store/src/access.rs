//! The records of kubeconfigs and sign-ins, and the roles that their users get.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{IssuedCredential, IssuedCredentialSpec, Kind, Tenant, manifest};

use crate::{
    error::{Error, ignore_not_found},
    raw::Raw,
    write::{self, api_of},
};

const ROLES: &str = include_str!("roles.yaml");

/// It is never used twice, since a second issuer of the same name would revive a revoked kubeconfig.
pub fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..12].to_owned()
}

/// The store keeps whole seconds.
pub fn expiry(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

pub async fn record(
    client: &Client,
    id: &str,
    spec: IssuedCredentialSpec,
) -> kube::Result<IssuedCredential> {
    let stored = write::create(client, &IssuedCredential::new(id, spec.clone()).into()).await?;
    Ok(IssuedCredential { metadata: stored.metadata, spec, status: None })
}

pub async fn revoke(client: &Client, id: &str) -> kube::Result<()> {
    let records = api_of::<Raw>(client, Kind::IssuedCredential, None);
    ignore_not_found(records.delete(id, &DeleteParams::default()).await)
}

/// Revokes every token, kubeconfig and sign-in whose id is not among those.
pub async fn revoke_all_but(client: &Client, kept: &BTreeSet<String>) -> Result<(), Error> {
    let all = ListParams::default();
    for stored in api_of::<Raw>(client, Kind::Tenant, None).list(&all).await? {
        // A Tenant that cannot be read loses all of its tokens.
        let tenant = stored.read::<Tenant>().ok();
        let tokens = tenant.iter().flat_map(Tenant::tokens);
        let tokens: Vec<_> = tokens.filter(|token| kept.contains(&token.id)).collect();
        let patch = Patch::Merge(json!({ "status": { "tokens": tokens } }));
        let tenants = api_of::<Raw>(client, Kind::Tenant, None);
        ignore_not_found(
            tenants.patch_status(&stored.name_any(), &PatchParams::default(), &patch).await,
        )?;
    }
    for stored in Api::<IssuedCredential>::all(client.clone()).list_metadata(&all).await? {
        if !kept.contains(&stored.name_any()) {
            revoke(client, &stored.name_any()).await?;
        }
    }
    Ok(())
}

/// Only for the embedded store. Any other belongs to someone who decides this for themselves.
pub async fn install_roles(client: &Client) -> Result<(), Error> {
    let objects = manifest::read_yaml(ROLES.as_bytes()).map_err(|_| Error::Damaged("roles"))?;
    let applied = objects.iter().map(|object| write::apply(client, object, true));
    futures::future::try_join_all(applied).await?;
    Ok(())
}
