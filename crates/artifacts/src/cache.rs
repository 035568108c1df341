//! The cache on disk: files named by their checksum, and a record of which package gave which.

use std::{
    collections::BTreeMap,
    fs::Permissions,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use stockman_api::{Digest, agent::File};
use stockman_disk as disk;
use tempfile::NamedTempFile;

/// Files by their install paths, such as `bin/kubelet`.
pub type Files = BTreeMap<String, File>;

const RECORDS: &str = "packages";
const BUNDLED: &str = "bundled";

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    /// A home's own copies, which are used before anything is downloaded again.
    pub(crate) spare: Option<PathBuf>,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self { root, spare: None }
    }

    /// Copies a package back in, if the home holds it whole. It needs the lock.
    pub(crate) fn refill(&self, key: Digest) -> io::Result<Option<Files>> {
        let Some(spare) = self.spare.clone().map(Self::new) else { return Ok(None) };
        let Some(files) = spare.recall(key) else { return Ok(None) };
        for file in files.values() {
            let copy = self.add(fs_err::File::open(spare.path(file.sha256))?)?;
            if copy != *file {
                return Ok(None);
            }
        }
        self.record(key, &files)?;
        Ok(Some(files))
    }

    pub(crate) fn home_has(&self, key: Digest) -> bool {
        self.spare.clone().is_some_and(|spare| Self::new(spare).recall(key).is_some())
    }

    /// Whether the package can be had with no download.
    pub(crate) fn has(&self, key: Digest) -> bool {
        self.recall(key).is_some() || self.home_has(key)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn files_dir(&self) -> PathBuf {
        self.root.join("files")
    }

    pub fn path(&self, sha256: Digest) -> PathBuf {
        self.files_dir().join(sha256.to_string())
    }

    pub(crate) fn downloads_dir(&self) -> PathBuf {
        self.root.join("downloads")
    }

    /// Holds unfinished work. It is emptied whenever the lock is taken.
    pub(crate) fn scratch_dir(&self) -> PathBuf {
        self.root.join("scratch")
    }

    fn record_path(&self, key: Digest) -> PathBuf {
        self.root.join(RECORDS).join(format!("{key}.json"))
    }

    /// Keeps other processes from writing until it is dropped.
    pub(crate) fn lock(&self) -> io::Result<fs_err::File> {
        disk::create_dir(&self.files_dir(), disk::SHARED)?;
        disk::create_dir(&self.downloads_dir(), disk::SHARED)?;
        let folder = fs_err::File::open(&self.root)?;
        folder.lock()?;
        disk::remove(&self.scratch_dir())?;
        disk::create_dir(&self.scratch_dir(), disk::SHARED)?;
        Ok(folder)
    }

    /// A package's files, if every one of them is here.
    pub(crate) fn recall(&self, key: Digest) -> Option<Files> {
        let files: Files = disk::read_json(&self.record_path(key)).ok()??;
        let present = |file: &File| {
            self.path(file.sha256).metadata().is_ok_and(|found| found.len() == file.size)
        };
        files.values().all(present).then_some(files)
    }

    pub(crate) fn record(&self, key: Digest, files: &Files) -> io::Result<()> {
        disk::write_json(&self.record_path(key), files)
    }

    pub(crate) fn draft(&self) -> io::Result<NamedTempFile> {
        disk::draft(&self.scratch_dir())
    }

    pub(crate) fn add(&self, mut content: impl Read) -> io::Result<File> {
        let mut draft = self.draft()?;
        io::copy(&mut content, draft.as_file_mut())?;
        self.keep(draft)
    }

    pub(crate) fn keep(&self, draft: NamedTempFile) -> io::Result<File> {
        let file = disk::measure(draft.path())?;
        draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
        disk::keep(draft, &self.path(file.sha256))?;
        Ok(file)
    }

    /// Copies a bundle's packages in. `progress` is told how many are done, and of how many.
    pub fn import(&self, bundle: &Cache, mut progress: impl FnMut(usize, usize)) -> io::Result<()> {
        let refuse = |cause: &str| io::Error::other(format!("{} {cause}", bundle.root.display()));
        if !bundle.root.join(BUNDLED).exists() {
            return Err(refuse("is not from an offline bundle; name the `programs` folder of one"));
        }
        let _lock = self.lock()?;
        let damaged = || refuse("is damaged; unpack the bundle again");
        let records =
            fs_err::read_dir(bundle.root.join(RECORDS))?.collect::<io::Result<Vec<_>>>()?;
        for (done, record) in records.iter().enumerate() {
            progress(done, records.len());
            let files: Files = disk::read_json(&record.path())?.ok_or_else(damaged)?;
            for file in files.values() {
                if self.add(fs_err::File::open(bundle.path(file.sha256))?)? != *file {
                    return Err(damaged());
                }
            }
            disk::write_json(&self.root.join(RECORDS).join(record.file_name()), &files)?;
        }
        Ok(())
    }

    /// Reads every file again, and removes those that no longer match their checksum.
    /// Returns how many those were.
    pub fn discard_damaged(&self) -> io::Result<usize> {
        let _lock = self.lock()?;
        let mut damaged = 0;
        for entry in fs_err::read_dir(self.files_dir())? {
            let path = entry?.path();
            if self.path(disk::measure(&path)?.sha256) != path {
                fs_err::remove_file(path)?;
                damaged += 1;
            }
        }
        Ok(damaged)
    }
}
