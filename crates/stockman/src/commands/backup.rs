//! `backup create`, `backup list`, `backup verify` and `backup key`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{BackupName, BackupRef, DeletedCluster, StoreIdentity};
use stockman_server::{
    access::BACKUP_KEYS,
    recovery::{BACKUPS, VERIFY},
};
use stockman_store as store;

use crate::{
    backups,
    cli::{BackupCreate, BackupVerify, Data},
    errors::explain,
    session::{Location, Session},
    target,
    terminal::{print_data, say},
};

/// What the names of the chosen folders begin with.
async fn start_of_folders(session: &Session, args: &BackupCreate) -> Result<String> {
    Ok(match (&args.cluster.name, &args.cluster.namespace.name) {
        _ if args.store => StoreIdentity::BACKUP_PREFIX.to_owned(),
        (None, None) => String::new(),
        _ => target::cluster(session, &args.cluster).await?.backup_folder(),
    })
}

/// A failure is reported once all else has been done.
fn conclude(failures: Vec<String>) -> Result<()> {
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\n"))) }
}

pub async fn create(location: &Location, args: BackupCreate) -> Result<()> {
    let session = Session::open(location).await?;
    let policy = backups::chosen_policy(&session, args.policy.as_deref()).await?;
    let start = start_of_folders(&session, &args).await?;
    let taken: Vec<Result<BackupName, String>> =
        session.operator().await?.post(&format!("{BACKUPS}/{policy}"), &start).await?;
    ensure!(
        !taken.is_empty(),
        "backuppolicy/{policy} does not cover that, or it has no etcd that Stockman runs"
    );
    taken.iter().flatten().try_for_each(|name| say!("{name}"))?;
    conclude(taken.into_iter().filter_map(Result::err).collect())
}

pub async fn list(location: &Location, output: Option<Data>) -> Result<()> {
    let session = Session::open(location).await?;
    let (mut all, mut failures) = (Vec::new(), Vec::new());
    for policy in backups::policies(&session).await?.iter().map(ResourceExt::name_any) {
        match backups::held_by(&session, &policy).await {
            Ok(held) => all.extend(held.into_iter().map(|name| (policy.clone(), name))),
            Err(error) => failures.push(explain(&error)),
        }
    }
    let records = session.list::<DeletedCluster>().await?;
    let brings_back = |policy: &str, name: &BackupName| {
        let source = Some(BackupRef::new(policy, name));
        let mut restorable = records.iter().filter(|record| record.is_restorable());
        restorable.find(|record| record.spec.backup == source).map(|record| &record.spec)
    };
    if let Some(format) = output {
        let entry = |(policy, name): &(String, BackupName)| {
            let deleted = brings_back(policy, name)
                .map(|it| json!({ "name": it.name, "namespace": it.namespace, "until": it.until }));
            json!({ "policy": policy, "name": name, "taken": name.taken, "before": name.before, "deletedCluster": deleted })
        };
        print_data(&all.iter().map(entry).collect(), format)?;
    } else {
        for (policy, name) in &all {
            let deleted = brings_back(policy, name).map(|it| {
                format!(
                    "  cluster/{} is deleted, and can be restored until {}",
                    it.name, it.until.0
                )
            });
            say!("{policy}  {name}{}", deleted.unwrap_or_default())?;
        }
    }
    conclude(failures)
}

async fn to_verify(session: &Session, args: &BackupVerify) -> Result<Vec<BackupRef>> {
    let BackupCreate { cluster, policy, .. } = &args.chosen;
    if let Some(named) = &args.backup {
        return Ok(vec![backups::holding(session, policy.as_deref(), named).await?]);
    }
    if cluster.name.is_some()
        && backups::living(session, cluster).await?.is_none()
        && let Some(last) =
            backups::deleted(session, cluster).await?.pop().and_then(|it| it.spec.backup)
    {
        return Ok(vec![last]);
    }
    let policy = backups::chosen_policy(session, policy.as_deref()).await?;
    let start = start_of_folders(session, &args.chosen).await?;
    let held = backups::held_by(session, &policy).await?.into_iter();
    let chosen = held.filter(|name| name.folder.starts_with(&start));
    let latest: BTreeMap<_, _> =
        chosen.map(|name| (name.folder.clone(), BackupRef::new(&policy, &name))).collect();
    ensure!(!latest.is_empty(), "backuppolicy/{policy} holds no such backup");
    Ok(latest.into_values().collect())
}

pub async fn verify(location: &Location, args: BackupVerify) -> Result<()> {
    let session = Session::open(location).await?;
    let (operator, mut failures) = (session.operator().await?, Vec::new());
    for source in to_verify(&session, &args).await? {
        match operator.post::<usize>(VERIFY, &source).await {
            Ok(0) => say!("{} is verified: etcd starts from it", source.backup)?,
            Ok(volumes) => say!(
                "{} is verified: etcd starts from it, and its volumes are whole: {volumes}",
                source.backup
            )?,
            Err(error) => failures.push(format!("{}: {}", source.backup, explain(&error))),
        }
    }
    conclude(failures)
}

pub async fn key(location: &Location, rotate: bool) -> Result<()> {
    let session = Session::open(location).await?;
    let key = match rotate {
        true => session.operator().await?.post(BACKUP_KEYS, &()).await?,
        false => store::backup_key(&session.store).await?.text(),
    };
    Ok(say!("{}", key.0)?)
}
