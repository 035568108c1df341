//! One cluster's volumes, which all of its machines can see. Their agents keep them apart.
//!
//! A volume is a folder with an ext4 image in it. The image's blocks are allocated when it is made,
//! so nothing that a pod writes takes more of the disk that the store and every etcd share.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use stockman_api::validation;
use stockman_disk as disk;

/// The agent's driver looks for these two in a volume's folder. A volume of an earlier release has
/// its files directly in the second, and no image.
pub(super) const IMAGE: &str = "disk.ext4";
pub(super) const DATA: &str = "data";

/// Below this, ext4 has no room for a journal and any data.
const SMALLEST_BYTES: u64 = 4 << 20;
/// Volumes leave a tenth of the disk, within these bounds, for etcd, images and logs to grow into.
pub(super) const LEAST_HEADROOM_BYTES: u64 = 1 << 30;
const MOST_HEADROOM_BYTES: u64 = 10 << 30;

pub struct Volumes(pub(super) PathBuf);

impl Volumes {
    fn root(&self) -> io::Result<&Path> {
        // A machine's first boot makes it. A second one made here would be seen by no machine.
        if !self.0.is_dir() {
            return Err(io::Error::other(format!("{} is missing; put it back", self.0.display())));
        }
        Ok(&self.0)
    }

    /// The name comes from inside the cluster.
    pub(super) fn folder(&self, name: &str) -> io::Result<PathBuf> {
        validation::dns_label("volume", name, 63).map_err(io::Error::other)?;
        Ok(self.root()?.join(name))
    }

    pub fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs_err::read_dir(self.root()?)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let Ok(folder) = self.folder(&name) else { continue };
            if folder.is_dir()
                && (folder.join(IMAGE).try_exists()? || folder.join(DATA).try_exists()?)
            {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }

    /// A volume that exists already keeps its data. Fails with `StorageFull` if it does not fit.
    pub fn create(&self, name: &str, bytes: u64) -> io::Result<()> {
        let folder = self.folder(name)?;
        let _turn = take_turn(&self.0)?;
        let image = folder.join(IMAGE);
        if image.try_exists()? || folder.join(DATA).try_exists()? {
            return Ok(());
        }
        let draft = image.with_extension("draft");
        let bytes = bytes.max(SMALLEST_BYTES);
        disk::remove(&draft)?;
        ensure_room(&self.0, bytes)?;
        fs_err::create_dir_all(&folder)?;
        if let Err(error) = make_image(&draft, bytes) {
            disk::remove(&draft)?;
            fs_err::remove_dir(&folder).ok();
            return Err(error);
        }
        fs_err::rename(draft, image)?;
        fs_err::File::open(&folder)?.sync_all()?;
        fs_err::File::open(&self.0)?.sync_all()
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        disk::remove(&self.folder(name)?)
    }

    pub fn remove_all(&self) -> io::Result<()> {
        disk::remove(&self.0)
    }
}

/// All clusters take turns, so that no two count on the same free space. `folder` is one cluster's.
pub(super) fn take_turn(folder: &Path) -> io::Result<fs_err::File> {
    let turn = fs_err::File::open(folder.parent().unwrap_or(folder))?;
    turn.lock()?;
    Ok(turn)
}

pub(super) fn ensure_room(place: &Path, bytes: u64) -> io::Result<()> {
    let headroom =
        (disk::total_bytes(place)? / 10).clamp(LEAST_HEADROOM_BYTES, MOST_HEADROOM_BYTES);
    ensure_room_leaving(place, bytes, headroom)
}

pub(super) fn ensure_room_leaving(place: &Path, bytes: u64, headroom: u64) -> io::Result<()> {
    if bytes.saturating_add(headroom) <= disk::free_bytes(place)? {
        return Ok(());
    }
    let message = format!(
        "the host's disk has no room for {} MiB and the {} MiB that must stay free; ask for less, or free some space",
        bytes >> 20,
        headroom >> 20
    );
    Err(io::Error::new(io::ErrorKind::StorageFull, message))
}

pub(super) fn allocate(file: &std::fs::File, bytes: u64) -> io::Result<()> {
    Ok(nix::fcntl::posix_fallocate(file, 0, bytes.try_into().map_err(io::Error::other)?)?)
}

/// Makes an ext4 file system in a new file, which takes space only as it is written.
pub fn make_sparse_image(path: &Path, bytes: u64) -> io::Result<fs_err::File> {
    let image = fs_err::File::create_new(path)?;
    image.set_len(bytes)?;
    // A new file reads as zeros, so its inode tables and journal need not be written.
    let options = "nodiscard,lazy_itable_init=1,lazy_journal_init=1";
    let search_path = format!("/usr/sbin:/sbin:{}", std::env::var("PATH").unwrap_or_default());
    let mut mkfs = Command::new("mkfs.ext4");
    mkfs.env("PATH", search_path).args(["-q", "-F", "-m", "0", "-E", options]).arg(path);
    let output = mkfs.stdin(Stdio::null()).output().map_err(|error| {
        io::Error::other(format!("the host cannot run mkfs.ext4 ({error}); install e2fsprogs"))
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("mkfs.ext4 failed: {}", said.trim())));
    }
    Ok(image)
}

fn make_image(path: &Path, bytes: u64) -> io::Result<()> {
    let image = make_sparse_image(path, bytes)?;
    // This comes last, because mkfs zeroes blocks by punching holes.
    allocate(image.file(), bytes)?;
    image.sync_all()
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt};

    use super::*;

    fn volumes() -> (tempfile::TempDir, Volumes) {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let cluster = dir.path().join("demo");
        fs::create_dir(&cluster).unwrap();
        (dir, Volumes(cluster))
    }

    #[test]
    fn a_volume_takes_all_of_its_space_at_once_and_is_made_only_once() {
        let (_dir, volumes) = volumes();
        volumes.create("a", 32 << 20).unwrap();
        let first = fs::metadata(volumes.0.join("a").join(IMAGE)).unwrap();
        assert_eq!(first.len(), 32 << 20);
        assert!(first.blocks() * 512 >= first.len());

        volumes.create("a", 64 << 20).unwrap();
        let second = fs::metadata(volumes.0.join("a").join(IMAGE)).unwrap();
        assert_eq!((second.ino(), second.len()), (first.ino(), first.len()));
        volumes.create("tiny", 1).unwrap();
    }

    #[test]
    fn a_claim_that_would_take_the_last_of_the_disk_is_refused_and_leaves_nothing() {
        let (_dir, volumes) = volumes();
        for bytes in [disk::free_bytes(&volumes.0).unwrap(), u64::MAX] {
            assert_eq!(volumes.create("a", bytes).unwrap_err().kind(), io::ErrorKind::StorageFull);
        }
        assert_eq!(fs::read_dir(&volumes.0).unwrap().count(), 0);
    }

    #[test]
    fn a_plain_folder_of_an_earlier_release_is_not_hidden_by_an_image() {
        let (_dir, volumes) = volumes();
        fs::create_dir_all(volumes.0.join("a").join(DATA)).unwrap();
        volumes.create("a", 32 << 20).unwrap();
        assert!(!volumes.0.join("a").join(IMAGE).exists());
    }

    #[test]
    fn a_clusters_folder_that_is_away_is_not_made_afresh() {
        let (_dir, volumes) = volumes();
        fs::remove_dir(&volumes.0).unwrap();
        volumes.create("a", 32 << 20).unwrap_err();
        volumes.remove("a").unwrap_err();
        assert!(!volumes.0.exists());
    }
}
