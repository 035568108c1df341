//! Files that appear whole or not at all, and that belong to the owner of their folder.
//!
//! The manager runs as root inside a user's home and cache. Handing over what it writes lets that
//! user's own commands read and remove it.
//!
//! Every error names its file. Its `io::ErrorKind` is that of its source, and tells a full disk or
//! a damaged file from other failures.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs::{DirBuilder, File},
    io::{self, ErrorKind, Read, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown, symlink},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    unistd::{Whence, lseek},
};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest as _, Sha256};
use stockman_api::agent;
use tempfile::NamedTempFile;

pub const PRIVATE: u32 = 0o700;
pub const SHARED: u32 = 0o755;

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}; free some space there", path.display())]
    DiskFull { path: PathBuf, source: io::Error },
    #[error("{} is damaged: {source}", path.display())]
    Damaged { path: PathBuf, source: serde_json::Error },
}

/// The folder that holds `path`. For a bare name, that is the current one.
fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if folder.as_os_str().is_empty() => Path::new("."),
        Some(folder) => folder,
        None => path,
    }
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |source| {
        let path = path.to_owned();
        match source.kind() {
            kind @ ErrorKind::StorageFull => {
                io::Error::new(kind, FileError::DiskFull { path, source })
            }
            kind => io::Error::new(kind, FileError::Write { path, source }),
        }
    }
}

/// Gives `path` to the owner of its folder, if root made it in the folder of another user.
pub fn hand_over(path: &Path) -> io::Result<()> {
    let folder = fs_err::metadata(parent(path))?;
    if needs_handing_over(nix::unistd::geteuid().as_raw(), folder.uid()) {
        lchown(path, Some(folder.uid()), Some(folder.gid())).map_err(naming(path))?;
    }
    Ok(())
}

fn needs_handing_over(writer: u32, folder_owner: u32) -> bool {
    writer == 0 && folder_owner != 0
}

/// Creates missing parents too, as [`SHARED`].
pub fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if parent(path) != path {
        create_dir(parent(path), SHARED)?;
    }
    DirBuilder::new().recursive(true).mode(mode).create(path).map_err(naming(path))?;
    hand_over(path)
}

/// A private file in `folder`, which vanishes unless it is given to [`keep`].
pub fn draft(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".draft-").tempfile_in(folder).map_err(naming(folder))
}

/// Moves a draft to `path`. Once this returns, the file survives a loss of power.
pub fn keep(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    hand_over(draft.path())?;
    draft.as_file().sync_all().map_err(naming(path))?;
    draft.persist(path).map_err(|failed| naming(path)(failed.error))?;
    File::open(parent(path))?.sync_all()
}

/// Writes a file that only its owner can read. A file that has this content already is left untouched.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == content.as_ref()) {
        return Ok(());
    }
    create_dir(parent(path), SHARED)?;
    let mut file = draft(parent(path))?;
    file.write_all(content.as_ref()).map_err(naming(path))?;
    keep(file, path)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write(path, serde_json::to_vec_pretty(value)?)
}

/// Returns `None` when there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let Some(bytes) = optional(fs_err::read(path))? else { return Ok(None) };
    serde_json::from_slice(&bytes).map_err(|source| {
        io::Error::new(ErrorKind::InvalidData, FileError::Damaged { path: path.to_owned(), source })
    })
}

/// Points the symbolic link `path` at `target`.
pub fn link(target: &Path, path: &Path) -> io::Result<()> {
    if std::fs::read_link(path).is_ok_and(|old| old == target) {
        return Ok(());
    }
    create_dir(parent(path), SHARED)?;
    // The link is replaced in one step, so that a program is never missing for a moment.
    let mut drafts = tempfile::Builder::new();
    let draft = drafts.prefix(".draft-").make_in(parent(path), |at| symlink(target, at));
    draft.map_err(naming(path))?.persist(path).map_err(|failed| naming(path)(failed.error))?;
    hand_over(path)
}

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match optional(fs_err::symlink_metadata(path))? {
        Some(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Some(_) => fs_err::remove_file(path),
        None => Ok(()),
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."))
}

/// The free space on the disk of a folder, which need not exist yet.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = nix::sys::statvfs::statvfs(nearest_existing(path))?;
    Ok(disk.blocks_available() * disk.fragment_size())
}

pub fn total_bytes(path: &Path) -> io::Result<u64> {
    let disk = nix::sys::statvfs::statvfs(nearest_existing(path))?;
    Ok(disk.blocks() * disk.fragment_size())
}

pub fn is_same_disk(one: &Path, other: &Path) -> io::Result<bool> {
    let device = |path| fs_err::metadata(nearest_existing(path)).map(|found| found.dev());
    Ok(device(one)? == device(other)?)
}

/// The first stretch from `offset` on that is no hole. It moves the file's position.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    let start = match lseek(file, offset.cast_signed(), Whence::SeekData) {
        Err(Errno::ENXIO) => return Ok(None),
        other => other?,
    };
    Ok(Some(start.cast_unsigned()..lseek(file, start, Whence::SeekHole)?.cast_unsigned()))
}

/// A file's checksum and size.
pub fn measure(path: &Path) -> io::Result<agent::File> {
    let mut input = fs_err::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut size = 0;
    let mut buffer = vec![0; 1 << 18];
    loop {
        match input.read(&mut buffer)? {
            0 => return Ok(agent::File { sha256: hasher.into(), size }),
            read => {
                hasher.update(&buffer[..read]);
                size += read as u64;
            }
        }
    }
}

/// The links in `root`'s folders that lead to files named by their checksums, by their paths under
/// `root`. One that leads nowhere is left out.
pub fn linked_programs(root: &Path) -> io::Result<BTreeMap<String, agent::File>> {
    let mut programs = BTreeMap::new();
    for folder in optional(fs_err::read_dir(root))?.into_iter().flatten() {
        for link in std::fs::read_dir(folder?.path()).into_iter().flatten() {
            let link = link?.path();
            let describe = || {
                let sha256 = std::fs::read_link(&link).ok()?.file_name()?.to_str()?.parse().ok()?;
                let file = agent::File { sha256, size: link.metadata().ok()?.len() };
                Some((link.strip_prefix(root).ok()?.to_str()?.to_owned(), file))
            };
            programs.extend(describe());
        }
    }
    Ok(programs)
}
