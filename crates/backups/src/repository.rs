//! Where a policy keeps its backups: a directory, or a bucket.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use stockman_api::{BackupName, BackupPolicy, validation};
use stockman_disk as disk;
use stockman_pki::Files;
use tempfile::NamedTempFile;

use crate::{Error, Key, Opened, Result, archive, s3::Bucket};

/// In a cluster's folder, this holds what its backups share: its volumes and images.
pub(crate) const DATA: &str = "data";
const CONCURRENT_REMOVALS: usize = 8;

#[derive(Clone)]
pub struct Repository {
    backend: Backend,
    allowance: Option<Arc<Allowance>>,
}

#[derive(Clone)]
enum Backend {
    Directory(PathBuf),
    Bucket(Arc<Bucket>),
}

/// It is asked before each write of that many bytes, and may say why there is no room for them.
type Allowance = dyn Fn(u64) -> std::result::Result<(), String> + Send + Sync;

/// What a repository holds of one cluster, or of one store.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Folder {
    /// Oldest first.
    pub backups: Vec<BackupName>,
    pub bytes: u64,
}

impl Repository {
    /// `secret` is the content of the Secret that the policy names, if there is one. `home` is the
    /// folder for the home's own backups.
    pub fn of(policy: &BackupPolicy, secret: Option<&Files>, home: Option<&Path>) -> Result<Self> {
        validation::backup_policy(policy)?;
        let directory = match (&policy.spec.s3, &policy.spec.directory) {
            (Some(bucket), _) => {
                let secret = secret.ok_or_else(|| Error::NoSecret(bucket.secret.clone()))?;
                return Bucket::new(bucket, secret).map(Self::in_bucket);
            }
            (None, Some(directory)) => Path::new(directory),
            (None, None) => home.ok_or(Error::NoHome)?,
        };
        Ok(Self { backend: Backend::Directory(directory.to_owned()), allowance: None })
    }

    pub(crate) fn in_bucket(bucket: Bucket) -> Self {
        Self { backend: Backend::Bucket(Arc::new(bucket)), allowance: None }
    }

    /// The same repository, whose writes have to pass that check.
    pub fn limited_by(&self, allowance: Arc<Allowance>) -> Self {
        Self { backend: self.backend.clone(), allowance: Some(allowance) }
    }

    fn spend(&self, bytes: u64) -> Result<()> {
        self.allowance.as_ref().map_or(Ok(()), |allows| allows(bytes).map_err(Error::NoRoom))
    }

    /// Returns `None` for a bucket.
    pub fn directory(&self) -> Option<&Path> {
        match &self.backend {
            Backend::Directory(directory) => Some(directory),
            Backend::Bucket(_) => None,
        }
    }

    /// The backups whose names begin with `start`, oldest first.
    pub async fn list(&self, start: &str) -> Result<Vec<BackupName>> {
        let folders = self.folders(start).await?.into_values();
        let mut names: Vec<BackupName> = folders.flat_map(|folder| folder.backups).collect();
        names.sort();
        Ok(names)
    }

    /// Sums up the files whose names begin with `start`.
    pub async fn folders(&self, start: &str) -> Result<BTreeMap<String, Folder>> {
        let mut folders = BTreeMap::<String, Folder>::new();
        for (file, bytes) in self.files(start).await? {
            let folder = file.split('/').next().unwrap_or_default();
            if BackupName::is_folder(folder) {
                let folder = folders.entry(folder.to_owned()).or_default();
                folder.backups.extend(file.parse());
                folder.bytes += bytes;
            }
        }
        folders.values_mut().for_each(|folder| folder.backups.sort());
        Ok(folders)
    }

    /// The files whose names begin with `start`, with their sizes.
    pub(crate) async fn files(&self, start: &str) -> Result<Vec<(String, u64)>> {
        match &self.backend {
            Backend::Directory(directory) => {
                let (directory, start) = (directory.clone(), start.to_owned());
                blocking(move || {
                    let mut found = Vec::new();
                    find_files(&directory, "", &start, &mut found)?;
                    Ok(found)
                })
                .await
            }
            Backend::Bucket(bucket) => bucket.list(start).await,
        }
    }

