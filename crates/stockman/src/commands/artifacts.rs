//! `artifacts fetch` and `artifacts import`.

use std::path::PathBuf;

use anyhow::Result;
use stockman_artifacts::Cache;

use crate::{
    home::Home,
    progress,
    terminal::{note, say},
};

pub async fn fetch(home: &Home) -> Result<()> {
    let catalogue = home.catalogue()?;
    let damaged = home.cache.discard_damaged()?;
    if damaged > 0 {
        note!("{damaged} cached files failed their checksum, and are fetched again.");
    }
    for release in catalogue.releases() {
        progress::fetch(home, &catalogue, release).await?;
        say!("Kubernetes {release} is in {}.", home.cache.root().display())?;
    }
    Ok(())
}

pub fn import(home: &Home, folder: PathBuf) -> Result<()> {
    let mut display = progress::Progress::new();
    home.cache.import(&Cache::new(folder), |done, all| {
        display.show("importing", &format!("package {} of {all}", done + 1));
    })?;
    drop(display);
    Ok(say!("The programs are in {}.", home.cache.root().display())?)
}
