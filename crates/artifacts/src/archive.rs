//! One downloadable file of the catalogue.

use std::{
    fmt,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use rattler_conda_types::{Channel, ChannelConfig};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha512};
use stockman_api::Digest;
use url::Url;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "ArchiveEntry")]
pub struct Archive {
    /// The checksum says what the archive is, so another mirror finds the same cache entry.
    #[serde(skip)]
    pub url: Url,
    #[serde(flatten)]
    pub checksum: Checksum,
}

/// Of the kind that the archive's makers publish.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Checksum {
    Sha256(Digest),
    /// In lower-case hex digits.
    Sha512(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArchiveEntry {
    url: Option<Url>,
    /// A file of the conda-forge channel.
    conda: Option<String>,
    sha256: Option<Digest>,
    sha512: Option<String>,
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
        let checksum = match (entry.sha256, entry.sha512) {
            (Some(digest), None) => Checksum::Sha256(digest),
            (None, Some(text)) => Checksum::sha512(&text)
                .ok_or("write the 128 hex digits that sha512sum prints as its `sha512`")?,
            _ => return Err("give the archive either a `sha256` or a `sha512`".into()),
        };
        Ok(Self { url, checksum })
    }
}

impl Archive {
    /// Messages show this and never the URL, which may hold a password.
    pub fn file_name(&self) -> &str {
        self.url.path().rsplit('/').next().unwrap_or_default()
    }
}

impl Checksum {
    pub fn sha512(text: &str) -> Option<Self> {
        let is_whole = text.len() == 128 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_whole.then(|| Self::Sha512(text.to_lowercase()))
    }

    /// The file's checksum of the same kind.
    pub fn measure(&self, path: &Path) -> io::Result<Self> {
        if let Self::Sha256(_) = self {
            return Ok(Self::Sha256(stockman_disk::measure(path)?.sha256));
        }
        let mut file = BufReader::with_capacity(1 << 20, fs_err::File::open(path)?);
        let mut hasher = Sha512::new();
        while let read @ 1.. = file.fill_buf()?.len() {
            hasher.update(file.buffer());
            file.consume(read);
        }
        Ok(Self::Sha512(hex::encode(hasher.finalize())))
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(digest) => digest.fmt(f),
            Self::Sha512(digits) => f.write_str(digits),
        }
    }
}
