//! Which programs the embedded store runs: the catalogue's, or else the last with which it started.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use stockman_agent::components::control_plane::{API_SERVER, CONTROLLER_MANAGER, ETCD, Ports};
use stockman_api::{Rejection, text};
use stockman_artifacts::{Catalogue, Files};
use stockman_disk as disk;

use super::embedded_store::EmbeddedStore;
use crate::{home::Home, progress};

pub struct StoreRevision {
    /// What is linked in the home's `programs`.
    pub programs: Files,
    pub rejection: Option<Rejection>,
}

/// The store's processes. Tests put simulated ones behind this.
pub trait StoreProcesses {
    async fn start(&mut self, ports: Ports) -> Result<()>;
    async fn stop(&mut self) -> Result<()>;
    /// Checks that a program can run, for one that is started only once the store is in use.
    async fn try_program(&self, program: &Path) -> Result<()>;
}

impl StoreProcesses for EmbeddedStore {
    async fn start(&mut self, ports: Ports) -> Result<()> {
        EmbeddedStore::start(self, ports).await
    }

    async fn stop(&mut self) -> Result<()> {
        EmbeddedStore::stop(self).await
    }

    async fn try_program(&self, program: &Path) -> Result<()> {
        let output = tokio::process::Command::new(program).arg("--version").output().await?;
        let name = program.file_name().unwrap_or_default().display();
        let said = [output.stdout, output.stderr].concat();
        ensure!(
            output.status.success(),
            "{name} exited: {}",
            String::from_utf8_lossy(&said).trim()
        );
        Ok(())
    }
}

fn record(home: &Home) -> PathBuf {
    home.path("store/programs.json")
}

/// Where `status` reads why the store does not run the catalogue's programs.
pub fn rejection_file(home: &Home) -> PathBuf {
    home.path("store/rejected.json")
}

/// Links the catalogue's programs, and starts the store with them if `ports` says that there is one.
pub async fn start(
    home: &Home,
    store: &mut impl StoreProcesses,
    ports: Option<Ports>,
) -> Result<StoreRevision> {
    let last = last_good(home, ports.is_some())?;
    let wanted = match fetch(home).await {
        // Running clusters need a manager more than they need new programs.
        Err(error) if !last.is_empty() => {
            tracing::warn!("keeping the programs that this home has: {error:#}");
            last.clone()
        }
        wanted => wanted?,
    };
    match ports {
        Some(ports) => start_or_roll_back(home, store, ports, &last, wanted).await,
        None => {
            home.held.link(&wanted, &home.path("programs"))?;
            Ok(StoreRevision { programs: wanted, rejection: None })
        }
    }
}

/// Starts the store with the `wanted` programs. If they are new and fail, it goes back to `last`.
pub async fn start_or_roll_back(
    home: &Home,
    store: &mut impl StoreProcesses,
    ports: Ports,
    last: &Files,
    wanted: Files,
) -> Result<StoreRevision> {
    let links = home.path("programs");
    home.held.link(&wanted, &links)?;

    let paths = [ETCD, API_SERVER, CONTROLLER_MANAGER].map(|name| format!("bin/{name}"));
    let changed =
        paths.iter().filter(|path| !last.is_empty() && last.get(*path) != wanted.get(*path));
    let new: Vec<_> = changed.filter_map(|path| Some(wanted.get(path)?.sha256)).collect();
    let trial = async {
        if !new.is_empty() {
            // What a killed manager left would answer for them.
            store.stop().await?;
            store.try_program(&home.programs().join(CONTROLLER_MANAGER)).await?;
        }
        store.start(ports).await
    };
    let error = match trial.await {
        Ok(()) => {
            disk::write_json(&record(home), &wanted)?;
            disk::remove(&rejection_file(home))?;
            return Ok(StoreRevision { programs: wanted, rejection: None });
        }
        Err(error) if new.is_empty() => return Err(error),
        Err(error) => format!("{error:#}"),
    };
    tracing::warn!("going back to the programs that the store ran before: {error}");
    store.stop().await?;
    let earlier = paths.iter().filter_map(|path| Some((path.clone(), *last.get(path)?)));
    let programs: Files = wanted.into_iter().chain(earlier).collect();
    home.held.link(&programs, &links)?;
    store.start(ports).await?;
    let rejection =
        Rejection { by: "the store".to_owned(), programs: new, cause: text::bounded(error) };
    disk::write_json(&rejection_file(home), &rejection)?;
    Ok(StoreRevision { programs, rejection: Some(rejection) })
}

async fn fetch(home: &Home) -> Result<Files> {
    let programs = progress::fetch(home, &home.catalogue()?, Catalogue::STORE_RELEASE).await?;
    home.held.hold(&home.cache, &programs)?;
    Ok(programs.files().clone())
}

/// A home with no record says by its links what it ran. Those are recorded before they are changed.
fn last_good(home: &Home, is_embedded: bool) -> Result<Files> {
    if let Some(recorded) = disk::read_json(&record(home))? {
        return Ok(recorded);
    }
    let links = home.path("programs");
    let linked = disk::linked_programs(&links)?;
    for (path, file) in &linked {
        home.held.hold_as(&fs_err::canonicalize(links.join(path))?, file.sha256)?;
    }
    if is_embedded && home.path("store/etcd").exists() {
        disk::write_json(&record(home), &linked)?;
    }
    Ok(linked)
}
