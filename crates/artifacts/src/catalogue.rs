//! Where each program comes from: the built-in list, with the user's own entries over it.

use std::{collections::BTreeMap, path::Path};

use jiff::civil::Date;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{Version, manifest};

use crate::{
    Error, Result,
    archive::Archive,
    package::{self, Package, Source, Tool},
};

const BUILT_IN: &[u8] = include_bytes!("../catalogue.yaml");

#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    kubernetes: BTreeMap<Version, Vec<Archive>>,
    /// By minor version.
    end_of_life: BTreeMap<String, Date>,
    tools: BTreeMap<Tool, Vec<Source>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entries {
    kubernetes: Option<BTreeMap<Version, Vec<Archive>>>,
    end_of_life: Option<BTreeMap<String, Date>>,
    tools: Option<BTreeMap<Tool, Vec<Archive>>>,
}

#[derive(Deserialize)]
struct RawEntries {
    kubernetes: Option<BTreeMap<Version, Value>>,
    tools: Option<BTreeMap<String, Value>>,
}

fn documents<T: DeserializeOwned>(file: &Path, bytes: &[u8]) -> Result<Vec<T>> {
    manifest::read_yaml(bytes)
        .map_err(|error| Error::Catalogue { file: file.into(), source: error.into() })
}

impl Catalogue {
    /// The release that the embedded store runs, whatever the user adds.
    pub const STORE_RELEASE: Version = Version { major: 1, minor: 34, patch: 3 };

    /// The built-in catalogue, with the entries of `user_file` over it if that exists.
    pub fn load(user_file: &Path) -> Result<Self> {
        let mut catalogue = Self::default();
        catalogue.add(Path::new("the built-in catalogue"), BUILT_IN)?;
        for (tool, sources) in &mut catalogue.tools {
            sources.extend(tool.in_debian().map(Source::Debian));
        }
        if let Some(bytes) = stockman_disk::optional(fs_err::read(user_file))? {
            catalogue.add(user_file, &bytes)?;
        }
        Ok(catalogue)
    }

    /// Lays the entries over its own. `file` is only for messages.
    pub fn add(&mut self, file: &Path, bytes: &[u8]) -> Result<()> {
        for entries in documents::<Entries>(file, bytes)? {
            self.kubernetes.extend(entries.kubernetes.into_iter().flatten());
            self.end_of_life.extend(entries.end_of_life.into_iter().flatten());
            for (tool, archives) in entries.tools.into_iter().flatten() {
                self.tools.insert(tool, vec![Source::Archives(archives)]);
            }
        }
        Ok(())
    }

    /// The user's entries that a cluster of that release relies on, as one document of the file.
    /// The release's own is there even if it is built in, since a later Stockman may lack it.
    pub fn entries_for(user_file: &Path, release: Version) -> Result<Value> {
        let own = stockman_disk::optional(fs_err::read(user_file))?.unwrap_or_default();
        let mut chosen = json!({ "kubernetes": {}, "tools": {} });
        for (is_users, bytes) in [(false, BUILT_IN), (true, &own[..])] {
            for document in documents::<RawEntries>(user_file, bytes)? {
                if let Some(archives) = document.kubernetes.and_then(|mut all| all.remove(&release))
                {
                    chosen["kubernetes"][release.to_string()] = archives;
                }
                for (tool, archives) in document.tools.into_iter().flatten().filter(|_| is_users) {
                    chosen["tools"][tool] = archives;
                }
            }
        }
        Ok(chosen)
    }

    /// Adds those releases of [`Self::entries_for`] that it lacks, and returns them as a document.
    /// The tools are left out, since every cluster of a home runs the same.
    pub fn add_missing_releases(&mut self, entries: &Value) -> Result<Option<String>> {
        let mut releases = entries["kubernetes"].as_object().cloned().unwrap_or_default();
        releases.retain(|name, _| name.parse().is_ok_and(|it| !self.kubernetes.contains_key(&it)));
        let document = json!({ "kubernetes": releases }).to_string();
        self.add(Path::new("the backup's catalogue"), document.as_bytes())?;
        Ok((!releases.is_empty()).then_some(document))
    }

    /// Leaves the file as it was unless it can be read afterwards.
    pub fn append(user_file: &Path, document: &str) -> Result<()> {
        let mut bytes = stockman_disk::optional(fs_err::read(user_file))?.unwrap_or_default();
        bytes.extend(format!("\n---\n{document}\n").as_bytes());
        documents::<Entries>(user_file, &bytes)?;
        Ok(stockman_disk::write(user_file, bytes)?)
    }

