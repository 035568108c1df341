//! Finds the policy and the backup that a command means.

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use stockman_api::{
    BackupName, BackupPolicy, BackupRef, Cluster, DeletedCluster, Kind, StoreIdentity,
};
use stockman_server::recovery::{BACKUP_OWNER, BACKUPS};

use crate::{cli::OneCluster, errors::explain, session::Session, target, terminal::note};

/// The user's own come first.
pub async fn policies(session: &Session) -> Result<Vec<BackupPolicy>> {
    let mut policies = session.list::<BackupPolicy>().await?;
    ensure!(!policies.is_empty(), "there is no BackupPolicy; apply one like examples/backups.yaml");
    policies.sort_by_key(BackupPolicy::is_homes);
    Ok(policies)
}

/// With none named, it is the user's own if they have one, and otherwise the home's.
pub async fn chosen_policy(session: &Session, asked: Option<&str>) -> Result<String> {
    if let Some(name) = asked {
        return Ok(target::find(session, Kind::BackupPolicy, name, None).await?.name);
    }
    let all = policies(session).await?;
    let names: Vec<String> = all.iter().map(ResourceExt::name_any).collect();
    if all.iter().filter(|policy| !policy.is_homes()).count() > 1 {
        bail!("pick a policy with --policy: {}", names.join(", "));
    }
    Ok(names[0].clone())
}

/// Oldest first.
pub async fn held_by(session: &Session, policy: &str) -> Result<Vec<BackupName>> {
    let listed = session.operator().await?.get(&format!("{BACKUPS}/{policy}"), &()).await;
    listed.with_context(|| format!("backuppolicy/{policy}"))
}

/// The backups of that policy, or of all. One of several that cannot be read is named in a warning.
pub async fn all(session: &Session, policy: Option<&str>) -> Result<Vec<(String, BackupName)>> {
    let names = match policy {
        Some(_) => vec![chosen_policy(session, policy).await?],
        None => policies(session).await?.iter().map(ResourceExt::name_any).collect(),
    };
    let mut all = Vec::new();
    for name in &names {
        match held_by(session, name).await {
            Ok(held) => all.extend(held.into_iter().map(|backup| (name.clone(), backup))),
            Err(error) if names.len() == 1 => return Err(error),
            Err(error) => note!("warning: {}", explain(&error)),
        }
    }
    Ok(all)
}

pub async fn holding(
    session: &Session,
    policy: Option<&str>,
    backup: &BackupName,
) -> Result<BackupRef> {
    let found = all(session, policy).await?.into_iter().find(|(_, held)| held == backup);
    let (policy, _) = found
        .with_context(|| format!("there is no backup {backup}; see `stockman backup list`"))?;
    Ok(BackupRef::new(&policy, backup))
}

/// The name that was asked for, without the kind that may stand before it.
pub fn cluster_name(asked: &OneCluster) -> Option<&str> {
    asked.name.as_deref().map(|name| name.strip_prefix("cluster/").unwrap_or(name))
}

fn is_meant(asked: &OneCluster, name: &str, namespace: &str) -> bool {
    cluster_name(asked).is_none_or(|meant| meant == name)
        && asked.namespace.name.as_deref().is_none_or(|meant| meant == namespace)
}

/// Like [`target::cluster`], except that it is no error if there is none.
pub async fn living(session: &Session, asked: &OneCluster) -> Result<Option<Cluster>> {
    let clusters = session.list::<Cluster>().await?;
    let matches = |cluster: &Cluster| {
        is_meant(asked, &cluster.name_any(), &cluster.namespace().unwrap_or_default())
    };
    if !clusters.iter().any(matches) {
        return Ok(None);
    }
    target::cluster(session, asked).await.map(Some)
}

/// The deleted clusters of that name, with the latest last.
pub async fn deleted(session: &Session, asked: &OneCluster) -> Result<Vec<DeletedCluster>> {
    let mut records = session.list::<DeletedCluster>().await?;
    records.retain(|record| is_meant(asked, &record.spec.name, &record.spec.namespace));
    records.sort_by_key(|record| record.spec.until.0);
    let mut distinct: Vec<_> =
        records.iter().map(|it| format!("{} -n {}", it.spec.name, it.spec.namespace)).collect();
    distinct.sort();
    distinct.dedup();
    ensure!(distinct.len() <= 1, "name one of the deleted clusters: {}", distinct.join(", "));
    Ok(records)
}

/// The newest backup of each folder that may be of the cluster that was asked for, newest first.
/// A folder's name tells only its namespace, which is usually its cluster's name.
pub fn candidates<P>(asked: &OneCluster, mut all: Vec<(P, BackupName)>) -> Vec<(P, BackupName)> {
    all.retain(|(_, backup)| {
        backup.namespace() != StoreIdentity::BACKUP_PREFIX
            && asked.namespace.name.as_deref().is_none_or(|meant| meant == backup.namespace())
    });
    all.sort_by(|(_, one), (_, other)| other.cmp(one));
    let mut seen = std::collections::BTreeSet::new();
    all.retain(|(_, backup)| seen.insert(backup.folder.clone()));
    if all.iter().any(|(_, backup)| Some(backup.namespace()) == cluster_name(asked)) {
        all.retain(|(_, backup)| Some(backup.namespace()) == cluster_name(asked));
    }
    all
}

/// The newest backup of each cluster of that name that is gone, and that the store has no record of.
pub async fn unrecorded(
    session: &Session,
    asked: &OneCluster,
    policy: Option<&str>,
) -> Result<Vec<(BackupRef, BackupName)>> {
    let Some(name) = cluster_name(asked) else { return Ok(Vec::new()) };
    let living: Vec<String> =
        session.list::<Cluster>().await?.iter().map(Cluster::backup_folder).collect();
    let mut held = all(session, policy).await?;
    held.retain(|(_, backup)| !living.contains(&backup.folder));
    let (operator, mut found) = (session.operator().await?, Vec::new());
    for (policy, backup) in candidates(asked, held) {
        let source = BackupRef::new(&policy, &backup);
        match operator.post::<Option<String>>(BACKUP_OWNER, &source).await {
            Ok(owner) if owner.as_deref() == Some(name) => found.push((source, backup)),
            Ok(_) => {}
            Err(error) => note!("warning: {}", explain(&error)),
        }
    }
    Ok(found)
}
