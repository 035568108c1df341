//! The contract for volumes, for all of a home's clusters.

use std::{io, time::Duration};

use async_trait::async_trait;
use stockman_api::Fault;
use stockman_disk as disk;
use tempfile::TempPath;

use super::{layout::Host, volume_copies, volumes};
use crate::{IfMounted, Result, VolumeCopy, VolumeStore, faults::io_fault};

pub struct HomeVolumes(pub Host);

impl HomeVolumes {
    /// Work on a large image can take seconds, which must not hold up other tasks.
    async fn blocking<T: Send + 'static>(
        &self,
        namespace: &str,
        name: &str,
        work: impl FnOnce(&Host, &str, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (host, namespace, name) = (self.0.clone(), namespace.to_owned(), name.to_owned());
        let done = tokio::task::spawn_blocking(move || work(&host, &namespace, &name)).await;
        done.map_err(Fault::transient)?.map_err(io_fault)
    }
}

#[async_trait]
impl VolumeStore for HomeVolumes {
    async fn create(&self, namespace: &str, name: &str, bytes: u64) -> Result<()> {
        self.blocking(namespace, name, move |host, namespace, name| {
            host.volumes(namespace).create(name, bytes)
        })
        .await
    }

    async fn remove(&self, namespace: &str, name: &str) -> Result<()> {
        self.blocking(namespace, name, |host, namespace, name| host.volumes(namespace).remove(name))
            .await
    }

    async fn remove_all(&self, namespace: &str) -> Result<()> {
        let volumes = self.0.volumes(namespace);
        let removed = tokio::task::spawn_blocking(move || volumes.remove_all()).await;
        removed.map_err(Fault::transient)?.map_err(io_fault)
    }

    async fn prepare(&self, namespace: &str) -> Result<()> {
        disk::create_dir(&self.0.dir, disk::PRIVATE).map_err(io_fault)?;
        disk::create_dir(&self.0.volumes(namespace).0, disk::PRIVATE).map_err(io_fault)
    }

    async fn list(&self, namespace: &str) -> Result<Vec<String>> {
        self.0.volumes(namespace).list().map_err(io_fault)
    }

    async fn copy(&self, namespace: &str, name: &str) -> Result<Option<VolumeCopy>> {
        self.blocking(namespace, name, volume_copies::copy).await
    }

    async fn ensure_room(&self, bytes: u64) -> Result<()> {
        volumes::ensure_room(&self.0.dir, bytes).map_err(io_fault)
    }

    async fn draft(&self, bytes: u64) -> Result<TempPath> {
        volume_copies::draft(&self.0, bytes).map_err(io_fault)
    }

    async fn put(
        &self,
        namespace: &str,
        name: &str,
        copy: VolumeCopy,
        if_mounted: IfMounted,
    ) -> Result<()> {
        if if_mounted == IfMounted::PowerOff
            && let Some(machine) =
                volume_copies::holder(&self.0, namespace, name).map_err(io_fault)?
        {
            machine.presence().stop(Duration::ZERO).await.map_err(io_fault)?;
        }
        self.blocking(namespace, name, |host, namespace, name| {
            volume_copies::put(host, namespace, name, copy)
        })
        .await
    }
}
