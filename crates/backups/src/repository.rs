//! Where a policy keeps its backups: a directory, or a bucket.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stockman_api::{BackupPolicy, validation};
use stockman_disk as disk;
use stockman_pki::Files;
use tempfile::NamedTempFile;

use crate::{BackupName, Key, Origin, s3::S3};

pub struct Repository(Place);

enum Place {
    Directory(PathBuf),
    Bucket(Box<S3>),
}

impl Repository {
    /// `secret` is the content of the Secret that the policy names, if there is one.
    pub fn of(policy: &BackupPolicy, secret: Option<&Files>) -> Result<Self> {
        validation::backup_policy(policy)?;
        let Some(bucket) = &policy.spec.s3 else {
            return Ok(Self(Place::Directory(
                policy.spec.directory.clone().unwrap_or_default().into(),
            )));
        };
        let secret = secret.with_context(|| {
            format!("there is no Secret {} in stockman-system; add it", bucket.secret)
        })?;
        Ok(Self(Place::Bucket(Box::new(S3::new(bucket, secret)?))))
    }

    /// The backups whose names begin with `start`, oldest first.
    pub async fn list(&self, start: &str) -> Result<Vec<BackupName>> {
        let names = match &self.0 {
            Place::Directory(directory) => files_in(directory)?,
            Place::Bucket(bucket) => bucket.list(start).await?,
        };
        let mut names: Vec<BackupName> = names
            .iter()
            .filter(|name| name.starts_with(start))
            .filter_map(|name| name.parse().ok())
            .collect();
        names.sort();
        Ok(names)
    }

    /// Only once the new backup is stored do the oldest of its folder go, down to `keep`.
    pub async fn add(&self, name: &BackupName, sealed: &Path, keep: usize) -> Result<()> {
        match &self.0 {
            Place::Directory(directory) => {
                let folder = directory.join(&name.folder);
                disk::create_dir(&folder, disk::PRIVATE)?;
                let draft = disk::draft(&folder)?;
                tokio::fs::copy(sealed, draft.path()).await?;
                disk::keep(draft, &directory.join(name.to_string()))?;
            }
            Place::Bucket(bucket) => bucket.put(&name.to_string(), sealed).await?,
        }
        let mut others = self.list(&format!("{}/", name.folder)).await?;
        others.retain(|other| other.to_string() != name.to_string());
        for old in others.iter().rev().skip(keep.saturating_sub(1)).map(BackupName::to_string) {
            match &self.0 {
                Place::Directory(directory) => disk::remove(&directory.join(old))?,
                Place::Bucket(bucket) => bucket.delete(&old).await?,
            }
        }
        Ok(())
    }

    /// What the backup holds, and its snapshot as a file in `scratch`.
    pub async fn open(
        &self,
        name: &BackupName,
        key: &Key,
        scratch: &Path,
    ) -> Result<(Origin, NamedTempFile)> {
        let sealed = match &self.0 {
            Place::Directory(directory) => {
                fs_err::File::open(directory.join(name.to_string()))?.into()
            }
            Place::Bucket(bucket) => {
                let mut copy = disk::draft(scratch)?;
                bucket.get(&name.to_string(), &mut copy).await?;
                copy.reopen()?
            }
        };
        let (key, mut snapshot) = (key.clone(), disk::draft(scratch)?);
        let open = move || Ok((crate::open(&key, sealed, &mut snapshot)?, snapshot));
        tokio::task::spawn_blocking(open).await?
    }
}

/// As `folder/file`.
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
