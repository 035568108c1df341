//! Where each program comes from: the built-in list, with the user's own entries over it.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{Version, manifest};

use crate::{
    Cache, Error, Result,
    archive::Archive,
    package::{self, Package, Source, Tool},
};

const BUILT_IN: &[u8] = include_bytes!("../catalogue.yaml");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Debian,
    Other,
}

#[derive(Clone, Debug)]
pub struct Catalogue {
    kubernetes: BTreeMap<Version, Vec<Archive>>,
    tools: BTreeMap<Tool, Source>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entries {
    kubernetes: Option<BTreeMap<Version, Vec<Archive>>>,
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

impl Distribution {
    /// The offline bundle holds Debian's programs, which run on any distribution.
    pub fn of(cache: &Cache) -> Self {
        if cache.is_bundled() {
            return Self::Debian;
        }
        let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
        if release.lines().any(|line| line == "ID=debian") { Self::Debian } else { Self::Other }
    }
}

impl Catalogue {
    /// The release that the embedded store runs, whatever the user adds.
    pub const STORE_RELEASE: Version = Version { major: 1, minor: 34, patch: 3 };

    /// The built-in catalogue, with the entries of `user_file` over it if that exists.
    pub fn load(user_file: &Path, host: Distribution) -> Result<Self> {
        let mut catalogue = Self { kubernetes: BTreeMap::new(), tools: BTreeMap::new() };
        catalogue.add(Path::new("the built-in catalogue"), BUILT_IN)?;
        if host == Distribution::Debian {
            let packaged = |tool: Tool| Some((tool, Source::Debian(tool.in_debian()?)));
            catalogue.tools.extend(Tool::ALL.into_iter().filter_map(packaged));
        }
        if let Some(bytes) = stockman_disk::optional(fs_err::read(user_file))? {
            catalogue.add(user_file, &bytes)?;
        }
        Ok(catalogue)
    }

    fn add(&mut self, file: &Path, bytes: &[u8]) -> Result<()> {
        for entries in documents::<Entries>(file, bytes)? {
            self.kubernetes.extend(entries.kubernetes.into_iter().flatten());
            let tools = entries.tools.into_iter().flatten();
            self.tools.extend(tools.map(|(tool, archives)| (tool, Source::Archives(archives))));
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

    /// Where the catalogue has no nftables, machines use the host's own nft.
    pub fn has_nft(&self) -> bool {
        self.tools.contains_key(&Tool::Nftables)
    }

    pub(crate) fn packages(&self, release: Version) -> Result<Vec<Package>> {
        let archives = self.kubernetes.get(&release).ok_or(Error::UnknownRelease(release))?;
        let kubernetes = Package {
            name: format!("Kubernetes {release}"),
            source: Source::Archives(archives.clone()),
            wanted: package::KUBERNETES,
        };
        let tools = self.tools.iter().map(|(tool, source)| Package {
            name: format!("{tool:?}").to_lowercase(),
            source: source.clone(),
            wanted: tool.wanted(),
        });
        Ok([kubernetes].into_iter().chain(tools).collect())
    }
}

#[cfg(test)]
mod tests {
    use stockman_api::Digest;

    use super::*;

    fn load(text: &str, host: Distribution) -> Result<Catalogue> {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("catalogue.yaml");
        std::fs::write(&file, text).unwrap();
        Catalogue::load(&file, host)
    }

    fn etcd(catalogue: &Catalogue) -> Package {
        let packages = catalogue.packages(Catalogue::STORE_RELEASE).unwrap();
        packages.into_iter().find(|package| package.name == "etcd").unwrap()
    }

    #[test]
    fn debian_has_its_own_packages_and_the_users_entries_win_over_them() {
        let built_in = |host| Catalogue::load(Path::new("/nonexistent"), host).unwrap();
        assert!(
            built_in(Distribution::Debian).has_nft() && !built_in(Distribution::Other).has_nft()
        );
        assert!(matches!(etcd(&built_in(Distribution::Debian)).source, Source::Debian(_)));

        // The key names a package's entry in every existing cache, and ignores its mirror.
        let sha256 = Digest::of("etcd");
        let text = format!("tools: {{etcd: [{{url: 'https://a.test/e', sha256: '{sha256}'}}]}}");
        let key = format!(
            r#"{{"source":{{"Archives":[{{"sha256":"{sha256}"}}]}},"wanted":["bin/etcd","bin/etcdutl"]}}"#
        );
        assert_eq!(etcd(&load(&text, Distribution::Debian).unwrap()).key(), Digest::of(key));
    }

    #[test]
    fn a_release_has_to_be_listed() {
        let catalogue = load("kubernetes: {1.99.0: []}", Distribution::Other).unwrap();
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
            (&archive(&local), "starts with https://"),
            ("kubernetes:\n  '1.35': []", "all three numbers"),
            ("tools:\n  etdc: []", "etcd"),
        ] {
            let error = load(text, Distribution::Debian).unwrap_err().to_string();
            let parts = ["catalogue.yaml", "line", expected];
            assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
