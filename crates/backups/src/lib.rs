//! Encrypted backups, and the repositories that hold them.

mod archive;
mod credentials;
mod error;
mod key;
mod name;
mod repository;
mod s3;

pub use archive::{Origin, open, seal};
pub use credentials::CurrentCredentials;
pub use error::{Error, Result, S3Refusal};
pub use key::Key;
pub use name::BackupName;
pub use repository::Repository;
