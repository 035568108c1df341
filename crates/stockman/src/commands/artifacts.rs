//! `artifacts fetch`.

use anyhow::Result;

use crate::{home::Home, progress, say};

pub async fn fetch(home: &Home) -> Result<()> {
    let catalogue = home.catalogue()?;
    let damaged = home.cache.discard_damaged()?;
    if damaged > 0 {
        eprintln!("{damaged} cached files failed their checksum, and are fetched again.");
    }
    for release in catalogue.releases() {
        progress::fetch(home, &catalogue, release).await?;
        say!("Kubernetes {release} is in {}.", home.cache.root().display())?;
    }
    Ok(())
}
