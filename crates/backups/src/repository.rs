//! Where a policy keeps its backups: a directory, or a bucket.

use std::{
    io,
    path::{Path, PathBuf},
};

use stockman_api::{BackupPolicy, validation};
use stockman_disk as disk;
use stockman_pki::Files;
use tempfile::NamedTempFile;

use crate::{BackupName, Error, Key, Origin, Result, archive, s3::Bucket};

pub struct Repository(Backend);

enum Backend {
    Directory(PathBuf),
    Bucket(Box<Bucket>),
}

impl Repository {
    /// `secret` is the content of the Secret that the policy names, if there is one.
    pub fn of(policy: &BackupPolicy, secret: Option<&Files>) -> Result<Self> {
        validation::backup_policy(policy)?;
        let Some(bucket) = &policy.spec.s3 else {
            return Ok(Self(Backend::Directory(
                policy.spec.directory.clone().unwrap_or_default().into(),
            )));
        };
        let secret = secret.ok_or_else(|| Error::NoSecret(bucket.secret.clone()))?;
        Bucket::new(bucket, secret).map(Self::in_bucket)
    }

    pub(crate) fn in_bucket(bucket: Bucket) -> Self {
        Self(Backend::Bucket(Box::new(bucket)))
    }

    /// The backups whose names begin with `start`, oldest first.
    pub async fn list(&self, start: &str) -> Result<Vec<BackupName>> {
        let mut names: Vec<BackupName> = self
            .files(start)
            .await?
            .iter()
            .filter(|name| name.starts_with(start))
            .filter_map(|name| name.parse().ok())
            .collect();
        names.sort();
        Ok(names)
    }

    /// It may return names with another start too.
    pub(crate) async fn files(&self, start: &str) -> Result<Vec<String>> {
        match &self.0 {
            Backend::Directory(directory) => files_in(directory),
            Backend::Bucket(bucket) => bucket.list(start).await,
        }
    }

    /// Stores the file `sealed`, whole or not at all. It removes no other backup.
    pub async fn add(&self, name: &BackupName, sealed: &Path) -> Result<()> {
        self.put(&name.to_string(), sealed).await
    }

    pub(crate) async fn put(&self, name: &str, sealed: &Path) -> Result<()> {
        match &self.0 {
            Backend::Directory(directory) => {
                let path = directory.join(name);
                let folder = path.parent().unwrap_or(directory);
                disk::create_dir(folder, disk::PRIVATE)?;
                let draft = disk::draft(folder)?;
                tokio::fs::copy(sealed, draft.path()).await?;
                Ok(disk::keep(draft, &path)?)
            }
            Backend::Bucket(bucket) => bucket.put(name, sealed).await,
        }
    }

    pub(crate) async fn get(&self, name: &str, scratch: &Path) -> Result<std::fs::File> {
        match &self.0 {
            Backend::Directory(directory) => match fs_err::File::open(directory.join(name)) {
                Ok(file) => Ok(file.into()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Absent(error)),
                Err(error) => Err(Error::Io(error)),
            },
            Backend::Bucket(bucket) => {
                let mut copy = disk::draft(scratch)?;
                bucket.get(name, &mut copy).await?;
                Ok(copy.reopen()?)
            }
        }
    }

    /// Succeeds if the backup is already gone, so it is safe to repeat.
    pub async fn remove(&self, name: &BackupName) -> Result<()> {
        match &self.0 {
            Backend::Directory(directory) => Ok(disk::remove(&directory.join(name.to_string()))?),
            Backend::Bucket(bucket) => bucket.delete(&name.to_string()).await,
        }
    }

    /// What the backup holds, and its snapshot as a file in `scratch`.
    pub async fn open(
        &self,
        name: &BackupName,
        key: &Key,
        scratch: &Path,
    ) -> Result<(Origin, NamedTempFile)> {
        let sealed = self.get(&name.to_string(), scratch).await?;
        let key = key.clone();
        let mut snapshot = disk::draft(scratch)?;
        let open = move || Ok((archive::open(&key, sealed, &mut snapshot)?, snapshot));
        tokio::task::spawn_blocking(open).await.map_err(io::Error::other)?
    }
}

/// Lists the files that are one folder deep, each as `folder/file`.
fn files_in(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for folder in disk::optional(fs_err::read_dir(directory))?.into_iter().flatten() {
        let folder = folder?;
        // The directory may hold others' files too, and folders that are not ours to read.
        for file in std::fs::read_dir(folder.path()).into_iter().flatten().flatten() {
            names.push(format!("{}/{}", folder.file_name().display(), file.file_name().display()));
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn repository(spec: Value) -> Result<Repository> {
        Repository::of(&BackupPolicy::new("away", serde_json::from_value(spec).unwrap()), None)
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
        archive::seal(&key, &origin, &snapshot, sealed.as_file()).unwrap();
        repository.add(&name("store.1", 1), sealed.path()).await.unwrap();

        let (found, file) = repository.open(&name("store.1", 1), &key, dir.path()).await.unwrap();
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
