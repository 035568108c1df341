//! `restore cluster`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Object, Restore, keys};
use stockman_server::recovery::STAGE;

use super::backup;
use crate::{
    cli::RestoreCluster,
    home::Home,
    session::Session,
    target,
    terminal::{confirm, say},
    wait,
};

pub async fn cluster(home: &Home, args: RestoreCluster) -> Result<()> {
    let session = Session::open(home).await?;
    let cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    let policy = backup::chosen_policy(&session, args.policy).await?;
    let backup = match args.backup {
        Some(named) => named,
        None => {
            let mut held = backup::held_by(&session, &policy).await?.into_iter();
            let latest = held.rfind(|name| name.folder == cluster.backup_folder());
            latest.with_context(|| format!("backuppolicy/{policy} holds no backup of {key}"))?
        }
    };
    let restore = Restore {
        number: cluster.restore_generation() + 1,
        policy,
        backup: backup.to_string(),
        done: false,
        etcd_revision: 0,
    };
    session
        .operator()
        .await?
        .post::<()>(&format!("{STAGE}/{}", target::namespace_of(&key)?), &restore)
        .await?;

    say!(
        "This destroys the control-plane machines of {key}, and all that was written after {:.0}.",
        backup.taken
    )?;
    if !args.confirm.yes {
        confirm()?;
    }
    target::merge(
        &session,
        &key,
        json!({ "metadata": { "annotations": { keys::RESTORE: restore.request() } } }),
    )
    .await?;
    // Until the manager has taken the request up, the status says nothing about it.
    let asked = Instant::now();
    while target::read(&session, &key)
        .await?
        .is_some_and(|stored| stored.annotations().contains_key(keys::RESTORE))
    {
        ensure!(
            asked.elapsed() < args.wait_limit.timeout.unsigned_abs(),
            "the restore has not begun; see `stockman why {key}`"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    wait::for_cluster(&session, key.clone(), args.wait_limit).await?;
    Ok(say!("{key} is restored from {backup}")?)
}
