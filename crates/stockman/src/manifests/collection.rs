//! The documents of a command's `-f` arguments, each with the file that it came from.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use serde_json::Value;
use stockman_api::{
    Cluster, Machine, Object, ObjectKey, Site, Version,
    manifest::{self, Document},
};
use stockman_gateways::flat;
use stockman_planner::AddonRendering;

use super::{
    files::{values, values_in},
    known::Known,
    origins::{Origins, set_origin},
};
use crate::{cli::Recursion, session::Session};

#[derive(Clone, Default)]
pub struct Manifests {
    pub(super) entries: Vec<Entry>,
    /// Flat Anthos documents, with their files. What they mean depends on what is stored.
    flat: Vec<(String, Value)>,
    /// The stored clusters that a template among these changes, as they would become.
    pub(super) followers: Vec<Cluster>,
    /// The objects of the add-ons that would change, once `prepare` has rendered them.
    pub renderings: Vec<Rendered>,
}

#[derive(Clone)]
pub struct Rendered {
    pub rendering: AddonRendering,
    /// Its values are a Secret's. With a credential that cannot read those, it has no objects.
    pub needs_secret: bool,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub file: String,
    pub document: Document,
}

impl Entry {
    /// The start of any message about this document.
    pub fn place(&self) -> String {
        format!("{}: {}", self.file, self.document.title())
    }
}

impl Manifests {
    pub fn demo(site: &str, release: Version) -> Result<Self> {
        let example = &include_bytes!("../../../../examples/demo.yaml")[..];
        let mut values = values_in("the demo manifest", example)?;
        for (_, cluster) in values.iter_mut().filter(|(_, value)| value["kind"] == "Cluster") {
            cluster["spec"]["site"] = site.into();
            cluster["spec"]["version"] = release.minor_name().into();
        }
        Self::of(values)
    }

    /// An Anthos document names no release, and gets the newest that is offered.
    pub async fn offer_only_what_can_be_had(
        &self,
        obtainable: impl Future<Output = Result<Vec<Version>>>,
        known: &mut Known,
    ) -> Result<()> {
        if !self.flat.is_empty() {
            known.offer.releases = obtainable.await?;
        }
        Ok(())
    }

    pub fn read(paths: &[PathBuf], recursion: Recursion) -> Result<Self> {
        Self::of(values(paths, recursion)?)
    }

    /// Places them, and checks them against what the store holds.
    pub async fn prepare(&mut self, session: &Session, namespace: Option<&str>) -> Result<()> {
        let mut known = Known::read(session).await?;
        self.offer_only_what_can_be_had(session.obtainable_releases(), &mut known).await?;
        self.place(namespace, &mut known)?;
        self.check(&known)?;
        self.renderings = self.render_addons(session, &known).await?;
        Ok(())
    }

    /// Writes into each document which file it is from.
    pub fn note_origins(&mut self, origins: &Origins) {
        for Entry { file, document } in &mut self.entries {
            set_origin(&mut document.value, origins.of_file(file).as_deref());
        }
    }

    /// Each with its file.
    pub fn documents(&self) -> Vec<(String, Value)> {
        self.entries.iter().map(|own| (own.file.clone(), own.document.value.clone())).collect()
    }

    pub fn of(values: Vec<(String, Value)>) -> Result<Self> {
        let (flat, native): (Vec<_>, Vec<_>) =
            values.into_iter().partition(|(_, value)| flat::is_flat(value));
        let mut manifests = Self { flat, ..Self::default() };
        for of_file in native.chunk_by(|one, other| one.0 == other.0) {
            manifests
                .extend(&of_file[0].0, of_file.iter().map(|(_, value)| value.clone()).collect())?;
        }
        Ok(manifests)
    }

    fn extend(&mut self, file: &str, values: Vec<Value>) -> Result<()> {
        let documents = manifest::documents(values).with_context(|| file.to_owned())?;
        self.entries.extend(
            documents.into_iter().map(|document| Entry { file: file.to_owned(), document }),
        );
        Ok(())
    }

    /// The manifests' own Sites become known, since their clusters may use them.
    fn expand(&mut self, chosen: Option<&str>, known: &mut Known) -> Result<()> {
        for object in self.objects() {
            if let Object::Site(site) = object {
                known.offer.sites.insert(site.name_any(), Site::clone(site));
            }
        }
        for (file, document) in std::mem::take(&mut self.flat) {
            let name = document["name"]
                .as_str()
                .map_or("an Anthos document".to_owned(), |name| format!("{name:?}"));
            let values =
                known.flat().expand(document, chosen).with_context(|| format!("{file}: {name}"))?;
            self.extend(&file, values)?;
        }
        Ok(())
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.entries.iter().filter_map(|entry| entry.document.object.as_ref())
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

    pub fn machines(&self) -> Vec<Machine> {
        let machine = |object: &Object| {
            if let Object::Machine(machine) = object { Some(Machine::clone(machine)) } else { None }
        };
        self.objects().filter_map(machine).collect()
    }

    /// Their owners were another store's, and the garbage collector would delete them for that.
    pub fn disowned(mut self) -> Self {
        for entry in &mut self.entries {
            if let Some(metadata) = entry.document.value["metadata"].as_object_mut() {
                metadata
                    .retain(|name, _| !["ownerReferences", "finalizers"].contains(&name.as_str()));
            }
        }
        self
    }

    /// The Machines, and the rest.
    pub fn machines_apart(self) -> (Self, Self) {
        let (machines, rest) =
            self.entries.into_iter().partition(|entry| entry.document.kind() == "Machine");
        (Self { entries: machines, ..Self::default() }, Self { entries: rest, ..Self::default() })
    }

    /// Gives every document its namespace: its own, `chosen`, a Cluster's name, or that of the
    /// only Cluster in its file, in the manifests or in the store.
    pub fn place(&mut self, chosen: Option<&str>, known: &mut Known) -> Result<()> {
        self.expand(chosen, known)?;
        let mut cluster_namespaces = Vec::new();
        for entry in self.entries.iter_mut().filter(|entry| entry.document.is_namespaced()) {
            let is_cluster = entry.document.kind() == "Cluster";
            let namespace = match (entry.document.namespace(), chosen) {
                (Some(written), Some(chosen)) if written != chosen => {
                    bail!(
                        "{}: metadata.namespace: it is {written}, and -n says {chosen}; drop one",
                        entry.place()
                    )
                }
                (Some(namespace), _) | (None, Some(namespace)) => namespace.to_owned(),
                (None, None) if is_cluster => entry.document.name().to_owned(),
                (None, None) => continue,
            };
            entry.document.set_namespace(&namespace);
            cluster_namespaces.extend(is_cluster.then(|| (entry.file.clone(), namespace)));
        }
        for entry in self
            .entries
            .iter_mut()
            .filter(|entry| entry.document.is_namespaced() && entry.document.namespace().is_none())
        {
            let choices: [Vec<String>; 3] = [
                cluster_namespaces
                    .iter()
                    .filter(|(file, _)| *file == entry.file)
                    .map(|(_, namespace)| namespace.clone())
                    .collect(),
                cluster_namespaces.iter().map(|(_, namespace)| namespace.clone()).collect(),
                known.clusters.iter().filter_map(ResourceExt::namespace).collect(),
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
