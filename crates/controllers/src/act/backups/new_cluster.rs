//! Makes a Cluster from a backup, and then gives it the backup's keys, images and pools.
//!
//! Storing the Cluster is the one step that a person's request takes. Its annotation names the
//! backup, so any manager can do the rest.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::{Value, json};
use stockman_api::{
    Ancestry, Cluster, ClusterStatus, Fault, KeyRotation, KeyStage, Kind, Object, Restore,
    RestoreMode, Source as InputSource, SourceData, keys,
};
use stockman_artifacts::Catalogue;
use stockman_backups::{ClusterContents, CurrentCredentials};
use stockman_pki::{ClusterCredentials, Keys};
use stockman_planner::{
    Inheritance,
    backups::{self, Arrival},
};
use stockman_state::{ClusterDraft, NewCluster};
use stockman_store::{ignore_conflict, request_fault};

use super::{
    cluster_objects::Objects,
    destinations::backup_fault,
    source::{self, Source},
};
use crate::{
    act::{credentials, programs, volumes},
    context::Context,
    observe::catalogue,
};

/// The store takes some seconds to finish with a namespace that has been emptied.
const NAMESPACE_TIMEOUT: Duration = Duration::from_secs(90);

fn credentials_in(contents: &ClusterContents) -> Result<ClusterCredentials, Fault> {
    ClusterCredentials::from_files(&contents.credentials)
        .map_err(|error| Fault::invalid(error.to_string()))
}

/// What users had put beside the Cluster. A copy gets none that name the original's servers.
fn objects_for(
    cluster: &Cluster,
    contents: &ClusterContents,
    is_copy: bool,
) -> Result<Vec<Object>, Fault> {
    let mut objects = Vec::new();
    for manifest in &contents.inputs.objects {
        let kind = Kind::ALL.iter().find(|kind| manifest["kind"] == *kind.resource().kind);
        let kind = kind.ok_or_else(|| {
            Fault::invalid("it holds a kind that this stockman lacks; use a newer one")
        })?;
        let mut object = kind.parse(manifest).map_err(|error| Fault::invalid(error.to_string()))?;
        object.meta_mut().namespace = cluster.namespace();
        match &mut object {
            Object::MachineSet(_) | Object::MachineAutoscaler(_) if is_copy => continue,
            Object::NodePool(pool) if is_copy => pool.spec.hosts.clear(),
            _ => {}
        }
        objects.push(object);
    }
    Ok(objects)
}

/// What the store that took the backup has revoked since, if its list lies beside the backup.
async fn since_backup(
    context: &Context,
    source: &Source,
) -> Result<Option<CurrentCredentials>, Fault> {
    let (data, folder) = (&source.data, source.whole()?.store.backup_folder());
    let fetched =
        CurrentCredentials::fetch(&data.repository, &folder, &data.key, &context.settings.scratch)
            .await;
    fetched.map_err(backup_fault).map_err(|fault| {
        let file = CurrentCredentials::file_in(&folder);
        Fault::new(fault.kind, format!("cannot tell what has been revoked since the backup, since {file} does not open: {fault}"))
    })
}

/// A backup from before a leak holds the keys that leaked, so the cluster has to rotate them again.
async fn later_leak(context: &Context, source: &Source) -> Result<Option<String>, Fault> {
    let contents = source.whole()?;
    if contents.store.id != context.identity.id {
        let mut leaks = since_backup(context, source)
            .await?
            .map(|since| since.standing.leaks)
            .unwrap_or_default();
        return Ok(leaks.remove(contents.cluster.cluster_uid().as_str()));
    }
    let generation = stockman_store::rotation::after_latest_leak(&context.store).await?;
    if generation > contents.manager_generation {
        return Ok(Some(format!("manager-{generation}")));
    }
    let record = context.state.unscoped().deleted.get(&source.name.folder).cloned();
    Ok(record.and_then(|mut record| record.spec.annotations.remove(keys::LEAK)))
}

