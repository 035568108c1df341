//! `backup create`, `backup list` and `backup key`.

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{BackupPolicy, Kind, StoreIdentity};
use stockman_backups::BackupName;
use stockman_server::{access::BACKUP_KEYS, recovery::BACKUPS};
use stockman_store as store;

use crate::{
    cli::{BackupCreate, Data},
    home::Home,
    session::Session,
    target,
    terminal::{print_data, say},
};

async fn policies(session: &Session) -> Result<Vec<String>> {
    let names: Vec<String> =
        session.list::<BackupPolicy>().await?.iter().map(ResourceExt::name_any).collect();
    ensure!(!names.is_empty(), "there is no BackupPolicy; apply one like examples/backups.yaml");
    Ok(names)
}

pub async fn chosen_policy(session: &Session, asked: Option<String>) -> Result<String> {
    match (asked, &policies(session).await?[..]) {
        (Some(name), _) => Ok(target::find(session, Kind::BackupPolicy, &name, None).await?.name),
        (None, [only]) => Ok(only.clone()),
        (None, several) => bail!("pick a policy with --policy: {}", several.join(", ")),
    }
}

/// Oldest first.
pub async fn held_by(session: &Session, policy: &str) -> Result<Vec<BackupName>> {
    let listed = session.operator().await?.get(&format!("{BACKUPS}/{policy}"), &()).await;
    listed.with_context(|| format!("backuppolicy/{policy}"))
}

pub async fn create(home: &Home, args: BackupCreate) -> Result<()> {
    let session = Session::open(home).await?;
    let policy = chosen_policy(&session, args.policy).await?;
    let start = match (&args.cluster.name, &args.cluster.namespace.name) {
        _ if args.store => StoreIdentity::BACKUP_PREFIX.to_owned(),
        (None, None) => String::new(),
        _ => target::cluster(&session, &args.cluster).await?.backup_folder(),
    };
    let taken: Vec<BackupName> =
        session.operator().await?.post(&format!("{BACKUPS}/{policy}"), &start).await?;
    ensure!(
        !taken.is_empty(),
        "backuppolicy/{policy} does not cover that, or it has no etcd that Stockman runs"
    );
    Ok(taken.iter().try_for_each(|name| say!("{name}"))?)
}

pub async fn list(home: &Home, output: Option<Data>) -> Result<()> {
    let session = Session::open(home).await?;
    let mut all = Vec::new();
    for policy in policies(&session).await? {
        all.extend(
            held_by(&session, &policy).await?.into_iter().map(|name| (policy.clone(), name)),
        );
    }
    let entry = |(policy, name): &(String, BackupName)| json!({ "policy": policy, "name": name, "taken": name.taken });
    match output {
        Some(format) => print_data(&all.iter().map(entry).collect(), format),
        None => Ok(all.iter().try_for_each(|(policy, name)| say!("{policy}  {name}"))?),
    }
}

pub async fn key(home: &Home, rotate: bool) -> Result<()> {
    let session = Session::open(home).await?;
    let key = match rotate {
        true => session.operator().await?.post(BACKUP_KEYS, &()).await?,
        false => store::backup_key(&session.store).await?.text(),
    };
    Ok(say!("{}", key.0)?)
}
