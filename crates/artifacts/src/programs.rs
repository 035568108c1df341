//! Everything that one Kubernetes release needs, fetched once.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, io, path::Path};

use futures::future::join_all;
use stockman_api::{Digest, Role, Version, agent::File};

use crate::{
    Cache, Catalogue, Error, Files, Progress, Result,
    debian::{self, Apt},
    download::{download, is_served},
    error::blocking,
    images,
    package::{Package, SELF_CONTAINED, Source, launcher},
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
        let recall =
            |package: &Package| package.keys().find_map(|key| Some((key, cache.recall(key)?)));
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
            _ if path == "bin/pasta" || path.starts_with("pasta/") => false,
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

/// The catalogue's releases that are not at hand, and whose archives cannot be reached now.
pub async fn out_of_reach(cache: &Cache, catalogue: &Catalogue) -> BTreeSet<Version> {
    let check = async |release| {
        let package = catalogue.kubernetes(release).ok()?;
        let [Source::Archives(archives)] = &package.sources[..] else { return None };
        let are_served = join_all(archives.iter().map(is_served)).await;
        are_served.contains(&false).then_some(release)
    };
    join_all(not_at_hand(cache, catalogue).into_iter().map(check))
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// The catalogue's releases that neither the cache nor the home holds.
pub fn not_at_hand(cache: &Cache, catalogue: &Catalogue) -> BTreeSet<Version> {
    let is_held = |package: Package| package.keys().any(|key| cache.has(key));
    let releases = catalogue.releases().into_iter();
    releases.filter(|release| !catalogue.kubernetes(*release).is_ok_and(is_held)).collect()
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
            fetched.push(self.package(package).await?);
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

    /// Whichever source's files are at hand are kept, so that no machine's programs change with
    /// what a manager can reach that day.
    async fn package(&mut self, package: &Package) -> Result<(Digest, Files)> {
        let mut keys: Vec<Digest> = package.keys().collect();
        keys.sort_by_key(|key| (!self.cache.home_has(*key), !self.cache.has(*key)));
        for key in keys {
            if let Some(files) = self.recall(key).await? {
                return Ok((key, files));
            }
        }
        let mut unreached = None;
        for source in &package.sources {
            match (self.download(package, source).await, unreached.take()) {
                (Ok(files), _) => return Ok((package.key(source), files)),
                (Err(error @ Error::Download { .. }), _) => unreached = Some(error),
                (Err(debian @ Error::Debian { .. }), Some(archives)) => {
                    return Err(Error::NoSource {
                        archives: archives.into(),
                        debian: debian.into(),
                    });
                }
                (Err(error), _) => return Err(error),
            }
        }
        Err(unreached.unwrap_or_else(|| io::Error::other("it has no source").into()))
    }

    async fn download(&mut self, package: &Package, source: &Source) -> Result<Files> {
        let Package { name, wanted, .. } = package;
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
        for program in SELF_CONTAINED {
            if files.contains_key(&format!("{program}/{program}")) {
                let script = self.cache.add(launcher(program).as_bytes())?;
                files.insert(format!("bin/{program}"), script);
            }
        }
        self.cache.record(package.key(source), &files)?;
        Ok(files)
    }
}
