//! Stores whole files in shards, reads them back, and removes what no backup uses any more.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use age::{pq::Identity, secrecy::ExposeSecret};
use ring::hmac;
use rustic_core::{Credentials, repofile::MasterKey};
use stockman_api::{BackupName, Digest};
use stockman_disk as disk;

use super::shard::Shard;
use crate::{
    Error, Key, Layout, Repository, Result, StoredFile,
    repository::{DATA, blocking, is_draft},
    stored_file::Part,
};

/// A shard's index and its list of chunks take about 10 MiB of memory at this size.
pub(super) const SHARD_BYTES: u64 = 256 << 20;
/// In a shard: a folder with an empty file for each backup that may use it, named as that backup is.
const USERS: &str = "users";
/// In a shard: it is damaged or half removed, so no new backup may rely on the chunks that it lists.
const RETIRED: &str = "retired";

/// The shards in one cluster's folder. While [`Self::remove_unused`] runs, nothing else may.
#[derive(Clone)]
pub struct ClusterData {
    pub repository: Repository,
    pub folder: String,
    pub key: Key,
}

fn derive(identity: &Identity, purpose: &str) -> Vec<u8> {
    let secret = hmac::Key::new(hmac::HMAC_SHA512, identity.to_string().expose_secret().as_bytes());
    hmac::sign(&secret, purpose.as_bytes()).as_ref().to_vec()
}

/// A shard's name begins with this, so a new backup key starts new shards that the old cannot open.
fn key_id(identity: &Identity) -> String {
    format!("{:.8}", Digest::of(derive(identity, "stockman shard name")).to_string())
}

fn master_key(identity: &Identity) -> Credentials {
    let bytes = derive(identity, "stockman shard key");
    let mut key = MasterKey::default();
    (key.encrypt, key.mac.k, key.mac.r) =
        (bytes[..32].to_vec(), bytes[32..48].to_vec(), bytes[48..].to_vec());
    Credentials::Masterkey(key)
}

impl ClusterData {
    fn path(&self, shard: &str) -> String {
        format!("{}/{DATA}/{shard}", self.folder)
    }