    pub fn releases(&self) -> Vec<Version> {
        self.kubernetes.keys().copied().collect()
    }

    /// The last day on which Kubernetes' makers mend that release's minor version.
    pub fn end_of_life(&self, release: Version) -> Option<Date> {
        self.end_of_life.get(&release.minor_name()).copied()
    }

    pub(crate) fn kubernetes(&self, release: Version) -> Result<Package> {
        let archives = self.kubernetes.get(&release).ok_or(Error::UnknownRelease(release))?;
        Ok(Package {
            name: format!("Kubernetes {release}"),
            sources: vec![Source::Archives(archives.clone())],
            wanted: package::KUBERNETES,
        })
    }

    pub(crate) fn packages(&self, release: Version) -> Result<Vec<Package>> {
        let tools = self.tools.iter().map(|(tool, sources)| Package {
            name: format!("{tool:?}").to_lowercase(),
            sources: sources.clone(),
            wanted: tool.wanted(),
        });
        Ok([self.kubernetes(release)?].into_iter().chain(tools).collect())
    }
}

#[cfg(test)]
mod tests {
    use stockman_api::Digest;

    use super::*;

    fn load(text: &str) -> Result<Catalogue> {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("catalogue.yaml");
        std::fs::write(&file, text).unwrap();
        Catalogue::load(&file)
    }

    fn etcd(catalogue: &Catalogue) -> Package {
        let packages = catalogue.packages(Catalogue::STORE_RELEASE).unwrap();
        packages.into_iter().find(|package| package.name == "etcd").unwrap()
    }

    #[test]
    fn every_host_ships_every_tool_and_each_release_has_an_end_of_life() {
        let catalogue = load("").unwrap();
        let packages = catalogue.packages(Catalogue::STORE_RELEASE).unwrap();
        let nftables = packages.iter().find(|package| package.name == "nftables").unwrap();
        assert!(matches!(nftables.sources[..], [Source::Archives(_), Source::Debian(_)]));
        let releases = catalogue.releases();
        assert!(releases.iter().all(|release| catalogue.end_of_life(*release).is_some()));
        let minors: Vec<u16> = releases.iter().map(|release| release.minor).collect();
        assert_eq!(minors, [33, 34, 35, 36, 37]);
    }

    #[test]
    fn a_users_entry_is_a_tools_only_source() {
        // The key names a package's entry in every existing cache, and ignores its mirror.
        let sha256 = Digest::of("etcd");
        let text = format!("tools: {{etcd: [{{url: 'https://a.test/e', sha256: '{sha256}'}}]}}");
        let key = format!(
            r#"{{"source":{{"Archives":[{{"sha256":"{sha256}"}}]}},"wanted":["bin/etcd","bin/etcdutl"]}}"#
        );
        assert_eq!(Vec::from_iter(etcd(&load(&text).unwrap()).keys()), [Digest::of(key)]);
    }

    #[test]
    fn a_release_has_to_be_listed() {
        let catalogue = load("kubernetes: {1.99.0: []}").unwrap();
        assert_eq!(catalogue.releases().last().unwrap().to_string(), "1.99.0");
        let error = catalogue.packages("1.98.0".parse().unwrap()).unwrap_err();
        assert!(matches!(error, Error::UnknownRelease(_)) && !error.is_retryable());
    }

    #[test]
    fn a_mistake_in_the_catalogue_names_its_file_and_line() {
        let archive = |fields: &str| format!("kubernetes:\n  1.35.0:\n    - {{{fields}}}");
        let local = format!("url: 'file:///k', sha256: '{}'", Digest::of(""));
        for (text, expected) in [
            (&*archive("url: 'https://example.test/k', sha256: abc"), "64 hex digits"),
            (&archive("url: 'https://example.test/k', sha512: abc"), "128 hex digits"),
            (&archive("url: 'https://example.test/k'"), "either a `sha256` or a `sha512`"),
            (&archive(&local), "starts with https://"),
            ("kubernetes:\n  '1.35': []", "all three numbers"),
            ("tools:\n  etdc: []", "etcd"),
        ] {
            let error = load(text).unwrap_err().to_string();
            let parts = ["catalogue.yaml", "line", expected];
            assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
