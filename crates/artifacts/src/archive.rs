//! One downloadable file of the catalogue.

use std::path::PathBuf;

use rattler_conda_types::{Channel, ChannelConfig};
use serde::{Deserialize, Serialize};
use stockman_api::Digest;
use url::Url;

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

    fn try_from(entry: ArchiveEntry) -> Result<Self, String> {
        let url = match (entry.url, entry.conda) {
            (Some(url), None) if matches!(url.scheme(), "http" | "https") => url,
            (None, Some(file)) => {
                let config = ChannelConfig::default_with_root_dir(PathBuf::from("/"));
                let channel = Channel::from_name("conda-forge", &config).base_url;
                channel
                    .url()
                    .join(&format!("linux-64/{file}"))
                    .map_err(|error| error.to_string())?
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
