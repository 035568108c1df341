//! Encrypted backups, and the repositories that hold them.

mod archive;
mod contents;
mod credentials;
mod data;
mod error;
mod key;
mod repository;
mod s3;
mod stored_file;

pub use archive::{Opened, Origin, read_sealed, seal, write_sealed};
pub use contents::{ClusterContents, ClusterInputs, StoredVolume};
pub use credentials::CurrentCredentials;
pub use data::ClusterData;
pub use error::{Error, Result, S3Refusal};
pub use key::Key;
pub use repository::{Folder, Repository};
pub use stored_file::{Layout, StoredFile};
