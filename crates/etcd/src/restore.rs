//! Makes the data folder of a new one-member etcd from a snapshot, with `etcdutl`.

use std::path::Path;

use serde::Deserialize;
use tokio::process::Command;

use crate::error::{Error, Result};

/// Clients may have seen revisions after the snapshot's, so the revision always jumps this far, even
/// from a snapshot that is ahead of the revision to start from.
const LEAST_JUMP: u64 = 1_000_000_000;

#[derive(Deserialize)]
struct SnapshotStatus {
    revision: u64,
}

/// `data` appears whole or not at all. etcdutl checks the snapshot's own checksum.
///
/// The new etcd counts on from `first_revision` with all before it compacted, which makes every
/// cache list again.
pub async fn restore(
    programs: &Path,
    snapshot: &Path,
    data: &Path,
    name: &str,
    peer_url: &str,
    first_revision: u64,
) -> Result<()> {
    let etcdutl = |verb: &str| {
        let mut command = Command::new(programs.join("etcdutl"));
        command.args(["snapshot", verb]).arg(snapshot).kill_on_drop(true);
        command
    };
    let status = output(etcdutl("status").arg("--write-out=json")).await?;
    let status: SnapshotStatus = serde_json::from_slice(&status).map_err(Error::EtcdutlStatus)?;
    let jump = first_revision.saturating_sub(status.revision).max(LEAST_JUMP);
    let draft = data.with_extension("restoring");
    stockman_disk::remove(&draft)?;
    let mut restore = etcdutl("restore");
    restore.arg("--data-dir").arg(&draft).args([
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-cluster-token={name}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--bump-revision={jump}"),
        "--mark-compacted".to_owned(),
    ]);
    output(&mut restore).await?;
    Ok(fs_err::rename(draft, data)?)
}

async fn output(etcdutl: &mut Command) -> Result<Vec<u8>> {
    let output = etcdutl.output().await.map_err(Error::EtcdutlStart)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let last_line = stderr.trim().lines().last().unwrap_or_default();
        return Err(Error::EtcdutlFailed(last_line.to_owned()));
    }
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Restores with `script` as a simulated etcdutl, over the draft of an earlier attempt.
    async fn restore_with(script: &str, first_revision: u64) -> (tempfile::TempDir, Result<()>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        // A file that this process wrote could still be open in another test's child, and then be
        // too busy to run. So a child writes it.
        let mut write = Command::new("/bin/sh");
        write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod +x "$0""#]);
        assert!(write.arg(path.join("etcdutl")).arg(script).status().await.unwrap().success());
        fs_err::create_dir(path.join("data.restoring")).unwrap();
        let snapshot = path.join("snapshot");
        let data = path.join("data");
        let result = restore(path, &snapshot, &data, "one", "https://peer", first_revision).await;
        (folder, result)
    }

    #[tokio::test]
    async fn the_revision_jumps_to_the_first_that_is_asked_for_and_never_by_little() {
        let script = r#"[ $2 = status ] && echo '{"revision": 5}' && exit
            mkdir "$5" && echo "$@" > "$5/args""#;
        for (first_revision, jump) in [(3_000_000_005, 3_000_000_000), (2, LEAST_JUMP)] {
            let (folder, result) = restore_with(script, first_revision).await;
            result.unwrap();
            let args = fs_err::read_to_string(folder.path().join("data/args")).unwrap();
            assert!(args.ends_with(&format!(" --bump-revision={jump} --mark-compacted\n")));
            assert!(args.contains(" --initial-cluster=one=https://peer "), "{args}");
        }
    }

    #[tokio::test]
    async fn a_damaged_snapshot_leaves_no_data_and_is_not_worth_a_retry() {
        let script = r#"[ $2 = status ] && echo '{"revision": 5}' && exit
            mkdir "$5"; echo opening >&2; echo bad checksum >&2; exit 1"#;
        let (folder, result) = restore_with(script, 0).await;
        let error = result.unwrap_err();
        assert_eq!(error.to_string(), "etcdutl: bad checksum");
        assert!(!error.is_retryable() && !folder.path().join("data").exists());
        assert!(matches!(restore_with("echo {}", 0).await.1, Err(Error::EtcdutlStatus(_))));
    }
}
