//! Gets checksummed files onto the machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Permissions,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use stockman_api::{
    Digest,
    agent::{self, File, INSTALL_DIR, PRELOADED_DIR},
};
use stockman_disk as disk;

use super::{Manager, state_file};

const STALL: std::time::Duration = std::time::Duration::from_secs(30);
const DOWNLOADED: &str = "downloaded";

/// By their paths under the install folder.
pub type Files = BTreeMap<String, File>;

pub fn programs_dir() -> PathBuf {
    Path::new(INSTALL_DIR).join("bin")
}

/// What the machine has installed. It is all that is known of a Machine that has no pin.
pub fn installed() -> std::io::Result<Files> {
    disk::linked_programs(Path::new(INSTALL_DIR))
}

/// All are at hand before any is put in place, so a download that fails changes nothing.
pub async fn install(manager: &Manager, files: &Files) -> Result<()> {
    let mut links = Vec::new();
    for (path, file) in files {
        let source =
            obtain(manager, *file).await.with_context(|| format!("cannot install {path}"))?;
        links.push((source, Path::new(INSTALL_DIR).join(path)));
    }
    Ok(links.iter().try_for_each(|(source, link)| disk::link(source, link))?)
}

/// False once the folder that a program came from has been emptied.
pub fn are_present(files: &Files) -> bool {
    files.keys().all(|path| Path::new(INSTALL_DIR).join(path).exists())
}

/// Puts them on the machine's own disk, for a machine that is to outlive its manager's home.
pub fn make_own(files: impl Iterator<Item = File>) -> std::io::Result<()> {
    let folder = Path::new(INSTALL_DIR).join(DOWNLOADED);
    for file in files {
        let [own, preloaded] =
            [&folder, Path::new(PRELOADED_DIR)].map(|at| at.join(file.sha256.to_string()));
        if !own.exists() && preloaded.exists() {
            disk::create_dir(&folder, disk::SHARED)?;
            let draft = disk::draft(&folder)?;
            fs_err::copy(preloaded, draft.path())?;
            disk::keep(draft, &own)?;
        }
    }
    Ok(())
}

/// Removes the downloads of revisions before the last, which is kept to go back to.
pub fn prune(files: &Files, agents: impl Iterator<Item = File>) -> std::io::Result<()> {
    let record = state_file("installed.json");
    let [mut current, _]: [BTreeSet<Digest>; 2] = disk::read_json(&record)?.unwrap_or_default();
    let now: BTreeSet<Digest> = files.values().map(|file| file.sha256).collect();
    if now == current {
        return Ok(());
    }
    let is_first = current.is_empty();
    let last = std::mem::replace(&mut current, now);
    let kept: BTreeSet<Digest> = agents.map(|file| file.sha256).chain(&current | &last).collect();
    let downloads = disk::optional(fs_err::read_dir(Path::new(INSTALL_DIR).join(DOWNLOADED)))?;
    for download in downloads.into_iter().flatten().flatten().filter(|_| !is_first) {
        let checksum = download.file_name().to_str().and_then(|name| name.parse().ok());
        if checksum.is_some_and(|checksum| !kept.contains(&checksum)) {
            disk::remove(&download.path())?;
        }
    }
    disk::write_json(&record, &[current, last])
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
        "the manager's copy fails its checksum; run `stockman artifacts fetch`, and restart the manager"
    );
    draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
    disk::keep(draft, &own)?;
    Ok(own)
}