    pub(crate) async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.files(name).await?.iter().any(|(file, _)| file == name))
    }

    /// Stores the file `sealed`, whole or not at all. It removes no other backup.
    pub async fn add(&self, name: &BackupName, sealed: &Path) -> Result<()> {
        self.spend(fs_err::metadata(sealed)?.len())?;
        match &self.backend {
            Backend::Directory(directory) => {
                let (path, sealed) = (directory.join(name.to_string()), sealed.to_owned());
                let copy = move |draft: &mut NamedTempFile| fs_err::copy(sealed, draft).map(drop);
                blocking(move || keep_file(&path, copy)).await
            }
            Backend::Bucket(bucket) => bucket.put(&name.to_string(), sealed).await,
        }
    }

    /// Stores a small file, whole or not at all.
    pub(crate) async fn write(&self, name: &str, content: Bytes) -> Result<()> {
        self.spend(content.len() as u64)?;
        match &self.backend {
            Backend::Directory(directory) => {
                keep_file(&directory.join(name), |draft| draft.write_all(&content))
            }
            Backend::Bucket(bucket) => bucket.write(name, content).await,
        }
    }

    pub(crate) async fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        match &self.backend {
            Backend::Directory(directory) => {
                content = fs_err::read(directory.join(name)).map_err(absence)?
            }
            Backend::Bucket(bucket) => bucket.get(name, &mut content).await?,
        }
        Ok(content)
    }

    pub(crate) async fn get(&self, name: &str, scratch: &Path) -> Result<std::fs::File> {
        match &self.backend {
            Backend::Directory(directory) => {
                Ok(fs_err::File::open(directory.join(name)).map_err(absence)?.into())
            }
            Backend::Bucket(bucket) => {
                let mut copy = disk::draft(scratch)?;
                bucket.get(name, &mut copy).await?;
                Ok(copy.reopen()?)
            }
        }
    }

    /// Asks for the file itself, since a listing may lag. Not knowing is an error.
    pub(crate) async fn is_gone(&self, name: &str) -> Result<bool> {
        let found = match &self.backend {
            Backend::Directory(directory) => {
                fs_err::metadata(directory.join(name)).map(drop).map_err(absence)
            }
            Backend::Bucket(bucket) => bucket.get(name, &mut io::sink()).await,
        };
        match found {
            Err(error) if error.is_absence() => Ok(true),
            other => other.map(|()| false),
        }
    }

    /// Succeeds if the backup is already gone, so it is safe to repeat. What it shares with other
    /// backups stays, until [`crate::ClusterData::remove_unused`].
    pub async fn remove(&self, name: &BackupName) -> Result<()> {
        self.remove_file(&name.to_string()).await
    }

    pub(crate) async fn remove_file(&self, name: &str) -> Result<()> {
        match &self.backend {
            Backend::Directory(directory) => {
                disk::optional(fs_err::remove_file(directory.join(name)))?;
                // The folders go with their last file, as they do in a bucket.
                let folders = Path::new(name).ancestors().skip(1);
                for folder in folders.filter(|folder| !folder.as_os_str().is_empty()) {
                    if std::fs::remove_dir(directory.join(folder)).is_err() {
                        break;
                    }
                }
                Ok(())
            }
            Backend::Bucket(bucket) => bucket.delete(name).await,
        }
    }

    pub(crate) async fn remove_files(&self, names: Vec<String>) -> Result<()> {
        let removals = names.into_iter().map(|name| async move { self.remove_file(&name).await });
        stream::iter(removals).buffer_unordered(CONCURRENT_REMOVALS).try_collect().await
    }

    /// Removes all that Stockman has put in the folder. The backups go first, so that none is left
    /// that lacks its data.
    pub async fn erase(&self, folder: &str) -> Result<()> {
        if !BackupName::is_folder(folder) {
            return Ok(());
        }
        let files = self.files(&format!("{folder}/")).await?.into_iter().map(|(file, _)| file);
        let (backups, mut rest): (Vec<String>, _) =
            files.partition(|file| file.parse::<BackupName>().is_ok());
        rest.retain(|file| file.starts_with(&format!("{folder}/{DATA}/")) || is_draft(file));
        self.remove_files(backups).await?;
        self.remove_files(rest).await
    }

    /// Reads the backup's own file in full. Its snapshot is put in `scratch`.
    pub async fn open(&self, name: &BackupName, key: &Key, scratch: &Path) -> Result<Opened> {
        let sealed = self.get(&name.to_string(), scratch).await?;
        let key = key.clone();
        let mut snapshot = disk::draft(scratch)?;
        blocking(move || {
            let (origin, contents) = archive::open(&key, sealed, &mut snapshot)?;
            Ok(Opened { origin, snapshot, contents })
        })
        .await
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Returns true for what a manager leaves in a directory if it is killed as it writes.
pub(crate) fn is_draft(file: &str) -> bool {
    file.rsplit('/').next().is_some_and(|name| name.starts_with(".draft-"))
}

fn absence(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::NotFound { Error::Absent(error) } else { Error::Io(error) }
}

fn keep_file(path: &Path, fill: impl FnOnce(&mut NamedTempFile) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    disk::create_dir(folder, disk::PRIVATE)?;
    let mut draft = disk::draft(folder)?;
    fill(&mut draft)?;
    Ok(disk::keep(draft, path)?)
}

/// `within` is empty, or ends in a slash.
fn find_files(
    directory: &Path,
    within: &str,
    start: &str,
    found: &mut Vec<(String, u64)>,
) -> io::Result<()> {
    let entries = match fs_err::read_dir(directory.join(within)) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        // The directory may hold others' folders too, which are not ours to read.
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && within.len() > start.len()
                && within.matches('/').count() == 1 =>
        {
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    for entry in entries {
        let entry = entry?;
        let name = format!("{within}{}", entry.file_name().display());
        if !name.starts_with(start) && !start.starts_with(&format!("{name}/")) {
            continue;
        }
        let Some(metadata) = disk::optional(fs_err::metadata(entry.path()))? else { continue };
        let mut parts = name.split('/');
        let is_ours = parts.next().is_some_and(BackupName::is_folder)
            && parts.next().is_none_or(|second| second == DATA);
        if !metadata.is_dir() {
            found.push((name, metadata.len()));
        } else if is_ours {
            find_files(directory, &format!("{name}/"), start, found)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Origin;

    fn repository(spec: Value) -> Result<Repository> {
        Repository::of(
            &BackupPolicy::new("away", serde_json::from_value(spec).unwrap()),
            None,
            None,
        )
    }

    fn name(folder: &str, day: u8) -> BackupName {
        format!("{folder}/2026010{day}T000000.000Z.age").parse().unwrap()
    }

    #[tokio::test]
    async fn a_directory_lists_its_backups_oldest_first_and_removes_only_the_one_named() {
        let dir = tempfile::tempdir().unwrap();
        let directory = dir.path().join("backups");
        let repository = repository(json!({ "directory": directory, "keep": 1 })).unwrap();
        assert_eq!(repository.list("").await.unwrap(), []);

        let notes = directory.join("shop.1/notes.age");
        disk::write(&notes, "mine").unwrap();
        let all = [name("shop.1", 1), name("shop.12", 2), name("shop.1", 3)];
        for name in all.iter().rev() {
            repository.add(name, &notes).await.unwrap();
        }
        assert_eq!(repository.list("").await.unwrap(), all);
        for _ in 0..2 {
            repository.remove(&all[0]).await.unwrap();
        }
        assert_eq!(repository.list("shop.1/").await.unwrap(), [name("shop.1", 3)]);
        repository.erase("shop.1").await.unwrap();
        assert_eq!(repository.list("").await.unwrap(), [name("shop.12", 2)]);
        assert!(notes.exists());
    }

    #[tokio::test]
    async fn a_stored_backup_opens_and_a_missing_one_is_not_worth_a_retry() {
        let dir = tempfile::tempdir().unwrap();
        let repository = repository(json!({ "directory": dir.path() })).unwrap();
        let key = Key::generate();
        let snapshot = dir.path().join("snapshot");
        disk::write(&snapshot, "rows").unwrap();
        let sealed = disk::draft(dir.path()).unwrap();
        let origin = Origin::Store { credentials: Files::new(), home: json!(7) };
        archive::seal(&key, &origin, &snapshot, None, sealed.as_file()).unwrap();
        repository.add(&name("store.1", 1), sealed.path()).await.unwrap();

        let Opened { origin: found, snapshot: file, .. } =
            repository.open(&name("store.1", 1), &key, dir.path()).await.unwrap();
        assert_eq!(json!(found), json!(origin));
        assert_eq!(std::fs::read(file).unwrap(), b"rows");
        let error = repository.open(&name("store.1", 2), &key, dir.path()).await.err().unwrap();
        assert!(error.to_string().contains("20260102") && !error.is_retryable(), "{error}");
    }

    #[test]
    fn a_policy_that_is_invalid_or_lacks_its_secret_has_no_repository() {
        assert!(matches!(repository(json!({ "directory": "relative" })), Err(Error::Policy(_))));
        let s3 = json!({ "endpoint": "https://s3.test", "bucket": "backups", "secret": "keys" });
        let error = repository(json!({ "s3": s3 })).err().unwrap();
        assert_eq!(error.to_string(), "there is no Secret keys in stockman-system; add it");
    }
}
