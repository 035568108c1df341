//! The system calls behind volumes, which need root.
//!
//! Every mount is in the machine's own namespace, so it and its loop device end with the machine.

use std::{fs::File, path::Path};

use nix::{
    errno::Errno,
    mount::{MsFlags, mount, umount},
};

use super::{
    error::{Result, VolumeError},
    loop_device::LoopDevice,
};

pub trait Mounter: Send + Sync {
    /// Mounts an ext4 image. It stays open, and so keeps its lock, for as long as it is mounted.
    fn mount_image(&self, image: File, target: &Path) -> Result<()>;

    fn bind(&self, source: &Path, target: &Path) -> Result<()>;

    fn make_read_only(&self, target: &Path) -> Result<()>;

    /// Succeeds also if nothing is mounted there.
    fn unmount(&self, target: &Path) -> Result<()>;
}

pub struct KernelMounter;

const NONE: Option<&str> = None;

impl Mounter for KernelMounter {
    fn mount_image(&self, image: File, target: &Path) -> Result<()> {
        let device = LoopDevice::attach(&image)?;
        // Zeroing the inode tables would punch holes in the image, and give its space back to the host.
        mount(Some(&device.path), target, Some("ext4"), MsFlags::empty(), Some("noinit_itable"))
            .map_err(VolumeError::Mount)
    }

    fn bind(&self, source: &Path, target: &Path) -> Result<()> {
        Ok(mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)?)
    }

    fn make_read_only(&self, target: &Path) -> Result<()> {
        let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        Ok(mount(NONE, target, NONE, flags, NONE)?)
    }

    fn unmount(&self, target: &Path) -> Result<()> {
        match umount(target) {
            Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
