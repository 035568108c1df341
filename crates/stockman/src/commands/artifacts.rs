//! `artifacts fetch`, `artifacts add` and `artifacts import`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use stockman_api::Version;
use stockman_artifacts::{Cache, Catalogue, Error, published_release};

use crate::{
    home::Home,
    progress,
    terminal::{note, say},
};

/// With no `versions`, it fetches every release that it can reach.
pub async fn fetch(home: &Home, versions: &[String]) -> Result<()> {
    let catalogue = home.catalogue()?;
    let all = catalogue.releases();
    let named = versions.iter().map(|wanted| {
        Version::resolve(wanted, &all).with_context(|| {
            format!("the catalogue has no {wanted:?}; add it with `stockman artifacts add`")
        })
    });
    let named = named.collect::<Result<Vec<_>>>()?;
    let damaged = home.cache.discard_damaged()?;
    if damaged > 0 {
        note!("{damaged} cached files failed their checksum, and are fetched again.");
    }
    let mut has_any = false;
    for &release in if named.is_empty() { &all } else { &named } {
        match progress::fetch(home, &catalogue, release).await {
            Err(error)
                if named.is_empty()
                    && matches!(error.downcast_ref(), Some(Error::Download { .. })) =>
            {
                note!("Kubernetes {release} is skipped: {error}");
            }
            fetched => {
                fetched?;
                has_any = true;
                say!("Kubernetes {release} is in {}.", home.cache.root().display())?;
            }
        }
    }
    ensure!(has_any, "no release could be fetched; check the network, or import an offline bundle");
    Ok(())
}

/// The catalogue gets the release only once its programs have arrived whole.
pub async fn add(home: &Home, wanted: &str, mirror: &Url) -> Result<()> {
    let mut catalogue = home.catalogue()?;
    let (release, entry) = published_release(mirror, wanted).await?;
    if catalogue.releases().contains(&release) {
        return Ok(say!("The catalogue has Kubernetes {release} already.")?);
    }
    let file = home.catalogue_file();
    catalogue.add(&file, entry.as_bytes())?;
    progress::fetch(home, &catalogue, release).await?;
    stockman_disk::create_dir(home.dir(), stockman_disk::PRIVATE)?;
    Catalogue::append(&file, &entry)?;
    Ok(say!("Kubernetes {release} is now in {}, and is fetched.", file.display())?)
}

pub fn import(home: &Home, folder: PathBuf) -> Result<()> {
    let mut display = progress::Progress::new();
    home.cache.import(&Cache::new(folder), |done, all| {
        display.show("importing", &format!("package {} of {all}", done + 1));
    })?;
    drop(display);
    Ok(say!("The programs are in {}.", home.cache.root().display())?)
}
