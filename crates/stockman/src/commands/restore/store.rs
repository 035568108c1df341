//! `restore store`: a new home from a backup, which acts only once its plan is confirmed.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use stockman_api::{MachineId, StoreIdentity};
use stockman_artifacts::Catalogue;
use stockman_backups::{CurrentCredentials, Opened, Origin};
use stockman_planner::Takeover;
use stockman_server::recovery::{CLAIM, TAKEOVER};
use stockman_store as store;

use super::other_home::{read_key, scratch_beside};
use crate::{
    cli::RestoreStore,
    commands::up,
    home::{Home, HomeSettings},
    manager::embedded_store::{EmbeddedStore, SinceBackup},
    manifests::Manifests,
    plans, progress,
    session::Session,
    terminal::{confirm, note, say},
};

pub async fn restore(home: &Home, args: RestoreStore) -> Result<()> {
    let settings = match (home.settings()?, &args.key) {
        (None, Some(key)) => fill(home, key, &args).await?,
        (Some(settings), None) => settings,
        (Some(_), Some(_)) => bail!(
            "{} is in use; choose a new --home, or leave out -f and --key to go on there",
            home.dir().display()
        ),
        (None, None) => bail!("say where the backups are with -f, and give their key with --key"),
    };
    up::start_manager(home, &home.catalogue()?, &settings).await?;
    let session = Session::at_home(home).await?;
    let paused = store::is_paused(&session.store).await?;
    let operator = session.operator().await?;
    ensure!(
        paused || args.delete_unknown,
        "this home is acting already, so there is nothing to confirm"
    );

    let takeover: Takeover = operator.get(TAKEOVER, &()).await?;
    let fate = if args.delete_unknown { "DELETED, without a drain" } else { "left alone" };
    show("Taken over", &takeover.adopted)?;
    show("Gone since the backup, and replaced", &takeover.missing)?;
    show(&format!("Made after the backup, and {fate}"), &takeover.unknown)?;
    takeover.changes.iter().try_for_each(|change| say!("  {}", plans::line(change)))?;
    if !args.confirm.yes {
        confirm().context(
            "the store is paused; edit its objects if need be, and run `stockman restore store`",
        )?;
    }
    operator.post::<()>(TAKEOVER, &()).await?;
    if args.delete_unknown {
        operator.post::<()>(CLAIM, &()).await?;
    }
    if let Some(old) = &settings.machines {
        say!("The local machines' disks are still in {}, so keep that folder.", old.display())?;
    }
    Ok(say!("The store is restored, and its manager is acting.")?)
}

fn show(title: &str, machines: &[MachineId]) -> Result<()> {
    say!("{title}: {}", machines.len())?;
    Ok(machines.iter().try_for_each(|machine| say!("  {machine}"))?)
}

/// The backup is read and checked in full before the home is made.
async fn fill(home: &Home, key_file: &Path, args: &RestoreStore) -> Result<HomeSettings> {
    let key = read_key(key_file)?;
    let repository = Manifests::read(&args.files, args.recursion)?.repository()?;
    let name = match args.backup.clone() {
        Some(named) => named,
        None => repository
            .list(StoreIdentity::BACKUP_PREFIX)
            .await?
            .pop()
            .context("that policy holds no backup of a store")?,
    };
    let scratch = scratch_beside(home)?;
    let Opened { origin, snapshot, .. } =
        repository.open(&name, &key, scratch.path()).await.with_context(|| name.to_string())?;
    let Origin::Store { credentials, home: old } = origin else {
        bail!("{name}: it is a cluster's backup; name one under {}", StoreIdentity::BACKUP_PREFIX)
    };
    let fetched = CurrentCredentials::fetch(&repository, &name.folder, &key, scratch.path()).await;
    let since = fetched.with_context(|| {
        format!(
            "cannot tell what has been revoked since the backup; give the latest key, or remove {} \
             to bring back every credential of that time",
            CurrentCredentials::file_in(&name.folder)
        )
    })?;
    let since = since.map(|credentials| SinceBackup { credentials, key: key.text() });
    if since.is_none() {
        note!(
            "warning: nothing here says what was revoked since the backup; check `stockman access list`"
        );
    }
    let draft = HomeSettings::succeeding(old)?;
    let programs = progress::fetch(home, &home.catalogue()?, Catalogue::STORE_RELEASE).await?;
    programs.link(&home.cache, scratch.path())?;
    let filled = scratch.path().join("store");
    EmbeddedStore::restore(
        &filled,
        &draft,
        &credentials,
        since.as_ref(),
        snapshot.path(),
        &scratch.path().join("bin"),
    )
    .await?;
    say!("Restoring {name}.")?;
    home.create_with_store(draft, Some(&filled))
}
