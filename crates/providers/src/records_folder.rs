//! Tells a folder of machines' records that is away from one that is empty.
//!
//! The folder gets a marker, and the home a note that there is such a marker. A folder that was
//! moved, or a mount point with nothing mounted, leaves the note without the marker. This needs no
//! running process, so it also holds after a reboot of the host.

use std::{
    io,
    path::{Path, PathBuf},
};

use stockman_disk as disk;

/// A folder and not a file, since earlier releases take every entry for a machine's folder.
const MARKER: &str = ".stockman";
const NOTES: &str = ".stockman-folders";

pub struct RecordsFolder {
    pub path: PathBuf,
    note: PathBuf,
}

fn notes(provider_dir: &Path) -> PathBuf {
    provider_dir.with_file_name(NOTES)
}

impl RecordsFolder {
    /// `provider_dir` is the provider's entry in the home, and `path` is that or lies in it.
    pub fn new(provider_dir: &Path, path: PathBuf) -> Self {
        let note = notes(provider_dir).join(provider_dir.file_name().unwrap_or_default());
        Self { path, note }
    }

    /// Removes the notes of every provider in the home, which is about to be removed itself.
    pub fn forget_all(provider_dir: &Path) -> io::Result<()> {
        disk::remove(&notes(provider_dir))
    }

    pub fn marker(&self) -> PathBuf {
        self.path.join(MARKER)
    }

    /// Never makes the folder itself, since a fresh one would be in the way of the real one.
    pub fn mark(&self) -> io::Result<()> {
        match fs_err::create_dir(self.marker()) {
            Ok(()) => {
                disk::hand_over(&self.marker())?;
                // A crash must not keep the note and lose the marker.
                fs_err::File::open(&self.path)?.sync_all()?;
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        disk::write(&self.note, "")
    }

    pub fn ensure_present(&self) -> io::Result<()> {
        if self.marker().try_exists()? || !self.note.try_exists()? {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} is missing, or is not the folder that held the machines; put it back, or remove {} if they are lost for good",
            self.path.display(),
            self.note.display()
        )))
    }
}
