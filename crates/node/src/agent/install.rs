//! Gets checksummed files onto the machine.

use std::{
    collections::BTreeMap,
    fs::Permissions,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use stockman_api::agent::{self, File, INSTALL_DIR, PRELOADED_DIR};
use stockman_disk as disk;

use super::Manager;

const STALL: std::time::Duration = std::time::Duration::from_secs(30);
pub const DOWNLOADED: &str = "downloaded";

pub fn programs_dir() -> PathBuf {
    Path::new(INSTALL_DIR).join("bin")
}

pub async fn install(manager: &Manager, files: &BTreeMap<String, File>) -> Result<()> {
    for (path, file) in files {
        let source =
            obtain(manager, *file).await.with_context(|| format!("cannot install {path}"))?;
        disk::link(&source, &Path::new(INSTALL_DIR).join(path))?;
    }
    Ok(())
}

/// Where the file is, after downloading it if need be.
pub async fn obtain(manager: &Manager, file: File) -> Result<PathBuf> {
    let folder = Path::new(INSTALL_DIR).join(DOWNLOADED);
    let [own, preloaded] =
        [&folder, Path::new(PRELOADED_DIR)].map(|f| f.join(file.sha256.to_string()));
    let is_whole = |path: &&PathBuf| path.metadata().is_ok_and(|found| found.len() == file.size);
    if let Some(present) = [&own, &preloaded].into_iter().find(is_whole) {
        return Ok(present.clone());
    }
    disk::create_dir(&folder, disk::SHARED)?;
    let mut draft = disk::draft(&folder)?;
    let mut response = manager.get(&format!("{}/{}", agent::FILES, file.sha256)).await?;
    while let Some(chunk) =
        tokio::time::timeout(STALL, response.chunk()).await.context("the download stalled")??
    {
        draft.write_all(&chunk)?;
    }
    ensure!(
        disk::measure(draft.path())? == file,
        "the manager's copy fails its checksum; run `stockman artifacts fetch` to mend the cache"
    );
    draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
    disk::keep(draft, &own)?;
    Ok(own)
}
