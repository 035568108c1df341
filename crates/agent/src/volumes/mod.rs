//! The CSI driver of `local`'s volumes, as the kubelet sees it.

mod image;
mod loop_device;
mod shared;

use std::{convert::Infallible, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use nix::{
    errno::Errno,
    mount::{MsFlags, mount, umount},
};
use prost::Message;
use stockman_api::{agent::VOLUMES_DIR, keys};
use stockman_disk as disk;

use crate::grpc::{self, PluginInfo};
use shared::Shared;

/// One capability, which is STAGE_UNSTAGE_VOLUME.
const CAPABILITIES: [u8; 6] = [0x0a, 4, 0x0a, 2, 0x08, 1];

/// A node's id, or a volume's. It is the first field of each message that has one.
#[derive(Message)]
struct Id {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct Publish {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "4")]
    target: String,
    #[prost(bool, tag = "6")]
    read_only: bool,
}

#[derive(Message)]
struct Unpublish {
    #[prost(string, tag = "2")]
    target: String,
}

pub async fn drive(node: String) -> Result<Infallible> {
    let boot = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
    let (shared, (listener, socket)) =
        (Shared { folder: VOLUMES_DIR.into(), boot, node }, grpc::listen("volumes")?);
    grpc::serve(listener, move |method, message| {
        let (shared, socket) = (shared.clone(), socket.clone());
        let answered = tokio::task::spawn_blocking(move || {
            answer(&shared, socket, &method, &message).transpose()
        });
        async { answered.await.ok()? }
    })
    .await
}

fn answer(
    shared: &Shared,
    endpoint: String,
    method: &str,
    message: &[u8],
) -> Result<Option<Vec<u8>>> {
    match method {
        "GetInfo" => {
            let (kind, name) = ("CSIPlugin".to_owned(), keys::VOLUME_DRIVER.to_owned());
            return Ok(Some(
                PluginInfo { kind, name, endpoint, versions: vec!["1.0.0".to_owned()] }
                    .encode_to_vec(),
            ));
        }
        "NodeGetInfo" => return Ok(Some(Id { id: shared.node.clone() }.encode_to_vec())),
        "NodeGetCapabilities" => return Ok(Some(CAPABILITIES.into())),
        "NotifyRegistrationStatus" => {}
        "NodeStageVolume" => drop(shared.take(&Id::decode(message)?.id)?),
        "NodeUnstageVolume" => shared.give_up(&Id::decode(message)?.id)?,
        "NodePublishVolume" => {
            let asked = Publish::decode(message)?;
            publish(&shared.take(&asked.volume)?, Path::new(&asked.target), asked.read_only)?;
        }
        "NodeUnpublishVolume" => unmount(Path::new(&Unpublish::decode(message)?.target))?,
        _ => return Ok(None),
    }
    Ok(Some(Vec::new()))
}

fn publish(data: &Path, target: &Path, read_only: bool) -> Result<()> {
    let bind =
        |flags| mount(Some(data), target, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>);
    let identity = |path| fs_err::metadata(path).map(|own| (own.dev(), own.ino()));
    fs_err::create_dir_all(target)?;
    if identity(target)? != identity(data)? {
        bind(MsFlags::empty())?;
    }
    if read_only {
        bind(MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY)?;
    }
    Ok(())
}

fn unmount(target: &Path) -> Result<()> {
    match umount(target) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => {}
        Err(error) => return Err(error.into()),
    }
    // Only if it is empty, so that no mistake can reach the data.
    Ok(disk::optional(fs_err::remove_dir(target)).map(drop)?)
}
