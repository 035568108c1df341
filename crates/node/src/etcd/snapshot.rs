//! Takes a snapshot of etcd, and makes a new one-member etcd from one.

use std::{io::Write, net::Ipv4Addr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::{io::AsyncBufReadExt, process::Command};
use tokio_util::io::StreamReader;

use super::Etcd;

const SNAPSHOT_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Clients have seen revisions that the snapshot lacks. Starting far beyond them, with all before
/// compacted, makes every cache list again.
const REVISION_JUMP: u64 = 1_000_000_000;

impl Etcd {
    pub async fn snapshot(&self, file: &mut (impl Write + Send)) -> Result<()> {
        // A member that is cut off would give old data without a word.
        self.members(Ipv4Addr::LOCALHOST).await?;
        let response = self
            .send(Ipv4Addr::LOCALHOST, "/v3/maintenance/snapshot", json!({}), SNAPSHOT_LIMIT)
            .await?;
        let mut lines =
            StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)).lines();
        let mut last_length = 0;
        while let Some(line) = lines.next_line().await? {
            let message: Value = serde_json::from_str(&line)?;
            let blob = message["result"]["blob"]
                .as_str()
                .with_context(|| format!("etcd says {}", message["error"]))?;
            let bytes = BASE64_STANDARD.decode(blob)?;
            file.write_all(&bytes)?;
            last_length = bytes.len();
        }
        // Its SHA-256 comes last, in a message of its own.
        ensure!(last_length == 32, "etcd's snapshot was cut short");
        Ok(())
    }
}

/// `data` appears whole or not at all. etcdutl checks the snapshot's own checksum.
pub async fn restore(
    programs: &Path,
    snapshot: &Path,
    data: &Path,
    name: &str,
    peer_url: &str,
) -> Result<()> {
    let draft = data.with_extension("restoring");
    stockman_disk::remove(&draft)?;
    let mut etcdutl = Command::new(programs.join("etcdutl"));
    etcdutl.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(&draft).args([
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-cluster-token={name}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--bump-revision={REVISION_JUMP}"),
        "--mark-compacted".to_owned(),
    ]);
    let output = etcdutl.kill_on_drop(true).output().await.context("cannot run etcdutl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "etcdutl: {}", said.trim().lines().last().unwrap_or_default());
    Ok(fs_err::rename(draft, data)?)
}