async fn draft_from(
    context: &Context,
    source: &Source,
    asked: &NewCluster,
) -> Result<ClusterDraft, Fault> {
    let (contents, version) = (source.whole()?, source.version()?);
    let mut snapshot = context.state.snapshot();
    if let Some(hold) = snapshot.hold() {
        return Err(Fault::invalid(hold.to_string()));
    }
    if snapshot.deleted.get(&source.name.folder).is_some_and(|record| !record.is_restorable()) {
        return Err(source.naming(Fault::invalid("it is being erased")));
    }
    let refusal = |problem: stockman_api::validation::Problem| Fault::invalid(problem.to_string());
    let mut cluster =
        backups::revival_of(&contents.cluster, version, credentials_in(contents)?.generation);
    let mode = if asked.copy.is_some() { RestoreMode::Copy } else { RestoreMode::Revival };
    match &asked.copy {
        Some(copy) => {
            cluster =
                backups::copy_of(cluster, &copy.name, copy.endpoint.clone()).map_err(refusal)?
        }
        None => {
            let leak = later_leak(context, source).await?;
            cluster.annotations_mut().extend(leak.map(|id| (keys::LEAK.to_owned(), id)));
        }
    }
    let request = Restore::new(1, asked.source.clone(), mode).request();
    cluster.annotations_mut().insert(keys::RESTORE.to_owned(), request);

    let pool = |object| if let Object::NodePool(pool) = object { Some(*pool) } else { None };
    let pools: Vec<_> = objects_for(&cluster, contents, asked.copy.is_some())?
        .into_iter()
        .filter_map(pool)
        .collect();
    if contents.catalogue["kubernetes"].get(version.to_string()).is_some() {
        snapshot.releases.push(version);
    }
    let former = asked.copy.is_none().then_some((&contents.cluster, &contents.store.id));
    let arrival = Arrival { cluster: &cluster, pools: &pools, former };
    let keeps_endpoint = backups::check_arrival(&snapshot, &arrival).map_err(refusal)?;
    match volumes::provided_to(context, &cluster).await? {
        Some(store) => source.ensure_room(&*store, &[]).await?,
        None if source.volumes().is_empty() => {}
        None => {
            return Err(Fault::invalid(format!(
                "Site {} provides no volumes, and the backup has some",
                cluster.spec.site
            )));
        }
    }
    Ok(ClusterDraft { cluster, pools, keeps_endpoint })
}

pub async fn draft(context: &Context, asked: &NewCluster) -> Result<ClusterDraft, Fault> {
    let source = source::open(context, &asked.source).await?;
    let draft = draft_from(context, &source, asked).await?;
    source.check_data(context).await?;
    Ok(draft)
}

pub async fn create(context: &std::sync::Arc<Context>, asked: &NewCluster) -> Result<(), Fault> {
    let source = source::open(context, &asked.source).await?;
    let cluster = draft_from(context, &source, asked).await?.cluster;
    source.check_data_unless_just_done(context).await?;
    context.settings.leadership.check()?;
    make_namespace(context, &cluster).await?;
    let mut known = programs::catalogue(context).map_err(Fault::transient)?;
    if let Some(lacking) =
        known.add_missing_releases(&source.whole()?.catalogue).map_err(Fault::transient)?
    {
        Catalogue::append(&context.settings.catalogue_file, &lacking).map_err(Fault::transient)?;
        catalogue::read(context);
    }
    let clusters =
        Api::<Cluster>::namespaced(context.store.clone(), &cluster.namespace().unwrap_or_default());
    let stored = clusters.create(&PostParams::default(), &cluster).await.map_err(request_fault)?;
    // The folder is still locked, so whoever waits to erase it sees that it is in use.
    context.state.wrote(stored.into());
    Ok(())
}

