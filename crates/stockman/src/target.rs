//! Finds the objects that a command names.

use anyhow::{Context, Result, bail};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ListParams, ObjectList, Patch, PatchParams},
    core::Request,
};
use stockman_api::{Cluster, Kind, ObjectKey, ScopeKey, validation::suggest};
use stockman_store::{Raw, store_api};

use crate::{
    cli::{OneCluster, Selection},
    manifests::{Known, Manifests},
    session::Session,
};

pub enum Targets {
    Every(Vec<Kind>),
    Named(Vec<ObjectKey>),
}

pub fn kind(word: &str) -> Result<Kind> {
    let lower = word.to_lowercase();
    // kubectl also takes `machines.machine.openshift.io`.
    let bare = lower.split('.').next().unwrap_or_default();
    let singular = bare.strip_suffix('s').unwrap_or(bare);
    let singular = match singular {
        "pool" => "nodepool",
        "backuppolicie" => "backuppolicy",
        "resourceclas" | "resourceclasse" => "resourceclass",
        "resourceclassparameter" => "resourceclassparameters",
        "mhc" => "machinehealthcheck",
        "template" => "clustertemplate",
        other => other,
    };
    let found = Kind::ALL.iter().find(|kind| kind.to_string() == singular);
    found
        .copied()
        .with_context(|| format!("unknown kind {word:?}; {}", suggest(singular, Kind::ALL)))
}

pub async fn resolve(session: &Session, selection: &Selection) -> Result<Targets> {
    let namespace = selection.namespace.name.as_deref();
    let mut named = Vec::new();
    match &selection.words[..] {
        [] => {
            let mut manifests = Manifests::read(&selection.files, selection.recursion)?;
            manifests.place(namespace, &mut Known::read(session).await?)?;
            return Ok(Targets::Named(manifests.keys()));
        }
        [all] if all == "all" => {
            // What `get all` prints can be applied again, and a record cannot.
            let kinds = Kind::ALL.iter().copied().filter(|kind| !kind.is_record());
            return Ok(Targets::Every(kinds.collect()));
        }
        [kinds] if !kinds.contains('/') => {
            return Ok(Targets::Every(kinds.split(',').map(kind).collect::<Result<_>>()?));
        }
        [first, names @ ..] if !first.contains('/') => {
            for name in names {
                named.push(find(session, kind(first)?, name, namespace).await?);
            }
        }
        words => {
            for word in words {
                let (its_kind, name) =
                    word.split_once('/').with_context(|| format!("write {word:?} as KIND/NAME"))?;
                named.push(find(session, kind(its_kind)?, name, namespace).await?);
            }
        }
    }
    Ok(Targets::Named(named))
}

/// For commands that change things, which never act on a whole kind.
pub async fn named(session: &Session, selection: &Selection) -> Result<Vec<ObjectKey>> {
    match resolve(session, selection).await? {
        Targets::Named(keys) => Ok(keys),
        Targets::Every(_) => bail!("say which one, as in nodepool/workers"),
    }
}

/// Without a namespace, the name has to be unique among all of them.
pub async fn find(
    session: &Session,
    kind: Kind,
    name: &str,
    namespace: Option<&str>,
) -> Result<ObjectKey> {
    let names =
        Request::new(Raw::url_path(&kind.resource(), None)).list_metadata(&ListParams::default())?;
    let all: ObjectList<Raw> = session.store.request(names).await?;
    let in_scope = |object: &&Raw| {
        !kind.is_namespaced() || namespace.is_none() || object.namespace().as_deref() == namespace
    };
    let candidates = all.items.iter().filter(in_scope);
    let scopes: Vec<ScopeKey> = candidates
        .clone()
        .filter(|object| object.name_any() == name)
        .map(|object| ScopeKey::of(object.meta()))
        .collect();
    match &scopes[..] {
        [only] => Ok(ObjectKey { kind, scope: only.clone(), name: name.to_owned() }),
        [] => {
            let place =
                namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
            bail!(
                "there is no {kind} {name:?}{place}; {}",
                suggest(name, candidates.map(ResourceExt::name_any))
            )
        }
        _ => {
            let namespaces: Vec<&str> = scopes.iter().filter_map(ScopeKey::namespace).collect();
            bail!(
                "{kind}/{name} is in several namespaces; pick one with -n: {}",
                namespaces.join(", ")
            )
        }
    }
}

/// The named Cluster, or else the only one.
pub async fn cluster(session: &Session, asked: &OneCluster) -> Result<Cluster> {
    let namespace = asked.namespace.name.as_deref();
    if let Some(name) = &asked.name {
        let key =
            find(session, Kind::Cluster, name.strip_prefix("cluster/").unwrap_or(name), namespace)
                .await?;
        return Ok(kube::Api::namespaced(session.store.clone(), namespace_of(&key)?)
            .get(&key.name)
            .await?);
    }
    let mut clusters: Vec<Cluster> = session.list().await?;
    clusters.retain(|cluster| {
        namespace.is_none() || cluster.metadata.namespace.as_deref() == namespace
    });
    match &clusters[..] {
        [only] => Ok(only.clone()),
        [] => bail!("there is no cluster; create one with `stockman up`"),
        several => bail!(
            "name a cluster: {}",
            several.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(", ")
        ),
    }
}

pub fn namespace_of(key: &ObjectKey) -> Result<&str> {
    key.scope.namespace().with_context(|| format!("{key} is in no namespace"))
}

pub async fn read(session: &Session, key: &ObjectKey) -> Result<Option<DynamicObject>> {
    let api = store_api(&session.store, key.kind, key.scope.namespace());
    session.patiently(|| api.get_opt(&key.name)).await
}

pub async fn merge(session: &Session, key: &ObjectKey, patch: serde_json::Value) -> Result<()> {
    let api = store_api(&session.store, key.kind, key.scope.namespace());
    api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .with_context(|| key.to_string())?;
    Ok(())
}
