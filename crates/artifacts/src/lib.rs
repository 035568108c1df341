//! The catalogue of programs that Stockman runs, and their verified cache.

mod cache;
mod catalogue;
mod debian;
mod download;
mod held;
mod images;
mod package;
mod programs;
mod unpack;

use std::{io, path::PathBuf};

use stockman_api::Digest;

pub use cache::Cache;
pub use catalogue::{Catalogue, Distribution};
pub use held::HeldPrograms;
pub use images::image_names;
pub use programs::{Files, Programs};

/// Told what is being fetched, how many bytes have arrived, and how many there are if known.
pub type Progress<'a> = &'a (dyn Fn(&str, u64, Option<u64>) + Sync);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", file.display())]
    Catalogue { file: PathBuf, cause: String },
    #[error("Kubernetes {0} is not in the catalogue; add it there")]
    UnknownRelease(stockman_api::Version),
    #[error("the catalogue's programs are for x86-64, and this host is {}", std::env::consts::ARCH)]
    Architecture,
    #[error("cannot download {name}: {cause}; check the network and try again, and it will resume")]
    Download { name: String, cause: String },
    #[error(
        "{name} has SHA-256 {found}, not {expected}, and was discarded; \
         try again, and if it repeats, check the address and checksum in the catalogue"
    )]
    Checksum { name: String, expected: Digest, found: Digest },
    #[error("the archives for {package} hold no {file}; list one that does in the catalogue")]
    Incomplete { package: String, file: String },
    #[error(
        "cannot get {package} from Debian 13: {cause}; mend apt, or give {package} a URL in the catalogue"
    )]
    Debian { package: String, cause: String },
    #[error("the disk that holds {} is full; free some space, or set STOCKMAN_CACHE to another folder", .0.display())]
    DiskFull(PathBuf),
    #[error("{0}")]
    Io(#[from] io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
