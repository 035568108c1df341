//! `delete`.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::json;
use stockman_api::{Cluster, DeletedCluster, DeletionMode, Kind, Object, ObjectKey, keys};
use stockman_store::{ignore_conflict, ignore_not_found, store_api};

use crate::{
    backups,
    cli::{Delete, Namespace, OneCluster},
    session::{Location, Session},
    target,
    terminal::{confirm, is_interactive, note, say},
    wait::{self, Goal},
};

pub const LAST_BACKUP: &str =
    "A last backup is kept for 7 days, with the volumes that Stockman provides.";
const WAYS_ON: &str = "to go on without it, add --use-latest-backup or --purge";

pub async fn delete(location: &Location, args: Delete) -> Result<()> {
    let session = Session::open(location).await?;
    if args.purge && purge_if_deleted(&session, &args).await? {
        return Ok(());
    }
    let mut keys = target::named(&session, &args.selection).await?;
    // Clusters first, so that their pools are not drained for nothing.
    keys.sort_by_key(|key| key.kind != Kind::Cluster);
    let clusters: Vec<&ObjectKey> = keys.iter().filter(|key| key.kind == Kind::Cluster).collect();
    let records: Vec<&ObjectKey> =
        keys.iter().filter(|key| key.kind == Kind::DeletedCluster).collect();
    let mode = match (args.purge, args.use_latest_backup) {
        (true, _) => Some(DeletionMode::Purge),
        (_, true) => Some(DeletionMode::LatestBackup),
        _ => None,
    };
    ensure!(
        mode.is_none() || !clusters.is_empty() || args.purge && !records.is_empty(),
        "--purge and --use-latest-backup are for clusters; leave the flag out"
    );
    let going = ensure_deletable(&session, &keys).await?;
    let names: Vec<String> = clusters.iter().chain(&records).map(ToString::to_string).collect();
    if !names.is_empty() && !args.confirm.yes && is_interactive() {
        let what_stays = match mode {
            Some(DeletionMode::Purge) => "Every backup is erased, so this cannot be undone.",
            _ if clusters.is_empty() => "The home's own backups of it are erased.",
            Some(_) => "What was written after the latest backup is lost.",
            None => LAST_BACKUP,
        };
        note!("This destroys {}, with all machines and data. {what_stays}", names.join(" and "));
        confirm()?;
    }
    if let Some(mode) = mode {
        set_mode(&session, &going, mode).await?;
    }
    for record in records.iter().filter(|_| args.purge) {
        target::merge(&session, record, json!({ "spec": { "purge": true } })).await?;
    }
    request(&session, &keys).await?;
    if args.wait {
        let gone = wait::until(&session, Goal::Gone, &keys, args.wait_limit).await;
        gone.map_err(|error| match error.to_string().contains("last backup cannot be taken") {
            true => anyhow::anyhow!("{error}; {WAYS_ON}"),
            false => error,
        })?;
        follow_records(&session, &going, &args).await?;
    }
    Ok(keys.iter().try_for_each(|key| say!("{key} deleted"))?)
}

/// Returns the Clusters among them.
pub async fn ensure_deletable(session: &Session, keys: &[ObjectKey]) -> Result<Vec<Cluster>> {
    let clusters: Vec<&ObjectKey> = keys.iter().filter(|key| key.kind == Kind::Cluster).collect();
    for key in keys.iter().filter(|key| clusters.iter().all(|cluster| cluster.scope != key.scope)) {
        refuse_if_it_would_hang(session, key, &clusters).await?;
        refuse_if_a_template_needs_it(session, key, &clusters).await?;
    }
    let mut going = session.list::<Cluster>().await?;
    going.retain(|cluster| clusters.contains(&&Object::from(cluster.clone()).key()));
    ensure_unprotected(&going)?;
    Ok(going)
}

/// The store refuses too, but only once the objects before it in the command have gone.
pub fn ensure_unprotected(clusters: &[Cluster]) -> Result<()> {
    for cluster in clusters.iter().filter(|cluster| cluster.metadata.deletion_timestamp.is_none()) {
        ensure!(
            !cluster.spec.deletion_protection,
            "cluster/{} has spec.deletionProtection; set that to false first",
            cluster.name_any()
        );
    }
    Ok(())
}

pub async fn set_mode(session: &Session, clusters: &[Cluster], mode: DeletionMode) -> Result<()> {
    for cluster in clusters {
        let api = Api::<Cluster>::namespaced(
            session.store.clone(),
            &cluster.namespace().unwrap_or_default(),
        );
        let patch = json!({ "metadata": { "uid": cluster.uid(), "annotations": { keys::DELETION: mode } } });
        ignore_not_found(
            api.patch(&cluster.name_any(), &Default::default(), &kube::api::Patch::Merge(patch))
                .await,
        )?;
    }
    Ok(())
}

/// Waits for a purge to end, or says how each cluster can be brought back.
async fn follow_records(session: &Session, gone: &[Cluster], args: &Delete) -> Result<()> {
    let mut records = session.list::<DeletedCluster>().await?;
    records.retain(|record| gone.iter().any(|cluster| record.folder() == cluster.backup_folder()));
    if args.purge {
        return purge(session, records, args).await;
    }
    for record in records.iter().filter(|record| record.is_restorable()) {
        note!(
            "`stockman restore cluster {}` brings it back, until {}.",
            record.spec.name,
            record.spec.until.0
        );
    }
    Ok(())
}

