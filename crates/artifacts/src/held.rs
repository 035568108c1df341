//! The programs that one home runs, kept inside it.
//!
//! The cache is the user's to clear at any time, so nothing that runs may depend on it. On one file
//! system these are hard links to the cache's files, and take no space.

use std::{
    collections::BTreeSet,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use stockman_api::{Digest, agent::File};
use stockman_disk as disk;

use crate::{Cache, Files, Programs};

/// A file that is newer than this may be about to be used.
const GRACE: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug)]
pub struct HeldPrograms(Cache);

impl Cache {
    /// Has this cache refill itself from a home's programs before it downloads anything.
    pub fn with_spare(mut self, held: &HeldPrograms) -> Self {
        self.spare = Some(held.0.root().to_owned());
        self
    }
}

impl HeldPrograms {
    pub fn new(root: PathBuf) -> Self {
        Self(Cache::new(root))
    }

    pub fn files_dir(&self) -> PathBuf {
        self.0.files_dir()
    }

    pub fn path(&self, sha256: Digest) -> PathBuf {
        self.0.path(sha256)
    }

    pub fn hold(&self, cache: &Cache, programs: &Programs) -> io::Result<()> {
        for (key, files) in &programs.packages {
            files
                .values()
                .try_for_each(|file| self.hold_as(&cache.path(file.sha256), file.sha256))?;
            self.0.record(*key, files)?;
        }
        Ok(())
    }

    /// Holds any file under its checksum. It is copied, since its owner may overwrite it in place.
    pub fn hold_file(&self, source: &Path) -> io::Result<File> {
        let file = disk::measure(source)?;
        if !self.path(file.sha256).exists() {
            self.copy(source, file.sha256)?;
        }
        Ok(file)
    }

    fn copy(&self, source: &Path, sha256: Digest) -> io::Result<()> {
        disk::create_dir(&self.files_dir(), disk::SHARED)?;
        let draft = disk::draft(&self.files_dir())?;
        fs_err::copy(source, draft.path())?;
        disk::keep(draft, &self.path(sha256))
    }

    pub fn hold_as(&self, source: &Path, sha256: Digest) -> io::Result<()> {
        let path = self.path(sha256);
        let fetched = fs_err::metadata(source)?.modified()?;
        // A source that is newer was fetched again, perhaps because the held file is damaged.
        if path.metadata().and_then(|held| held.modified()).is_ok_and(|held| held >= fetched) {
            return Ok(());
        }
        disk::create_dir(&self.files_dir(), disk::SHARED)?;
        let mut drafts = tempfile::Builder::new();
        match drafts
            .prefix(".draft-")
            .make_in(self.files_dir(), |to| std::fs::hard_link(source, to))
        {
            Ok(linked) => linked.persist(&path).map_err(|failed| failed.error),
            // It is on another file system, or another user's.
            Err(_) => self.copy(source, sha256),
        }
    }

    /// Makes the files runnable by name, under `folder`.
    pub fn link(&self, files: &Files, folder: &Path) -> io::Result<()> {
        files
            .iter()
            .try_for_each(|(path, file)| disk::link(&self.path(file.sha256), &folder.join(path)))
    }

    pub fn list(&self) -> io::Result<BTreeSet<Digest>> {
        let entries = disk::optional(fs_err::read_dir(self.files_dir()))?.into_iter().flatten();
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
    }

    /// Removes the files that are not in use, unless they arrived within the last hour.
    pub fn keep_only(&self, in_use: &BTreeSet<Digest>, now: SystemTime) -> io::Result<()> {
        for unused in self.list()?.difference(in_use) {
            // Making a link changes this time, and no other.
            let changed = fs_err::metadata(self.path(*unused))?.ctime().unsigned_abs();
            if SystemTime::UNIX_EPOCH + Duration::from_secs(changed) + GRACE < now {
                disk::remove(&self.path(*unused))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_file_outlives_its_source_and_goes_only_once_it_is_unused_and_old() {
        let folder = tempfile::tempdir().unwrap();
        let held = HeldPrograms::new(folder.path().join("programs"));
        let [used, unused] = ["used", "unused"].map(|name| {
            let source = folder.path().join(name);
            disk::write(&source, name).unwrap();
            let file = held.hold_file(&source).unwrap();
            std::fs::write(&source, "overwritten in place").unwrap();
            disk::remove(&source).unwrap();
            file.sha256
        });
        held.keep_only(&[used].into(), SystemTime::now()).unwrap();
        assert_eq!(held.list().unwrap(), [used, unused].into());
        held.keep_only(&[used].into(), SystemTime::now() + 2 * GRACE).unwrap();
        assert_eq!(held.list().unwrap(), [used].into());
        assert_eq!(std::fs::read(held.path(used)).unwrap(), b"used");
    }
}
