//! The documents of a command's `-f` arguments, each with the file that it came from.

mod check;
mod send;
mod shelf;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use stockman_api::{
    Cluster, Object, ObjectKey,
    manifest::{self, Document},
};

use crate::{home::Home, session::Session};
pub use send::Effect;

pub struct Manifests(Vec<Entry>);

struct Entry {
    file: String,
    document: Document,
}

impl Entry {
    /// The start of any message about this document.
    fn place(&self) -> String {
        format!("{}: {}", self.file, self.document.title())
    }
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files: Vec<PathBuf> =
        fs_err::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|file| {
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is = |extension: &str| {
            file.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
        };
        !hidden && file.is_file() && ["yaml", "yml", "json"].into_iter().any(is)
    });
    files.sort();
    Ok(files)
}

impl Manifests {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn demo() -> Result<Self> {
        let mut manifests = Self::none();
        manifests
            .add("the demo manifest", &include_bytes!("../../../../examples/demo.yaml")[..])?;
        Ok(manifests)
    }

    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut manifests = Self::none();
        for path in paths {
            let before = manifests.0.len();
            if path == Path::new("-") {
                manifests.add("standard input", std::io::stdin())?;
            } else {
                for file in files_in(path)? {
                    manifests.add(&file.to_string_lossy(), fs_err::File::open(&file)?)?;
                }
            }
            ensure!(
                manifests.0.len() > before,
                "{}: it holds no objects; see examples/demo.yaml",
                path.display()
            );
        }
        Ok(manifests)
    }

    /// Read, placed and checked against what the store holds.
    pub async fn checked(
        home: &Home,
        paths: &[PathBuf],
        namespace: Option<&str>,
    ) -> Result<(Self, Session)> {
        let mut manifests = Self::read(paths)?;
        let session = Session::open(home).await?;
        let stored: Vec<Cluster> = session.list().await?;
        manifests.place(namespace, &stored)?;
        manifests.check(session.list().await?, &stored, &home.catalogue()?.releases())?;
        Ok((manifests, session))
    }

    fn add(&mut self, file: &str, content: impl Read) -> Result<()> {
        let mut bytes = Vec::new();
        content.take(manifest::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let documents = manifest::parse(&bytes).with_context(|| file.to_owned())?;
        self.0.extend(
            documents.into_iter().map(|document| Entry { file: file.to_owned(), document }),
        );
        Ok(())
    }

    fn objects(&self) -> impl Iterator<Item = &Object> {
        self.0.iter().filter_map(|entry| entry.document.object.as_ref())
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        self.objects().map(Object::key).collect()
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.objects().filter_map(|object| match object {
            Object::Cluster(cluster) => Some(&**cluster),
            _ => None,
        })
    }

    /// Gives every document its namespace: its own, `chosen`, a Cluster's name, or that of the
    /// only Cluster in its file, in the manifests or in the store.
    pub fn place(&mut self, chosen: Option<&str>, stored: &[Cluster]) -> Result<()> {
        let mut homes = Vec::new();
        for entry in self.0.iter_mut().filter(|entry| entry.document.is_namespaced()) {
            let is_cluster = entry.document.kind() == "Cluster";
            let namespace = match (entry.document.namespace(), chosen) {
                (Some(own), Some(chosen)) if own != chosen => {
                    bail!(
                        "{}: metadata.namespace: it is {own}, and -n says {chosen}; drop one",
                        entry.place()
                    )
                }
                (Some(namespace), _) | (None, Some(namespace)) => namespace.to_owned(),
                (None, None) if is_cluster => entry.document.name().to_owned(),
                (None, None) => continue,
            };
            entry.document.set_namespace(&namespace);
            homes.extend(is_cluster.then(|| (entry.file.clone(), namespace)));
        }
        for entry in self
            .0
            .iter_mut()
            .filter(|e| e.document.is_namespaced() && e.document.namespace().is_none())
        {
            let choices: [Vec<String>; 3] = [
                homes
                    .iter()
                    .filter(|(file, _)| *file == entry.file)
                    .map(|(_, home)| home.clone())
                    .collect(),
                homes.iter().map(|(_, home)| home.clone()).collect(),
                stored.iter().filter_map(ResourceExt::namespace).collect(),
            ];
            match choices.iter().find(|namespaces| !namespaces.is_empty()).map(Vec::as_slice) {
                Some([only]) => entry.document.set_namespace(only),
                _ => bail!(
                    "{}: metadata.namespace: it is missing; set it to the cluster's, or pass -n",
                    entry.place()
                ),
            }
        }
        Ok(())
    }
}
