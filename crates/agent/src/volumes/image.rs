//! Mounts a volume's ext4 image, whose size is all that its pods can write.
//!
//! The mount is in the machine's own namespace, so it and its loop device end with the machine.

use std::{
    fs::TryLockError,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};

use super::{loop_device::LoopDevice, unmount};

/// The provider makes this in the volume's folder.
const IMAGE: &str = "disk.ext4";
/// Pods get this folder, since databases refuse to start beside `lost+found`. A volume of an earlier
/// release has no image, and has this directly in its folder.
const DATA: &str = "data";
const MOUNTS: &str = "/run/stockman-volumes";

fn mount_point(folder: &Path) -> PathBuf {
    Path::new(MOUNTS).join(folder.file_name().unwrap_or_default())
}

/// Returns the folder that pods get. The caller holds the lock on the volume's `folder`.
pub fn stage(folder: &Path) -> Result<PathBuf> {
    let image = folder.join(IMAGE);
    if !image.try_exists()? {
        return Ok(folder.join(DATA));
    }
    let target = mount_point(folder);
    fs_err::create_dir_all(&target)?;
    if fs_err::metadata(&target)?.dev() == fs_err::metadata(MOUNTS)?.dev() {
        mount_image(&image, &target)?;
    }
    let data = target.join(DATA);
    if !data.try_exists()? {
        // It appears with its mode or not at all, and a mode that a pod sets later stays.
        let draft = data.with_extension("draft");
        fs_err::create_dir_all(&draft)?;
        fs_err::set_permissions(&draft, PermissionsExt::from_mode(0o777))?;
        fs_err::rename(draft, &data)?;
    }
    Ok(data)
}

pub fn unstage(folder: &Path) -> Result<()> {
    unmount(&mount_point(folder))
}

fn mount_image(path: &Path, target: &Path) -> Result<()> {
    let image: std::fs::File = fs_err::OpenOptions::new().read(true).write(true).open(path)?.into();
    // Two mounts of one image would corrupt it. The loop device keeps this lock for as long as any
    // mount is left, even one in a container or in a machine that is still ending.
    match image.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!("the volume is still mounted elsewhere"),
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    let device = LoopDevice::attach(&image)?;
    // Zeroing the inode tables would punch holes in the image, and give its space back to the host.
    mount(Some(&device.path), target, Some("ext4"), MsFlags::empty(), Some("noinit_itable"))
        .context("cannot mount the volume's image")
}