async fn purge(session: &Session, records: Vec<DeletedCluster>, args: &Delete) -> Result<()> {
    let api = Api::<DeletedCluster>::all(session.store.clone());
    let patch = kube::api::Patch::Merge(json!({ "spec": { "purge": true } }));
    for record in &records {
        ignore_not_found(api.patch(record.folder(), &Default::default(), &patch).await)?;
    }
    let keys: Vec<ObjectKey> =
        records.into_iter().map(|record| Object::from(record).key()).collect();
    if args.wait {
        wait::until(session, Goal::Gone, &keys, args.wait_limit).await?;
    }
    Ok(())
}

/// Returns false unless the command names one cluster, of which only backups are left.
async fn purge_if_deleted(session: &Session, args: &Delete) -> Result<bool> {
    let name = match &args.selection.words[..] {
        [both] => both.split_once('/'),
        [kind, name] if !kind.contains('/') => Some((kind.as_str(), name.as_str())),
        _ => None,
    };
    let Some((_, name)) =
        name.filter(|(kind, _)| target::kind(kind).is_ok_and(|kind| kind == Kind::Cluster))
    else {
        return Ok(false);
    };
    let namespace = Namespace { name: args.selection.namespace.name.clone() };
    let asked = OneCluster { name: Some(name.to_owned()), namespace };
    if backups::living(session, &asked).await?.is_some() {
        return Ok(false);
    }
    let mut records = backups::deleted(session, &asked).await?;
    let mut new = Vec::new();
    for (_, backup) in backups::unrecorded(session, &asked, None).await? {
        if records.iter().all(|record| record.folder() != backup.folder) {
            let mut cluster = Cluster::new(name, Default::default());
            cluster.metadata.namespace = Some(backup.namespace().to_owned());
            let mut record = DeletedCluster::of(&cluster, &backup.folder, Time(Timestamp::now()));
            record.spec.purge = true;
            new.push(record);
        }
    }
    let mut namespaces: Vec<&str> =
        records.iter().chain(&new).map(|record| &*record.spec.namespace).collect();
    namespaces.sort();
    namespaces.dedup();
    if namespaces.is_empty() {
        return Ok(false);
    }
    ensure!(
        namespaces.len() == 1,
        "several deleted clusters had that name; pick one with -n: {}",
        namespaces.join(", ")
    );
    if !args.confirm.yes && is_interactive() {
        note!(
            "This erases every backup of the deleted cluster/{name}, so it cannot be brought back."
        );
        confirm()?;
    }
    for record in new {
        let created = stockman_store::create(&session.store, &record.clone().into()).await;
        ignore_conflict(created).with_context(|| record.folder().to_owned())?;
        records.push(record);
    }
    purge(session, records, args).await?;
    say!("cluster/{name} purged")?;
    Ok(true)
}

/// The manager would hold these back for good, and a deletion cannot be taken back.
async fn refuse_if_it_would_hang(
    session: &Session,
    key: &ObjectKey,
    going: &[&ObjectKey],
) -> Result<()> {
    if key.kind != Kind::Site {
        return Ok(());
    }
    for cluster in session.list::<Cluster>().await? {
        if cluster.uses_site(&key.name) {
            let user = Object::from(cluster).key();
            ensure!(going.contains(&&user), "{key} is in use by {user}; delete that first");
        }
    }
    Ok(())
}

pub async fn request(session: &Session, keys: &[ObjectKey]) -> Result<()> {
    for key in keys {
        if key.kind == Kind::ClusterTemplate {
            await_unused(session, key).await?;
        }
        let api = store_api(&session.store, key.kind, key.scope.namespace());
        ignore_not_found(api.delete(&key.name, &DeleteParams::background()).await)?;
    }
    Ok(())
}

/// `going` are the Clusters that are deleted in the same command.
async fn refuse_if_a_template_needs_it(
    session: &Session,
    key: &ObjectKey,
    going: &[&ObjectKey],
) -> Result<()> {
    if key.kind == Kind::NodePool
        && let Some(pool) = target::read(session, key).await?
        && let Some(template) = pool.labels().get(keys::TEMPLATE_LABEL)
    {
        bail!(
            "clustertemplate/{template} would make {key} again; take it out of that, or scale it to 0"
        );
    }
    if key.kind == Kind::ClusterTemplate {
        let mut users = session.list::<Cluster>().await?;
        users.retain(|cluster| {
            cluster.spec.template.as_ref() == Some(&key.name)
                && cluster.metadata.deletion_timestamp.is_none()
                && !going.contains(&&Object::from(cluster.clone()).key())
        });
        let names: Vec<String> = users.iter().take(10).map(Cluster::title).collect();
        ensure!(
            users.is_empty(),
            "{key} is in use by {}; delete those, or give them another spec.template",
            names.join(", ")
        );
    }
    Ok(())
}

/// The store goes by the template's status, which lags a moment behind its last cluster's deletion.
pub async fn await_unused(session: &Session, template: &ObjectKey) -> Result<()> {
    for _ in 0..100 {
        let stored = target::read(session, template).await?;
        if stored.is_none_or(|stored| stored.data["status"]["clusters"].as_u64().unwrap_or(0) == 0)
        {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    Ok(())
}