    /// A shard that turns out to be damaged is retired, so that the next backup is whole again.
    async fn in_shard<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Shard) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let identity = self.key.identities().find(|identity| name.starts_with(&key_id(identity)));
        let key = master_key(identity.ok_or(Error::WrongKey)?);
        let shard = Shard::new(self.repository.clone(), self.path(name), key);
        let result = blocking(move || work(shard)).await;
        if let Err(Error::Damaged(_)) = &result
            && let Err(error) = self.mark(name, RETIRED).await
        {
            tracing::warn!("cannot mark {} as damaged: {error}", self.path(name));
        }
        result
    }

    async fn mark(&self, shard: &str, file: &str) -> Result<()> {
        self.repository.write(&format!("{}/{file}", self.path(shard)), Default::default()).await
    }

    async fn shard_for(&self, name: &str, offset: u64) -> Result<String> {
        let stem = format!("{}-{name}-{}", key_id(&self.key.newest), offset / SHARD_BYTES);
        let mut attempt = 0;
        while self.repository.has(&format!("{}-{attempt}/{RETIRED}", self.path(&stem))).await? {
            attempt += 1;
        }
        Ok(format!("{stem}-{attempt}"))
    }

    /// Stores the chunks that earlier backups of the file of that name lack. The file must not
    /// change meanwhile.
    pub async fn store(
        &self,
        backup: &BackupName,
        name: &str,
        layout: Layout,
        path: &Path,
    ) -> Result<StoredFile> {
        let file = Arc::new(fs_err::File::open(path)?.into_file());
        let bytes = file.metadata()?.len();
        let stretch = if layout == Layout::Blocks { SHARD_BYTES } else { bytes };
        let (mut parts, mut end) = (Vec::new(), 0);
        while let Some(data) = disk::next_data(&file, end)? {
            let offset = data.start - data.start % stretch;
            end = bytes.min(offset + stretch);
            let shard = self.shard_for(name, offset).await?;
            // This comes first, so that the leavings of a backup that is cut short are found.
            self.mark(&shard, &format!("{USERS}/{}", backup.file())).await?;
            let (label, file) = (backup.file(), file.clone());
            let store = move |shard: Shard| shard.store(&label, layout, file, offset..end);
            let snapshot = self.in_shard(&shard, store).await?;
            parts.push(Part { offset, bytes: end - offset, shard, snapshot });
        }
        Ok(StoredFile { bytes, layout, parts })
    }

    /// Reads every byte, and fails unless all are genuine. `into` has to read as zeros beforehand.
    pub async fn read(&self, stored: &StoredFile, into: Option<&Path>) -> Result<()> {
        let mut file: Option<Arc<File>> = None;
        if let Some(path) = into {
            let opened = fs_err::OpenOptions::new().write(true).open(path)?;
            opened.set_len(stored.bytes)?;
            file = Some(Arc::new(opened.into_file()));
        }
        for Part { offset, bytes, shard, snapshot } in stored.parts.iter().cloned() {
            let file = file.clone();
            let write = move |data: &[u8], at: u64| {
                file.as_ref().map_or(Ok(()), |file| file.write_all_at(data, offset + at))
            };
            self.in_shard(&shard, move |shard| shard.read(&snapshot, bytes, write)).await?;
        }
        Ok(())
    }

    /// Frees what only removed backups used, and what backups that were cut short have left.
    pub async fn remove_unused(&self) -> Result<()> {
        let files = self.repository.files(&format!("{}/", self.folder)).await?;
        let (drafts, files): (Vec<String>, Vec<String>) =
            files.into_iter().map(|(file, _)| file).partition(|file| is_draft(file));
        self.repository.remove_files(drafts).await?;

        let mut is_gone = BTreeMap::new();
        let mut shards = BTreeMap::<&str, Vec<&str>>::new();
        for file in &files {
            if let Ok(backup) = file.parse::<BackupName>() {
                is_gone.insert(backup.file(), false);
            } else if let Some(within) = file.strip_prefix(&self.path(""))
                && let Some((shard, file)) = within.split_once('/')
            {
                shards.entry(shard).or_default().push(file);
            }
        }
        for (shard, files) in shards {
            let users = files.iter().filter_map(|file| file.strip_prefix(USERS)?.strip_prefix('/'));
            let mut former = Vec::new();
            for user in users.clone() {
                if !is_gone.contains_key(user) {
                    let gone = self.repository.is_gone(&format!("{}/{user}", self.folder)).await?;
                    is_gone.insert(user.to_owned(), gone);
                }
                former.extend(is_gone[user].then(|| user.to_owned()));
            }
            let is_retired = files.contains(&RETIRED);
            // A listing that shows no user at all may be wrong, unless the removal has begun.
            if former.len() == users.count() && (is_retired || !former.is_empty()) {
                let living = is_gone.iter().filter(|(_, gone)| !**gone).map(|(user, _)| user);
                self.remove_shard(shard, &files, living.collect()).await?;
            } else if !former.is_empty() && !is_retired {
                self.forget(shard, former).await?;
            }
        }
        Ok(())
    }

    /// The listing may have missed the mark of one of the `living` backups, so each is asked for.
    async fn remove_shard(&self, shard: &str, files: &[&str], living: Vec<&String>) -> Result<()> {
        let path = |file: &str| format!("{}/{file}", self.path(shard));
        for backup in living {
            if !self.repository.is_gone(&path(&format!("{USERS}/{backup}"))).await? {
                return Ok(());
            }
        }
        self.mark(shard, RETIRED).await?;
        let others = files.iter().filter(|file| **file != RETIRED);
        self.repository.remove_files(others.map(|file| path(file)).collect()).await?;
        self.repository.remove_file(&path(RETIRED)).await
    }

    async fn forget(&self, shard: &str, users: Vec<String>) -> Result<()> {
        let marks = users.iter().map(|user| format!("{}/{USERS}/{user}", self.path(shard)));
        let marks = marks.collect();
        match self.in_shard(shard, move |shard| shard.forget(&users)).await {
            // Such a shard goes whole, with its last user.
            Err(Error::Damaged(_) | Error::WrongKey) => Ok(()),
            Err(error) => Err(error),
            Ok(()) => self.repository.remove_files(marks).await,
        }
    }
}
