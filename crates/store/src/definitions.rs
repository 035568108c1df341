//! Teaches an API server Stockman's kinds and admission policies.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Definition;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::{Condition, conditions::is_crd_established},
};
use serde_json::{Value, json};
use stockman_api::{Digest, Kind, keys, manifest};

use crate::{
    error::Error,
    record::{RECORD, records},
    write,
};

const POLICIES: &str = include_str!("policies.yaml");
/// In the store's record: the digest of what was last installed in full.
const INSTALLED: &str = "definitions";
const ONCE_AT_WORK: Duration = Duration::from_secs(10);

/// Refuses a cluster in which another operator has defined one of the kinds. True if all are there.
pub async fn ensure_usable(client: &Client) -> Result<bool, Error> {
    let api = &Api::<Definition>::all(client.clone());
    let is_there = |kind: &Kind| {
        let name = kind.crd_name();
        async move {
            let Some(present) = api.get_metadata_opt(&name).await? else { return Ok(false) };
            match present.labels().get(keys::MANAGED_BY_LABEL) {
                Some(owner) if owner == keys::FIELD_MANAGER => Ok(true),
                _ => Err(Error::Foreign(name)),
            }
        }
    };
    Ok(!try_join_all(Kind::ALL.iter().map(is_there)).await?.contains(&false))
}

/// Where these very ones were installed before, they are put right later, so that a restart is quick.
/// Otherwise it returns the entry that says so, for the store's record.
pub async fn install(client: &Client) -> Result<Option<Value>, Error> {
    let all: Vec<Definition> = Kind::ALL.iter().map(|kind| kind.crd()).collect();
    let digest = Digest::of_json(&(&all, POLICIES)).to_string();
    let record = records(client).get_opt(RECORD).await?.and_then(|record| record.data);
    let is_current = record.as_ref().is_some_and(|data| data.get(INSTALLED) == Some(&digest));
    if !(ensure_usable(client).await? && is_current) {
        apply(client, all).await?;
        return Ok(Some(json!({ INSTALLED: digest })));
    }
    let client = client.clone();
    tokio::spawn(async move {
        tokio::time::sleep(ONCE_AT_WORK).await;
        if let Err(error) = apply(&client, all).await {
            tracing::warn!("cannot renew the definitions: {error}");
        }
    });
    Ok(None)
}

async fn apply(client: &Client, all: Vec<Definition>) -> Result<(), Error> {
    let api = &Api::<Definition>::all(client.clone());
    let define = |definition: Definition| async move {
        let (name, apply) =
            (definition.name_any(), PatchParams::apply(keys::FIELD_MANAGER).force());
        let mut current = api.patch(&name, &apply, &Patch::Apply(definition)).await?;
        while !is_crd_established().matches_object(Some(&current)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
            current = api.get(&name).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all(all.into_iter().map(define)).await?;
    let policies =
        manifest::read_yaml(POLICIES.as_bytes()).map_err(|_| Error::Damaged("policies"))?;
    try_join_all(policies.iter().map(|policy| write::apply(client, policy, true))).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charts_role_names_every_kind_and_policy() {
        let role = include_str!("../../../deploy/chart/templates/rbac.yaml");
        let policies = POLICIES.lines().filter_map(|line| line.strip_prefix("metadata: {name: "));
        let plural = |kind: &Kind| format!("{:?}", kind.crd().spec.names.plural);
        let policies = policies.map(|name| name.trim_end_matches('}').to_owned());
        let missing =
            policies.chain(Kind::ALL.iter().map(plural)).filter(|name| !role.contains(name));
        assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
    }
}
