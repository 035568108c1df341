//! One cluster's volumes: folders that all of its machines can see. Their agents keep them apart.

use std::{io, os::unix::fs::PermissionsExt, path::PathBuf};

use stockman_api::validation;
use stockman_disk as disk;

pub struct Volumes(pub(super) PathBuf);

impl Volumes {
    /// The name comes from inside the cluster.
    fn folder(&self, name: &str) -> io::Result<PathBuf> {
        validation::dns_label("volume", name, 63).map_err(io::Error::other)?;
        Ok(self.0.join(name))
    }

    pub fn create(&self, name: &str) -> io::Result<()> {
        let data = self.folder(name)?.join("data");
        disk::create_dir(&self.0, disk::PRIVATE)?;
        fs_err::create_dir_all(&data)?;
        fs_err::set_permissions(data, PermissionsExt::from_mode(0o777))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        disk::remove(&self.folder(name)?)
    }

    pub fn remove_all(&self) -> io::Result<()> {
        disk::remove(&self.0)
    }
}
