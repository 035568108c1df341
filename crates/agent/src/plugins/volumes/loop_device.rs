//! Attaches a file to a loop device that frees itself.
//!
//! The crates for this expect the host's /dev, which a machine lacks, and set the flag that frees
//! the device in a second step, which would leak it if the machine were killed in between.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    libc,
    sys::stat::{Mode, SFlag, makedev, mknod},
};

use super::error::{Result, VolumeError};

const LOOP_CONTROL: libc::dev_t = makedev(10, 237);
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
const LO_FLAGS_AUTOCLEAR: u32 = 4;
/// It keeps each block from being cached twice. The kernel ignores it where it cannot work.
const LO_FLAGS_DIRECT_IO: u32 = 16;
/// Anything on the host may take a free device between our finding it and our using it.
const ATTEMPTS: usize = 32;

/// The kernel's `struct loop_config`, with the fields that stay zero run together.
#[repr(C)]
struct LoopConfig {
    fd: u32,
    block_size: u32,
    before_flags: [u32; 13],
    flags: u32,
    after_flags: [u64; 30],
}

const _: () = assert!(size_of::<LoopConfig>() == 304);

/// The kernel detaches it once this is dropped and no mount uses it.
pub struct LoopDevice {
    pub path: PathBuf,
    _open: File,
    _nodes: tempfile::TempDir,
}

fn open_node(path: &Path, kind: SFlag, device: libc::dev_t) -> io::Result<File> {
    stockman_disk::remove(path)?;
    mknod(path, kind, Mode::S_IRUSR | Mode::S_IWUSR, device)?;
    Ok(fs_err::OpenOptions::new().read(true).write(true).open(path)?.into())
}

/// The minor number differs from the device's own where loop devices may have partitions.
fn device_number(name: &str) -> Result<libc::dev_t> {
    let text = fs_err::read_to_string(format!("/sys/block/{name}/dev"))?;
    parse_device_number(&text).ok_or(VolumeError::NoDeviceNumber)
}

fn parse_device_number(text: &str) -> Option<libc::dev_t> {
    let (major, minor) = text.trim().split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

impl LoopDevice {
    /// The device keeps `image` open, and so keeps any lock on it, until it is detached.
    pub fn attach(image: &File) -> Result<Self> {
        let nodes = tempfile::Builder::new().prefix("volume-").tempdir_in("/dev")?;
        let control = open_node(&nodes.path().join("control"), SFlag::S_IFCHR, LOOP_CONTROL)
            .map_err(VolumeError::NoLoopDevices)?;
        let config = LoopConfig {
            fd: image.as_raw_fd().cast_unsigned(),
            block_size: 512,
            before_flags: [0; 13],
            flags: LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
            after_flags: [0; 30],
        };
        for _ in 0..ATTEMPTS {
            // SAFETY: This request takes no argument, and the descriptor is open.
            #[allow(unsafe_code)]
            let free = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) };
            let name =
                format!("loop{}", Errno::result(free).map_err(VolumeError::NoFreeLoopDevice)?);
            let path = nodes.path().join(&name);
            let device = open_node(&path, SFlag::S_IFBLK, device_number(&name)?)?;
            // SAFETY: The kernel only reads `config`, which has its layout and outlives the call.
            #[allow(unsafe_code)]
            let set = unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &raw const config) };
            match Errno::result(set) {
                Ok(_) => return Ok(Self { path, _open: device, _nodes: nodes }),
                Err(Errno::EBUSY) => {}
                Err(error) => return Err(VolumeError::LoopSetup(error)),
            }
        }
        Err(VolumeError::LoopDevicesTaken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_number_has_a_major_and_a_minor() {
        assert_eq!(parse_device_number("7:16\n"), Some(makedev(7, 16)));
        assert_eq!(parse_device_number("7:"), None);
    }
}
