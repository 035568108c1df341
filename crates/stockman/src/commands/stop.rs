//! `stop`: ends the manager and its store.

use std::{os::unix::fs::MetadataExt, time::Duration};

use anyhow::Result;

use crate::{home::Home, manager::embedded_store::EmbeddedStore, sudo, terminal::say};

pub async fn stop(home: &Home) -> Result<()> {
    if home.settings()?.is_none() {
        return Ok(say!("Nothing is running in {}.", home.dir().display())?);
    }
    let owner =
        home.manager().holder()?.and_then(|pid| std::fs::metadata(format!("/proc/{pid}")).ok());
    if !sudo::is_root() && owner.is_none_or(|process| process.uid() == 0) {
        return sudo::run(home, "stopping the manager", &["stop".to_owned()]);
    }
    halt(home).await?;
    Ok(say!("The manager is stopped. Clusters keep running, and `stockman up` starts it again.")?)
}

pub async fn halt(home: &Home) -> Result<()> {
    home.manager().stop(Duration::from_secs(20)).await?;
    // A manager that was killed has left its store running.
    EmbeddedStore::new(home).stop().await
}
