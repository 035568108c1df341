//! Imports image archives into containerd.

use std::{collections::BTreeMap, time::Duration};

use stockman_api::{Digest, agent::File};
use stockman_disk as disk;
use tokio::{net::UnixStream, process::Command};

use super::install::Installer;
use crate::{
    components::worker::CONTAINERD_SOCKET,
    error::{Error, Result},
    layout::Layout,
};

const IMPORTED_FILE: &str = "images.json";
const CONTAINERD_START_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns each archive's error, if it gave one. One bad archive does not keep the others out.
pub async fn import(
    installer: Installer<'_>,
    archives: &[File],
) -> Result<BTreeMap<Digest, Option<String>>> {
    let record = installer.layout.state_file(IMPORTED_FILE);
    let before: Vec<Digest> = disk::read_json(&record)?.unwrap_or_default();
    let mut errors = BTreeMap::new();
    for archive in archives {
        let error = if before.contains(&archive.sha256) {
            None
        } else {
            import_one(installer, *archive).await.err()
        };
        errors.insert(archive.sha256, error.map(|error| error.to_string()));
    }
    let imported = errors.iter().filter(|(_, error)| error.is_none()).map(|(archive, _)| archive);
    disk::write_json(&record, &imported.collect::<Vec<_>>())?;
    Ok(errors)
}

async fn import_one(installer: Installer<'_>, archive: File) -> Result<()> {
    let layout = installer.layout;
    let path = installer.fetch(archive).await?;
    let listening = async {
        while UnixStream::connect(layout.path(CONTAINERD_SOCKET)).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let started = tokio::time::timeout(CONTAINERD_START_TIMEOUT, listening).await;
    started.or(Err(Error::ContainerdSilent))?;
    // Through containerd 2's transfer service, it would not print the images' names.
    let output = ctr(layout, &["import", "--local", &path.to_string_lossy()]).await?;
    // No registry has these images, so the kubelet must never collect them.
    for name in output.lines().filter_map(image_name) {
        ctr(layout, &["label", name, "io.cri-containerd.pinned=pinned"]).await?;
    }
    Ok(installer.discard(archive)?)
}

fn image_name(line: &str) -> Option<&str> {
    line.strip_prefix("unpacking ")?.split(' ').next()
}

async fn ctr(layout: &Layout, args: &[&str]) -> Result<String> {
    let mut ctr = Command::new(layout.programs_dir().join("ctr"));
    ctr.args(["--namespace=k8s.io", "images"]).args(args).kill_on_drop(true);
    let output = ctr.output().await?;
    if !output.status.success() {
        return Err(Error::Ctr(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SimulatedMachine, SimulatedManager};

    #[tokio::test]
    async fn a_good_archive_is_imported_and_pinned_once_and_a_bad_one_is_tried_again() {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        let installer = Installer { layout: &machine.layout, manager: &manager.client };
        let socket = machine.layout.path(CONTAINERD_SOCKET);
        fs_err::create_dir_all(socket.parent().unwrap()).unwrap();
        let _containerd = tokio::net::UnixListener::bind(socket).unwrap();
        let ctr = r#"[ $3 = label ] && echo "$4 $5" >> "$0.calls" && exit
            cat "$5" >> "$0.calls"
            grep -q bad "$5" && echo 'ctr: not a tar' >&2 && exit 1
            echo 'unpacking pause:1 (sha256:0)...done'"#;
        machine.write_script("/opt/stockman/bin/ctr", ctr);

        let archives = [manager.offer("bad\n"), manager.offer("good\n")];
        for _ in 0..2 {
            let errors = import(installer, &archives).await.unwrap();
            assert_eq!(errors[&archives[0].sha256].as_deref(), Some("ctr: not a tar"));
            assert_eq!(errors[&archives[1].sha256], None);
        }
        let calls = machine.read("/opt/stockman/bin/ctr.calls");
        assert_eq!(calls, "bad\ngood\npause:1 io.cri-containerd.pinned=pinned\nbad\n");
        let downloads = fs_err::read_dir(machine.layout.path("/opt/stockman/downloaded")).unwrap();
        assert_eq!(downloads.count(), 1);
    }
}