async fn make_namespace(context: &Context, cluster: &Cluster) -> Result<(), Fault> {
    let (namespaces, name) =
        (Api::<Namespace>::all(context.store.clone()), cluster.namespace().unwrap_or_default());
    let began = tokio::time::Instant::now();
    while let Some(found) = namespaces.get_metadata_opt(&name).await.map_err(request_fault)? {
        if found.metadata.deletion_timestamp.is_none() {
            return Ok(());
        }
        if began.elapsed() > NAMESPACE_TIMEOUT {
            return Err(Fault::transient(format!(
                "namespace {name} is still being deleted; try again once it is gone"
            )));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let mut namespace = Namespace::default();
    namespace.metadata.name = Some(name);
    // The gateways find a tenant's namespaces by these.
    let mut labels = cluster.labels().clone();
    labels.retain(|key, _| [keys::TENANT_LABEL, keys::API_LABEL].contains(&key.as_str()));
    namespace.metadata.labels = Some(labels);
    ignore_conflict(namespaces.create(&PostParams::default(), &namespace).await)
        .map_err(request_fault)
}

/// Each step leaves alone what is there already, so it is safe to repeat.
pub async fn inherit(context: &Context, namespace: &str, restore: &Restore) -> Result<(), Fault> {
    let (cluster, source) =
        (context.cluster(namespace)?, source::open(context, &restore.source()).await?);
    let (contents, uid) = (source.whole()?, cluster.cluster_uid());
    let is_copy = restore.mode == RestoreMode::Copy;
    let former = &contents.cluster;
    if !is_copy
        && (former.namespace(), former.name_any()) != (cluster.namespace(), cluster.name_any())
    {
        return Err(source.naming(Fault::invalid(
            "it is of another cluster, so only a copy can be made of it here",
        )));
    }
    let mut status = former.status.clone().unwrap_or_default();
    let version = source.version()?;
    status.foundation.iter_mut().for_each(|foundation| foundation.version = version);
    let mut keys = credentials_in(contents)?;
    if is_copy {
        (keys, status) = new_identity(&cluster, keys, status)?;
    }
    if keys.key_generation() > 1 {
        stockman_store::rotation::lock_out_earlier_releases(&context.store).await?;
    }
    credentials::store(context, namespace, uid, keys).await?;

    let images = &context.settings.images;
    for image in &contents.images {
        let draft = images.draft(uid).map_err(Fault::transient)?;
        source.data.read(image, Some(draft.path())).await.map_err(backup_fault)?;
        images.add(uid, draft).map_err(Fault::transient)?;
    }
    for (input, data) in &contents.inputs.sources {
        let kind = Objects::of(&context.store, "v1", input.parts().0);
        ignore_conflict(kind.create(&manifest_of(namespace, input, data)).await)
            .map_err(request_fault)?;
    }
    let mut objects = objects_for(&cluster, contents, is_copy)?;
    let is_from_elsewhere = contents.store.id != context.identity.id;
    if is_from_elsewhere && !is_copy {
        // With no list, nothing says that a kubeconfig has not been revoked.
        let working = since_backup(context, &source)
            .await?
            .map(|since| since.standing.ids)
            .unwrap_or_default();
        let records = contents.kubeconfigs.iter().filter(|record| working.contains(record.id()));
        objects.extend(records.map(|record| {
            stockman_api::IssuedCredential::new(record.id(), record.spec.clone()).into()
        }));
    }
    for object in objects {
        ignore_conflict(stockman_store::create(&context.store, &object).await)
            .map_err(request_fault)?;
    }
    let ancestry = (!is_copy).then(|| {
        // An earlier backup does not know of the lives that the cluster has had since.
        let record = context.state.unscoped().deleted.get(&source.name.folder).cloned();
        let uids =
            record.map_or_else(|| former.uids().cloned().collect(), |record| record.spec.uids);
        Ancestry { uids, backup_folder: (!is_from_elsewhere).then(|| source.name.folder.clone()) }
    });
    let inheritance = Inheritance { cluster: uid.clone(), status, ancestry };
    context.state.update_scope(namespace, |scope| scope.inheritance = Some(Box::new(inheritance)));
    Ok(())
}

/// A copy keeps only the keys that decrypt its Secrets. Those that sign are all new.
fn new_identity(
    copy: &Cluster,
    original: ClusterCredentials,
    former: ClusterStatus,
) -> Result<(ClusterCredentials, ClusterStatus), Fault> {
    let mut keys = ClusterCredentials::generate(&copy.name_any()).map_err(Fault::transient)?;
    let with_new_signer = |old: Keys| Ok(Keys { encryption: old.encryption, ..Keys::generate()? });
    keys.keys = original
        .keys
        .into_iter()
        .map(with_new_signer)
        .collect::<stockman_pki::Result<_>>()
        .map_err(Fault::transient)?;
    let stage = KeyStage::settled_on(keys.key_generation());
    let mut status = ClusterStatus {
        keys: (stage != KeyStage::default()).then(|| KeyRotation {
            requested: 1,
            stage,
            ..Default::default()
        }),
        authority: None,
        leak: None,
        template: None,
        load_balancers: Vec::new(),
        ..former
    };
    status.foundation.iter_mut().for_each(|foundation| foundation.endpoint = None);
    Ok((keys, status))
}

fn manifest_of(namespace: &str, input: &InputSource, data: &SourceData) -> Value {
    let (kind, name) = input.parts();
    let mut manifest = json!({ "apiVersion": "v1", "kind": kind, "metadata": { "namespace": namespace, "name": name } });
    for (key, bytes) in data {
        match (input, std::str::from_utf8(&bytes.0)) {
            (InputSource::ConfigMap(_), Ok(text)) => manifest["data"][key] = json!(text),
            (InputSource::ConfigMap(_), Err(_)) => manifest["binaryData"][key] = json!(bytes),
            (InputSource::Secret(_), _) => manifest["data"][key] = json!(bytes),
        }
    }
    manifest
}
