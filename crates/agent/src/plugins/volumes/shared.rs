//! Keeps a volume to one machine at a time, with no manager and no clock.
//!
//! A volume names the boot that holds it. Only that boot gives it up, unless its lock shows that it
//! has ended. A machine that has only hung, or lost its network, keeps its volumes.

use std::{
    fs::TryLockError,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use stockman_api::{
    agent::{BOOTS, VOLUME_HOLDER, VOLUME_MOUNTS_DIR, VOLUMES_DIR},
    validation::dns_label,
};
use stockman_disk as disk;

use super::{
    error::{Result, VolumeError},
    mounter::Mounter,
};
use crate::layout::Layout;

/// The provider makes this in the volume's folder. Its size is all that pods can write.
const IMAGE_FILE: &str = "disk.ext4";
/// Pods get this folder, since databases refuse to start beside `lost+found`. A volume of an earlier
/// release has no image, and has this directly in its folder.
const DATA_DIR: &str = "data";

/// A boot's id and its node.
type VolumeHolder = (String, String);

/// The folder of volumes that a cluster's machines share, as one boot of one of them sees it.
pub struct SharedVolumes {
    pub layout: Layout,
    pub boot: String,
    pub node: String,
    /// How long to wait before taking a volume from a boot that has ended.
    pub takeover_delay: Duration,
    pub mounter: Box<dyn Mounter>,
}

/// While this exists, no other machine or call changes the volume.
struct LockedVolume {
    folder: PathBuf,
    _lock: fs_err::File,
}

impl SharedVolumes {
    /// Takes the volume, mounts it if it has an image, and returns the folder that pods get.
    pub fn stage(&self, volume: &str) -> Result<PathBuf> {
        let locked = self.lock(volume)?.ok_or(VolumeError::Deleted)?;
        let record = locked.folder.join(VOLUME_HOLDER);
        if let Some((boot, node)) = disk::read_json::<VolumeHolder>(&record)?
            && boot != self.boot
        {
            if self.is_running(&boot)? {
                return Err(VolumeError::InUse(node));
            }
            std::thread::sleep(self.takeover_delay);
        }
        disk::write_json(&record, &(&self.boot, &self.node))?;
        let image = locked.folder.join(IMAGE_FILE);
        if !image.try_exists()? {
            return Ok(locked.folder.join(DATA_DIR));
        }
        let mount_point = self.layout.path(VOLUME_MOUNTS_DIR).join(volume);
        self.mount_image(&image, &mount_point)?;
        ensure_data_dir(&mount_point)
    }

    pub fn unstage(&self, volume: &str) -> Result<()> {
        let locked = self.lock(volume)?;
        // The image of a deleted volume takes up its space until it is unmounted.
        self.unmount(&self.layout.path(VOLUME_MOUNTS_DIR).join(volume))?;
        let Some(locked) = locked else { return Ok(()) };
        let record = locked.folder.join(VOLUME_HOLDER);
        if disk::read_json::<VolumeHolder>(&record)?.is_some_and(|(boot, _)| boot == self.boot) {
            disk::remove(&record)?;
        }
        Ok(())
    }

    pub fn publish(&self, volume: &str, target: &Path, read_only: bool) -> Result<()> {
        let data = self.stage(volume)?;
        fs_err::create_dir_all(target)?;
        let inode = |path: &Path| fs_err::metadata(path).map(|found| (found.dev(), found.ino()));
        if inode(target)? != inode(&data)? {
            self.mounter.bind(&data, target)?;
        }
        if read_only {
            self.mounter.make_read_only(target)?;
        }
        Ok(())
    }

    pub fn unmount(&self, target: &Path) -> Result<()> {
        self.mounter.unmount(target)?;
        // The folder is removed only if it is empty, so that no mistake can reach the data.
        disk::optional(fs_err::remove_dir(target))?;
        Ok(())
    }

    /// Checks the name, and returns `None` if the volume has been deleted.
    fn lock(&self, volume: &str) -> Result<Option<LockedVolume>> {
        dns_label("volumeHandle", volume, 63)?;
        let folder = self.layout.path(VOLUMES_DIR).join(volume);
        let Some(lock) = disk::optional(fs_err::File::open(&folder))? else { return Ok(None) };
        lock.lock()?;
        Ok(Some(LockedVolume { folder, _lock: lock }))
    }

    fn is_running(&self, boot: &str) -> Result<bool> {
        let lock = fs_err::File::open(self.layout.path(VOLUMES_DIR).join(BOOTS).join(boot))?;
        match lock.file().try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn mount_image(&self, path: &Path, target: &Path) -> Result<()> {
        fs_err::create_dir_all(target)?;
        let parent = fs_err::metadata(self.layout.path(VOLUME_MOUNTS_DIR))?;
        let is_mounted = fs_err::metadata(target)?.dev() != parent.dev();
        if is_mounted {
            return Ok(());
        }
        let image: std::fs::File =
            fs_err::OpenOptions::new().read(true).write(true).open(path)?.into();
        // Two mounts of one image would corrupt it. The loop device keeps this lock for as long as any
        // mount is left, even one in a container or in a machine that is still ending.
        match image.try_lock() {
            Ok(()) => self.mounter.mount_image(image, target),
            Err(TryLockError::WouldBlock) => Err(VolumeError::StillMounted),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

fn ensure_data_dir(mount_point: &Path) -> Result<PathBuf> {
    let data = mount_point.join(DATA_DIR);
    if !data.try_exists()? {
        // It appears with its mode or not at all, and a mode that a pod sets later stays.
        let draft = data.with_extension("draft");
        fs_err::create_dir_all(&draft)?;
        fs_err::set_permissions(&draft, PermissionsExt::from_mode(0o777))?;
        fs_err::rename(draft, &data)?;
    }
    Ok(data)
}
