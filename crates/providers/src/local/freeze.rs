//! Copies the image of a mounted volume while its file system is frozen.
//!
//! A file system stays frozen until someone thaws it. So this runs in a helper of its own, which
//! finishes even if the manager is killed.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::SigSet,
        stat::{major, minor},
    },
};
use serde::{Deserialize, Serialize};
use stockman_disk as disk;

use super::error::Result;

const FIFREEZE: libc::Ioctl = 0xC004_5877_u32 as libc::Ioctl;
const FITHAW: libc::Ioctl = 0xC004_5878_u32 as libc::Ioctl;

#[derive(Serialize, Deserialize)]
pub struct FrozenCopy {
    pub mount_point: PathBuf,
    pub image: PathBuf,
    pub copy: PathBuf,
}

fn control(file_system: &File, request: libc::Ioctl) -> nix::Result<()> {
    // SAFETY: Neither request reads its argument, and the descriptor is open.
    #[allow(unsafe_code)]
    let answer = unsafe { libc::ioctl(file_system.as_raw_fd(), request, 0) };
    Errno::result(answer).map(drop)
}

impl FrozenCopy {
    pub fn run(&self) -> Result<()> {
        SigSet::all().thread_block()?;
        let file_system = fs_err::File::open(&self.mount_point)?.into_file();
        self.ensure_it_is_the_images(&file_system)?;
        match control(&file_system, FIFREEZE) {
            // A helper that was killed has left it frozen.
            Ok(()) | Err(Errno::EBUSY) => {}
            Err(error) => return Err(error.into()),
        }
        let copied = copy_data(&self.image, &self.copy);
        // If someone else has thawed it meanwhile, this fails, and the copy is not to be trusted.
        control(&file_system, FITHAW)?;
        Ok(copied?)
    }

    /// The machine decides what is mounted there, and the host's own disk must never be frozen.
    fn ensure_it_is_the_images(&self, file_system: &File) -> io::Result<()> {
        let device = file_system.metadata()?.dev();
        let record =
            format!("/sys/dev/block/{}:{}/loop/backing_file", major(device), minor(device));
        let backing = disk::optional(fs_err::read_to_string(record))?.unwrap_or_default();
        let volume_and_file = self.image.iter().rev().take(2);
        if Path::new(backing.trim_end()).iter().rev().take(2).eq(volume_and_file) {
            return Ok(());
        }
        Err(io::Error::other("it is not mounted where its machine mounts volumes"))
    }
}

/// Holes stay holes. A file system that can share blocks between files copies none.
pub fn copy_data(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = fs_err::File::open(from)?.into_file();
    let mut copy = fs_err::OpenOptions::new().write(true).open(to)?.into_file();
    copy.set_len(source.metadata()?.len())?;
    // Reading ahead fills the cache with a hole's zeros, which then count as data. So all of the
    // data is found first.
    let mut stretches = Vec::new();
    let mut end = 0;
    while let Some(data) = disk::next_data(&source, end)? {
        end = data.end;
        stretches.push(data);
    }
    for data in stretches {
        source.seek(SeekFrom::Start(data.start))?;
        copy.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut (&source).take(data.end - data.start), &mut copy)?;
    }
    // Otherwise the next copy would find those zeros, and each would be larger than the last.
    let forget = nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED;
    Ok(nix::fcntl::posix_fadvise(&source, 0, 0, forget)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_the_hosts_own_disk_is_not_taken_for_a_volume() {
        let folder = tempfile::tempdir().unwrap();
        let image = folder.path().join("pvc-1/disk.ext4");
        let job = FrozenCopy { mount_point: folder.path().into(), image, copy: PathBuf::new() };
        job.ensure_it_is_the_images(&File::open(&folder).unwrap()).unwrap_err();
    }
}
