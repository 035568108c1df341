//! Lets this home, which may be new, restore a cluster that another home has backed up.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use stockman_api::{BackupName, BackupRef, Kind};
use stockman_backups::{ClusterContents, ClusterData, Key, Origin, Repository};
use stockman_disk as disk;

use crate::{
    backups,
    cli::{NewHome, RestoreCluster},
    commands::up,
    home::{Home, HomeSettings},
    manifests::{Known, Manifests},
    session::Session,
    terminal::note,
};

pub fn read_key(file: &Path) -> Result<Key> {
    let mut text = String::new();
    let read = fs_err::File::open(file)?.take(1 << 16).read_to_string(&mut text);
    let key = read.map_err(Into::into).and_then(|_| Key::parse(&text));
    key.with_context(|| file.display().to_string())
}

/// It is on the disk that the home is on, or will be.
pub fn scratch_beside(home: &Home) -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(
        home.dir().ancestors().find(|folder| folder.exists()).unwrap_or(home.dir()),
    )?)
}

/// The backup is read and checked in full before the home is made or changed.
pub async fn adopt(
    home: &Home,
    key_file: &Path,
    args: &RestoreCluster,
) -> Result<(Session, BackupRef)> {
    let (key, mut manifests) = (read_key(key_file)?, Manifests::read(&args.files, args.recursion)?);
    let repository = manifests.repository()?;
    let (name, contents) = find(home, &repository, &key, args).await?;
    let policy = manifests.keys().into_iter().find(|key| key.kind == Kind::BackupPolicy);
    let source = BackupRef::new(&policy.context("give -f a BackupPolicy")?.name, &name);
    let data = ClusterData { repository, folder: name.folder.clone(), key: key.clone() };
    for file in contents.files() {
        data.read(file, None).await.with_context(|| name.to_string())?;
    }
    let volumes: u64 = contents.volumes.iter().map(|volume| volume.data.bytes).sum();
    let existing = home.settings()?;
    let is_new = existing.is_none();
    ensure!(
        !is_new || disk::free_bytes(home.dir())? > volumes,
        "the disk of {} has no room for the backup's {} MiB of volumes; choose another --home",
        home.dir().display(),
        volumes >> 20
    );
    let settings = match existing {
        Some(settings) => settings,
        None => new_home(home, &contents).await?,
    };
    up::start_manager(home, &home.catalogue()?, &settings).await?;
    let session = Session::at_home(home).await?;

    let namespace = args.copy.clone().or(contents.cluster.namespace());
    let clusters = session.list::<stockman_api::Cluster>().await?;
    if let Some(resident) = clusters.iter().find(|cluster| cluster.namespace() == namespace) {
        let restore = resident.requested_restore().or(resident.restore().cloned());
        ensure!(
            restore.is_some_and(|restore| restore.source() == source),
            "cluster/{} exists in this home; restore a copy with `--as NEW`",
            resident.name_any()
        );
    }
    let mut known = Known::read(&session).await?;
    manifests.place(None, &mut known)?;
    manifests.check(&known)?;
    stockman_store::rotation::add_backup_key(&session.store, &key, is_new).await?;
    manifests.send(&session.store).await?;
    note!("This home now backs up under backuppolicy/{} too.", source.policy);
    if !is_new {
        note!("Its backups need its own key, so save the output of `stockman backup key` again.");
    }
    super::progress::until_policy_is_known(&session, &source.policy).await?;
    Ok((session, source))
}

async fn find(
    home: &Home,
    repository: &Repository,
    key: &Key,
    args: &RestoreCluster,
) -> Result<(BackupName, ClusterContents)> {
    let meant = backups::cluster_name(&args.cluster);
    let candidates = match &args.backup {
        Some(named) => vec![((), named.clone())],
        None => backups::candidates(
            &args.cluster,
            repository.list("").await?.into_iter().map(|name| ((), name)).collect(),
        ),
    };
    ensure!(
        meant.is_some() || candidates.len() <= 1,
        "name a cluster; that policy holds the folders {}",
        Vec::from_iter(candidates.iter().map(|(_, name)| name.folder.clone())).join(", ")
    );
    let scratch = scratch_beside(home)?;
    let mut first_failure = None;
    for ((), backup) in candidates {
        let opened = match repository.open(&backup, key, scratch.path()).await {
            Ok(opened) => opened,
            // Another store may use the same destination.
            Err(error @ stockman_backups::Error::WrongKey) => {
                first_failure.get_or_insert(anyhow::Error::new(error).context(backup.to_string()));
                continue;
            }
            Err(error) => return Err(error).context(backup.to_string()),
        };
        match (opened.origin, opened.contents) {
            (Origin::Cluster { name, .. }, _) if meant.is_some_and(|meant| meant != name) => {}
            (Origin::Cluster { .. }, Some(contents)) => return Ok((backup, contents)),
            (Origin::Cluster { .. }, None) => {
                bail!("{backup}: it holds only etcd's data; use `restore store` first")
            }
            (Origin::Store { .. }, _) => {
                bail!("{backup}: it is a backup of the store; use `restore store`")
            }
        }
    }
    Err(first_failure
        .unwrap_or_else(|| anyhow::anyhow!("that policy holds no backup of such a cluster")))
}

/// With the old home's network, a cluster on `local` gets its endpoint back.
async fn new_home(home: &Home, contents: &ClusterContents) -> Result<HomeSettings> {
    let on = |network| NewHome { port: None, network };
    let networks = &contents.cluster.spec.network;
    let in_use: Vec<_> =
        networks.pods.iter().chain(&networks.services).filter_map(|range| range.ipv4()).collect();
    let settings = match HomeSettings::draft(&on(Some(contents.network)), None, &in_use).await {
        Ok(settings) => settings,
        Err(_) => HomeSettings::draft(&on(None), None, &in_use).await?,
    };
    let has_own_tools =
        contents.catalogue["tools"].as_object().is_some_and(|tools| !tools.is_empty());
    if has_own_tools && !home.catalogue_file().exists() {
        disk::create_dir(home.dir(), disk::PRIVATE)?;
        disk::write(&home.catalogue_file(), serde_saphyr::to_string(&contents.catalogue)?)?;
    }
    Ok(settings)
}
