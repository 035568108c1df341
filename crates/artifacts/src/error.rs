//! Why a release's programs cannot be had.

use std::{error::Error as _, io, path::PathBuf};

use reqwest::StatusCode;
use stockman_api::manifest;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", file.display())]
    Catalogue { file: PathBuf, source: Box<manifest::Error> },
    #[error("Kubernetes {0} is not in the catalogue; run `stockman artifacts add {0}`")]
    UnknownRelease(stockman_api::Version),
    #[error("the catalogue's programs are for x86-64, and this host is {}", std::env::consts::ARCH)]
    Architecture,
    #[error(
        "cannot download {name}: {}; check the network and try again, and it will resume",
        root_cause(source)
    )]
    Download { name: String, source: reqwest::Error },
    #[error(
        "{name} has the checksum {found}, not {expected}, and was discarded; \
         try again, and if it repeats, check the address and checksum in the catalogue"
    )]
    Checksum { name: String, expected: String, found: String },
    #[error("the archives for {package} hold no {file}; list one that does in the catalogue")]
    Incomplete { package: String, file: String },
    #[error(
        "cannot get {package} from Debian: {source}; fix apt, or give {package} a URL in the catalogue"
    )]
    Debian { package: String, source: io::Error },
    #[error("{archives}. Besides, {debian}")]
    NoSource { archives: Box<Error>, debian: Box<Error> },
    #[error(
        "{0:?} is no release that Stockman can run; write one from 1.33 on, like 1.37 or 1.37.1"
    )]
    BadRelease(String),
    #[error("{file} holds no {wanted}; check the address of the mirror")]
    NotPublished { file: String, wanted: &'static str },
    #[error("the disk that holds {} is full; free some space, or set STOCKMAN_CACHE to another folder", .0.display())]
    DiskFull(PathBuf),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether fetching again can succeed, with no change to the catalogue.
    pub fn is_retryable(&self) -> bool {
        let is_passing = |status: StatusCode| {
            status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
        };
        match self {
            Self::Download { source, .. } => source.status().is_none_or(is_passing),
            Self::Debian { .. } | Self::NoSource { .. } | Self::DiskFull(_) | Self::Io(_) => true,
            Self::Catalogue { .. }
            | Self::UnknownRelease(_)
            | Self::Architecture
            | Self::BadRelease(_)
            | Self::NotPublished { .. }
            | Self::Checksum { .. }
            | Self::Incomplete { .. } => false,
        }
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}

/// Runs slow work on files away from the async threads, and turns its panic into an error.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(io::Error::other)??)
}
