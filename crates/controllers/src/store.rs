//! Turns an API server into a Stockman store, or checks one that is.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    runtime::wait::{Condition, conditions::is_crd_established},
};
use stockman_api::{Kind, Site, StoreIdentity, keys, manifest};
use stockman_pki::ManagerCredentials;

use crate::{act::write, describe, observe::credentials::secret_files};

/// The version of all that Stockman keeps in a store.
pub const FORMAT: u32 = 1;
const RECORD: &str = "store";
const CREDENTIALS: &str = "manager-credentials";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store has format {0}, and this stockman reads format {FORMAT}; use a newer stockman"
    )]
    Newer(u64),
    #[error("the store's {0} is damaged or missing; restore it from a backup")]
    Damaged(&'static str),
    #[error("another operator owns the definition {0}; give Stockman a cluster without it")]
    Foreign(String),
    #[error("the store refused a request: {}", describe(.0))]
    Request(Box<kube::Error>),
    #[error(transparent)]
    Pki(#[from] stockman_pki::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Request(Box::new(error))
    }
}

pub struct Store {
    pub identity: StoreIdentity,
    pub credentials: ManagerCredentials,
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

/// A new store gets `first_sites`. Its record is written last, so an interrupted start carries on.
pub async fn open(client: &Client, first_sites: Vec<Site>) -> Result<Store, Error> {
    let records = Api::<ConfigMap>::namespaced(client.clone(), keys::SYSTEM_NAMESPACE);
    let recorded = records.get_opt(RECORD).await?.map(identity).transpose()?;
    install_definitions(client).await?;
    if let Some(identity) = recorded {
        return Ok(Store { identity, credentials: manager_credentials(client).await? });
    }

    let post = PostParams::default();
    let namespace = Namespace { metadata: named(keys::SYSTEM_NAMESPACE), ..Namespace::default() };
    unless_present(Api::all(client.clone()).create(&post, &namespace).await)?;
    let files = ManagerCredentials::generate()?.to_files();
    let secret =
        Secret { metadata: named(CREDENTIALS), string_data: Some(files), ..Secret::default() };
    unless_present(
        Api::namespaced(client.clone(), keys::SYSTEM_NAMESPACE).create(&post, &secret).await,
    )?;
    for site in first_sites {
        unless_present(write::create(client, &site.into()).await)?;
    }
    let identity = StoreIdentity { id: uuid::Uuid::new_v4().to_string(), epoch: 1 };
    let data = [
        ("format", FORMAT.to_string()),
        ("id", identity.id.clone()),
        ("epoch", identity.epoch.to_string()),
    ];
    let data = data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    records
        .create(
            &post,
            &ConfigMap { metadata: named(RECORD), data: Some(data), ..ConfigMap::default() },
        )
        .await?;
    Ok(Store { identity, credentials: manager_credentials(client).await? })
}

pub async fn manager_credentials(client: &Client) -> Result<ManagerCredentials, Error> {
    let secret = Api::<Secret>::namespaced(client.clone(), keys::SYSTEM_NAMESPACE)
        .get_opt(CREDENTIALS)
        .await?;
    let secret = secret.ok_or(Error::Damaged("Secret stockman-system/manager-credentials"))?;
    Ok(ManagerCredentials::from_files(&secret_files(&secret))?)
}

fn identity(record: ConfigMap) -> Result<StoreIdentity, Error> {
    let data: BTreeMap<String, String> = record.data.unwrap_or_default();
    let damaged = || Error::Damaged("ConfigMap stockman-system/store");
    let number =
        |key: &str| data.get(key).and_then(|text| text.parse::<u64>().ok()).ok_or_else(damaged);
    match number("format")? {
        format if format > FORMAT.into() => Err(Error::Newer(format)),
        _ => Ok(StoreIdentity {
            id: data.get("id").ok_or_else(damaged)?.clone(),
            epoch: number("epoch")?,
        }),
    }
}

fn unless_present<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other.map(drop),
    }
}

async fn install_definitions(client: &Client) -> Result<(), Error> {
    let api = &Api::<CustomResourceDefinition>::all(client.clone());
    let definitions: Vec<_> = Kind::ALL.iter().map(|kind| kind.crd()).collect();
    for name in definitions.iter().map(ResourceExt::name_any) {
        if let Some(present) = api.get_metadata_opt(&name).await?
            && present
                .labels()
                .get(keys::MANAGED_BY_LABEL)
                .is_none_or(|owner| owner != keys::FIELD_MANAGER)
        {
            return Err(Error::Foreign(name));
        }
    }
    let install = |definition: CustomResourceDefinition| async move {
        let (name, apply) =
            (definition.name_any(), PatchParams::apply(keys::FIELD_MANAGER).force());
        let mut current = api.patch(&name, &apply, &Patch::Apply(definition)).await?;
        while !is_crd_established().matches_object(Some(&current)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
            current = api.get(&name).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all(definitions.into_iter().map(install)).await?;
    let policies = manifest::read_yaml(include_bytes!("policies.yaml"))
        .map_err(|_| Error::Damaged("policies"))?;
    for policy in policies {
        write::apply(client, &policy, true).await?;
    }
    Ok(())
}

/// Makes the store a new one for whichever manager opens it next. No instance may be left.
pub async fn close(client: &Client) -> Result<(), Error> {
    let records = Api::<ConfigMap>::namespaced(client.clone(), keys::SYSTEM_NAMESPACE);
    Ok(crate::gone(records.delete(RECORD, &Default::default()).await)?)
}
