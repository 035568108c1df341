//! Imports image archives into containerd.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use stockman_api::{Digest, agent::File};
use tokio::process::Command;

use super::{Manager, install, state_file};
use crate::components::worker::CONTAINERD_SOCKET;

const IMPORTED: &str = "images.json";

/// Each archive's error, if it gave one. One bad archive does not keep the others out.
pub async fn import(
    manager: &Manager,
    archives: &[File],
) -> Result<BTreeMap<Digest, Option<String>>> {
    let before: Vec<Digest> = stockman_disk::read_json(&state_file(IMPORTED))?.unwrap_or_default();
    let mut results = BTreeMap::new();
    for archive in archives {
        let result = if before.contains(&archive.sha256) {
            Ok(())
        } else {
            import_one(manager, *archive).await
        };
        results.insert(archive.sha256, result.err().map(|error| format!("{error:#}")));
    }
    let imported: Vec<_> =
        results.iter().filter(|(_, error)| error.is_none()).map(|(id, _)| id).collect();
    stockman_disk::write_json(&state_file(IMPORTED), &imported)?;
    Ok(results)
}

async fn import_one(manager: &Manager, archive: File) -> Result<()> {
    let path = install::obtain(manager, archive).await?;
    let listening = async {
        while tokio::net::UnixStream::connect(CONTAINERD_SOCKET).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), listening)
        .await
        .context("containerd does not answer")?;
    let output = ctr(&["import", &path.to_string_lossy()]).await?;
    // No registry has these images, so the kubelet must never collect them.
    for name in output.lines().filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next())
    {
        ctr(&["label", name, "io.cri-containerd.pinned=pinned"]).await?;
    }
    if !path.starts_with(Path::new(stockman_api::agent::PRELOADED_DIR)) {
        stockman_disk::remove(&path)?;
    }
    Ok(())
}

async fn ctr(args: &[&str]) -> Result<String> {
    let mut ctr = Command::new(install::programs_dir().join("ctr"));
    let output =
        ctr.args(["--namespace=k8s.io", "images"]).args(args).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
