//! Everything that one Kubernetes release needs, fetched once.

#[cfg(test)]
mod tests;

use std::{io, path::Path};

use stockman_api::{Digest, Role, Version, agent::File};

use crate::{
    Cache, Catalogue, Error, Files, Progress, Result,
    debian::{self, Apt},
    download::download,
    error::blocking,
    images,
    package::{NFT_LAUNCHER, Package, Source},
    unpack,
};

#[derive(Clone, Debug)]
pub struct Programs {
    files: Files,
    /// The same files, by the key of the package that they came from.
    pub(crate) packages: Vec<(Digest, Files)>,
}

impl Programs {
    fn of(packages: Vec<(Digest, Files)>) -> Self {
        Self { files: packages.iter().flat_map(|(_, files)| files.clone()).collect(), packages }
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Takes the programs from the cache. What it lacks is downloaded, verified and added.
    pub async fn fetch(
        cache: &Cache,
        catalogue: &Catalogue,
        release: Version,
        progress: Progress<'_>,
    ) -> Result<Self> {
        if std::env::consts::ARCH != "x86_64" {
            return Err(Error::Architecture);
        }
        let mut fetch = Fetch { cache, progress, lock: None, apt: None };
        let result = fetch.all(&catalogue.packages(release)?).await;
        let full =
            matches!(&result, Err(Error::Io(error)) if error.kind() == io::ErrorKind::StorageFull);
        if fetch.lock.is_some() {
            stockman_disk::remove(&cache.scratch_dir())?;
            if full {
                stockman_disk::remove(&cache.downloads_dir())?;
            }
        }
        if full { Err(Error::DiskFull(cache.root().to_owned())) } else { result }
    }

    /// Returns `None` if any would have to be downloaded. It leaves out the built-in images.
    pub fn cached(cache: &Cache, catalogue: &Catalogue, release: Version) -> Result<Option<Self>> {
        let packages = catalogue.packages(release)?;
        let recall = |package: &Package| Some((package.key(), cache.recall(package.key())?));
        Ok(packages.iter().map(recall).collect::<Option<_>>().map(Self::of))
    }

    pub fn for_role(&self, role: Role) -> Files {
        let needed = |path: &str| match path {
            "bin/etcd"
            | "bin/etcdutl"
            | "bin/kube-apiserver"
            | "bin/kube-controller-manager"
            | "bin/kube-scheduler" => role == Role::ControlPlane,
            "bin/kubectl" | "bin/helm" | "bin/coredns" | "bin/busybox" | "images.tar" => false,
            _ if path == "bin/nft" || path.starts_with("nft/") => true,
            _ => role == Role::Worker,
        };
        self.files
            .iter()
            .filter(|(path, _)| needed(path))
            .map(|(path, file)| (path.clone(), *file))
            .collect()
    }

    pub fn helm(&self) -> Option<File> {
        self.files.get("bin/helm").copied()
    }

    /// The archive of the built-in images.
    pub fn images(&self) -> Option<File> {
        self.files.get("images.tar").copied()
    }

    /// Makes the programs runnable by name, under `folder`.
    pub fn link(&self, cache: &Cache, folder: &Path) -> io::Result<()> {
        let link = |(path, file): (&String, &File)| {
            stockman_disk::link(&cache.path(file.sha256), &folder.join(path))
        };
        self.files.iter().try_for_each(link)
    }
}

struct Fetch<'a> {
    cache: &'a Cache,
    progress: Progress<'a>,
    lock: Option<fs_err::File>,
    apt: Option<Apt>,
}

impl Fetch<'_> {
    async fn all(&mut self, packages: &[Package]) -> Result<Programs> {
        let mut fetched = Vec::new();
        for package in packages {
            let files = match self.recall(package.key()).await? {
                Some(cached) => cached,
                None => self.package(package).await?,
            };
            fetched.push((package.key(), files));
        }
        let files = Programs::of(fetched.clone()).files;
        if let (Some(&busybox), Some(&coredns)) =
            (files.get("bin/busybox"), files.get("bin/coredns"))
        {
            let key = Digest::of_json(&(images::RECIPE, busybox, coredns));
            let cached = self.recall(key).await?;
            let cache = self.cache.clone();
            let build = move || {
                let built = images::build(&cache, busybox, coredns)?;
                cache.record(key, &built)?;
                Ok(built)
            };
            let built = match cached {
                Some(cached) => cached,
                None => blocking(build).await?,
            };
            fetched.push((key, built));
        }
        Ok(Programs::of(fetched))
    }

    /// On a miss, this process holds the lock, and no other has fetched the files meanwhile.
    async fn recall(&mut self, key: Digest) -> Result<Option<Files>> {
        if let Some(cached) = self.cache.recall(key) {
            return Ok(Some(cached));
        }
        if self.lock.is_none() {
            let cache = self.cache.clone();
            self.lock = Some(blocking(move || cache.lock()).await?);
        }
        let cache = self.cache.clone();
        blocking(move || match cache.recall(key) {
            Some(files) => Ok(Some(files)),
            None => cache.refill(key),
        })
        .await
    }

    async fn package(&mut self, package: &Package) -> Result<Files> {
        let Package { name, source, wanted } = package;
        let mut files = Files::new();
        let mut downloads = Vec::new();
        match source {
            Source::Archives(archives) => {
                for archive in archives {
                    let path = download(self.cache, archive, self.progress).await?;
                    downloads.push(path.clone());
                    let cache = self.cache.clone();
                    let name = archive.file_name().to_owned();
                    let wanted = *wanted;
                    files.extend(
                        blocking(move || unpack::archive(&cache, &path, &name, wanted)).await?,
                    );
                }
            }
            Source::Debian(source) => {
                let apt = match self.apt.take() {
                    Some(apt) => apt,
                    None => Apt::open(self.cache, None, self.progress)
                        .await
                        .map_err(debian::blame(self.cache, name))?,
                };
                files = self
                    .apt
                    .insert(apt)
                    .fetch(self.cache, name, *source, wanted, self.progress)
                    .await?;
            }
        }
        downloads.iter().try_for_each(|path| stockman_disk::remove(path))?;
        if let Some(missing) = wanted.iter().find(|path| !files.contains_key(**path)) {
            let file = missing.rsplit('/').next().unwrap_or_default().to_owned();
            return Err(Error::Incomplete { package: name.clone(), file });
        }
        if files.contains_key("nft/nft") {
            files.insert("bin/nft".to_owned(), self.cache.add(NFT_LAUNCHER.as_bytes())?);
        }
        self.cache.record(package.key(), &files)?;
        Ok(files)
    }
}
