//! Where each program comes from: the built-in list, with the user's own entries over it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use rattler_conda_types::{Channel, ChannelConfig};
use serde::{Deserialize, Serialize};
use stockman_api::{Digest, Version, manifest};
use url::Url;

use crate::{
    Cache, Error, Result,
    package::{self, Package, Source, Tool},
};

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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "ArchiveEntry")]
pub struct Archive {
    /// The checksum says what the archive is, so another mirror finds the same cache entry.
    #[serde(skip)]
    pub url: Url,
    pub sha256: Digest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArchiveEntry {
    url: Option<Url>,
    /// A file of the conda-forge channel.
    conda: Option<String>,
    sha256: Digest,
}

impl TryFrom<ArchiveEntry> for Archive {
    type Error = String;

    fn try_from(entry: ArchiveEntry) -> std::result::Result<Self, String> {
        let url = match (entry.url, entry.conda) {
            (Some(url), None) if matches!(url.scheme(), "http" | "https") => url,
            (None, Some(file)) => {
                let config = ChannelConfig::default_with_root_dir(PathBuf::from("/"));
                let channel = Channel::from_name("conda-forge", &config).base_url;
                channel.url().join(&format!("linux-64/{file}")).map_err(|e| e.to_string())?
            }
            _ => {
                return Err(
                    "give the archive one `url` that starts with https:// or http://".into()
                );
            }
        };
        Ok(Self { url, sha256: entry.sha256 })
    }
}

impl Archive {
    /// Messages show this and never the URL, which may hold a password.
    pub fn file_name(&self) -> &str {
        self.url.path().rsplit('/').next().unwrap_or_default()
    }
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

    /// `user_file` need not exist.
    pub fn load(user_file: &Path, host: Distribution) -> Result<Self> {
        let mut catalogue = Self { kubernetes: BTreeMap::new(), tools: BTreeMap::new() };
        catalogue.add(Path::new("the built-in catalogue"), include_bytes!("../catalogue.yaml"))?;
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
        let invalid = |error: manifest::Error| Error::Catalogue {
            file: file.into(),
            cause: error.to_string(),
        };
        for entries in manifest::read_yaml::<Entries>(bytes).map_err(invalid)? {
            self.kubernetes.extend(entries.kubernetes.into_iter().flatten());
            let tools = entries.tools.into_iter().flatten();
            self.tools.extend(tools.map(|(tool, archives)| (tool, Source::Archives(archives))));
        }
        Ok(())
    }

    pub fn releases(&self) -> Vec<Version> {
        self.kubernetes.keys().copied().collect()
    }

    /// Where it does not, machines use the host's own nft.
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
