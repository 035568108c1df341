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
/// Even from a snapshot that is ahead of the revision to start from.
const LEAST_JUMP: u64 = 1_000_000_000;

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
///
/// It counts on from `first_revision` with all before compacted, which makes every cache list again.
pub async fn restore(
    programs: &Path,
    snapshot: &Path,
    data: &Path,
    name: &str,
    peer_url: &str,
    first_revision: u64,
) -> Result<()> {
    let etcdutl = |verb: &str| {
        let mut etcdutl = Command::new(programs.join("etcdutl"));
        etcdutl.args(["snapshot", verb]).arg(snapshot).kill_on_drop(true);
        etcdutl
    };
    let status: Value =
        serde_json::from_slice(&output(etcdutl("status").arg("--write-out=json")).await?)?;
    let reached = status["revision"].as_u64().context("etcdutl gives the snapshot no revision")?;
    let draft = data.with_extension("restoring");
    stockman_disk::remove(&draft)?;
    let mut restore = etcdutl("restore");
    restore.arg("--data-dir").arg(&draft).args([
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-cluster-token={name}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--bump-revision={}", first_revision.saturating_sub(reached).max(LEAST_JUMP)),
        "--mark-compacted".to_owned(),
    ]);
    output(&mut restore).await?;
    Ok(fs_err::rename(draft, data)?)
}

async fn output(etcdutl: &mut Command) -> Result<Vec<u8>> {
    let output = etcdutl.output().await.context("cannot run etcdutl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "etcdutl: {}", said.trim().lines().last().unwrap_or_default());
    Ok(output.stdout)
}
