//! Image archives that users have loaded, kept so that a cluster's later nodes get them too.

use std::{io, path::PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockman_api::{ClusterUid, Digest, agent::File};
use stockman_disk as disk;
use tempfile::NamedTempFile;

pub struct ImageStore {
    dir: PathBuf,
    changing: Mutex<()>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedImage {
    pub archive: File,
    pub names: Vec<String>,
}

impl ImageStore {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, changing: Mutex::default() }
    }

    fn index(&self, cluster_uid: &ClusterUid) -> PathBuf {
        self.dir.join(cluster_uid.as_str()).join("index.json")
    }

    pub fn path(&self, cluster_uid: &ClusterUid, archive: Digest) -> PathBuf {
        self.dir.join(cluster_uid.as_str()).join(archive.to_string())
    }

    fn stored(&self, cluster_uid: &ClusterUid) -> io::Result<Vec<LoadedImage>> {
        Ok(disk::read_json(&self.index(cluster_uid))?.unwrap_or_default())
    }

    /// The archives that hold the latest image of some name. Oldest first, for importing in order.
    pub fn list(&self, cluster_uid: &ClusterUid) -> io::Result<Vec<LoadedImage>> {
        let mut images = self.stored(cluster_uid)?;
        let mut named = std::collections::BTreeSet::new();
        images.reverse();
        images.retain(|image| {
            image.names.iter().filter(|name| named.insert((*name).clone())).count() > 0
        });
        images.reverse();
        Ok(images)
    }

    pub fn draft(&self, cluster_uid: &ClusterUid) -> io::Result<NamedTempFile> {
        disk::create_dir(&self.dir, disk::PRIVATE)?;
        disk::create_dir(&self.dir.join(cluster_uid.as_str()), disk::PRIVATE)?;
        disk::draft(&self.dir.join(cluster_uid.as_str()))
    }

    /// An archive that has lost all of its names stays until the next one is added, so that
    /// withdrawing a bad one brings back the one before.
    pub fn add(&self, cluster_uid: &ClusterUid, draft: NamedTempFile) -> io::Result<LoadedImage> {
        let names = stockman_artifacts::image_names(draft.path())?;
        let added = LoadedImage { archive: disk::measure(draft.path())?, names };
        let _changing = self.changing.lock();
        disk::keep(draft, &self.path(cluster_uid, added.archive.sha256))?;
        let mut kept = self.list(cluster_uid)?;
        kept.retain(|old| old.archive != added.archive);
        kept.push(added.clone());
        self.replace(cluster_uid, &kept)?;
        Ok(added)
    }

    pub fn withdraw(&self, cluster_uid: &ClusterUid, archive: Digest) -> io::Result<()> {
        let _changing = self.changing.lock();
        let mut kept = self.stored(cluster_uid)?;
        kept.retain(|image| image.archive.sha256 != archive);
        self.replace(cluster_uid, &kept)
    }

    fn replace(&self, cluster_uid: &ClusterUid, kept: &[LoadedImage]) -> io::Result<()> {
        let before = self.stored(cluster_uid)?;
        disk::write_json(&self.index(cluster_uid), &kept)?;
        let mut dropped =
            before.iter().filter(|old| kept.iter().all(|image| image.archive != old.archive));
        dropped.try_for_each(|old| disk::remove(&self.path(cluster_uid, old.archive.sha256)))
    }

    /// `cluster_uid` may come from a label that a user wrote, so it is checked before any removal.
    pub fn forget(&self, cluster_uid: &ClusterUid) -> io::Result<()> {
        match uuid::Uuid::try_parse(cluster_uid.as_str()) {
            Ok(_) => disk::remove(&self.dir.join(cluster_uid.as_str())),
            Err(_) => Ok(()),
        }
    }
}
